//! Optimizers, and what goes with them.

use parking_lot::Mutex;
use tapegrad::io::{StateVisitor, Stateful};
use tapegrad::optim::{
    self, Adafactor, Adagrad, Adam, AdamW, Group, Lbfgs, Lion, LossScaler, Muon, NAdam, OneCycle,
    Optimizer, RAdam, ReduceLrOnPlateau, RmsProp, Schedule, Sgd, WeightAverage,
};
use tapegrad::{Device, Gradients, Param, Tensor};

use crate::argument::{Argument, Configure, arguments};
use crate::callback::Callback;
use crate::failure::require;
use crate::handle::{Held, hold};
use crate::modules::{Native, Part, Parts, other_kind};
use crate::output::{Output, Value};

/// All that changes as it is used, and that a checkpoint keeps.
pub enum State {
    /// It is absent only while its momentum is being set.
    Optimizer(Option<Box<dyn WithMomentum>>),
    Lbfgs(Box<Lbfgs>),
    Plateau(ReduceLrOnPlateau),
    Scaler(Box<LossScaler>),
    Average(WeightAverage<Parts>),
}

pub type Shared = Held<Mutex<State>>;

fn share(state: State) -> Shared {
    hold(Mutex::new(state))
}

impl Stateful for State {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        match self {
            Self::Optimizer(optimizer) => {
                optimizer.iter_mut().for_each(|own| own.visit_state(state))
            }
            Self::Lbfgs(optimizer) => optimizer.visit_state(state),
            Self::Plateau(schedule) => schedule.visit_state(state),
            Self::Scaler(scaler) => scaler.visit_state(state),
            Self::Average(average) => average.visit_state(state),
        }
    }
}

/// An optimizer whose momentum a schedule may cycle.
pub trait WithMomentum: Optimizer + Send {
    /// `beta2` is the second of its betas, if it has those.
    fn with_momentum(self: Box<Self>, momentum: f64, beta2: f64) -> Box<dyn WithMomentum>;
}

macro_rules! momenta {
    ($($($optimizer:ty),+: |$own:ident, $momentum:pat_param, $beta2:pat_param| $changed:expr;)*) => {$($(
        impl WithMomentum for $optimizer {
            fn with_momentum(self: Box<Self>, $momentum: f64, $beta2: f64) -> Box<dyn WithMomentum> {
                let $own = *self;
                Box::new($changed)
            }
        }
    )+)*};
}

momenta! {
    Sgd, RmsProp, Muon: |own, momentum, _| own.momentum(momentum);
    Adam, AdamW, NAdam, RAdam, Lion: |own, momentum, beta2| own.betas(momentum, beta2);
    Adagrad, Adafactor: |own, _, _| own;
}

/// What every first-order optimizer takes.
struct Common {
    params: Parts,
    /// Each one's parameters, its multiple of the learning rate, and any weight decay of its own.
    groups: Vec<(Vec<Param>, f64, Option<f64>)>,
    lr: f64,
    weight_decay: f64,
    has_master_weights: bool,
}

arguments! {
    Common: "tuple[object, object, tuple[float, float, bool]]", |object| {
        let (params, groups, (lr, weight_decay, has_master_weights)) = Argument::convert(object)?;
        Ok(Common { params, groups, lr, weight_decay, has_master_weights })
    };
}

macro_rules! optimizer {
    ($optimizer:ident, $common:ident, $($options:tt)*) => {{
        let plain = $optimizer::new(&$common.params, $common.lr).weight_decay($common.weight_decay);
        let mut optimizer = plain.master_weights($common.has_master_weights)$($options)*;
        for (params, lr_scale, weight_decay) in $common.groups {
            optimizer = optimizer.group(Group::of(&params).lr_scale(lr_scale).given(weight_decay, Group::weight_decay));
        }
        share(State::Optimizer(Some(Box::new(optimizer))))
    }};
}

fn rate(schedule: Schedule, min_lr: f64, warmup_steps: u64, step: u64) -> f64 {
    let schedule = schedule.given((min_lr != 0.0).then_some(min_lr), Schedule::min_lr);
    schedule.warm_up(warmup_steps).lr_at(step)
}

functions! { PRIMITIVES:
    fn sgd(common: Common, momentum: f64, nesterov: bool) -> Shared {
        optimizer!(Sgd, common, .momentum(momentum).nesterov(nesterov))
    }

    fn adam(common: Common, betas: (f64, f64), eps: f64) -> Shared {
        optimizer!(Adam, common, .betas(betas.0, betas.1).eps(eps))
    }

    fn adamw(common: Common, betas: (f64, f64), eps: f64) -> Shared {
        optimizer!(AdamW, common, .betas(betas.0, betas.1).eps(eps))
    }

    fn radam(common: Common, betas: (f64, f64), eps: f64, is_decoupled: bool) -> Shared {
        optimizer!(RAdam, common, .betas(betas.0, betas.1).eps(eps).decoupled_weight_decay(is_decoupled))
    }

    fn nadam(
        common: Common, betas: (f64, f64), eps: f64, momentum_decay: f64, is_decoupled: bool,
    ) -> Shared {
        optimizer!(NAdam, common, .betas(betas.0, betas.1).eps(eps).momentum_decay(momentum_decay)
            .decoupled_weight_decay(is_decoupled))
    }

    fn adagrad(common: Common, lr_decay: f64, initial_accumulator_value: f64, eps: f64) -> Shared {
        optimizer!(Adagrad, common, .lr_decay(lr_decay).initial_accumulator_value(initial_accumulator_value).eps(eps))
    }

    fn adafactor(common: Common, beta2_decay: f64, eps: Option<(f64, f64)>, d: f64) -> Shared {
        optimizer!(Adafactor, common, .beta2_decay(beta2_decay).d(d).given(eps, |own, eps| own.eps(eps.0, eps.1)))
    }

    fn lion(common: Common, betas: (f64, f64)) -> Shared {
        optimizer!(Lion, common, .betas(betas.0, betas.1))
    }

    fn rmsprop(common: Common, alpha: f64, eps: f64, momentum: f64, centered: bool) -> Shared {
        optimizer!(RmsProp, common, .alpha(alpha).eps(eps).momentum(momentum).centered(centered))
    }

    fn muon(
        common: Common, momentum: f64, nesterov: bool, ns_steps: usize, match_rms_adamw: bool,
    ) -> Shared {
        optimizer!(Muon, common, .momentum(momentum).nesterov(nesterov).ns_steps(ns_steps).match_rms_adamw(match_rms_adamw))
    }

    fn step(optimizer: Shared, gradients: Held<Gradients>) -> () {
        let State::Optimizer(Some(optimizer)) = &mut *optimizer.exclusive()? else {
            return Err(other_kind());
        };
        optimizer.step(&gradients)
    }

    fn set_lr(optimizer: Shared, lr: f64) -> () {
        let State::Optimizer(Some(optimizer)) = &mut *optimizer.exclusive()? else {
            return Err(other_kind());
        };
        optimizer.set_lr(lr)
    }

    fn lr(owner: Shared) -> f64 {
        match &*owner.exclusive()? {
            State::Optimizer(Some(optimizer)) => optimizer.lr(),
            State::Plateau(schedule) => schedule.lr(),
            _ => return Err(other_kind()),
        }
    }

    fn set_momentum(optimizer: Shared, momentum: f64, beta2: f64) -> () {
        // A panic in the builder would lose the optimizer.
        require(momentum > 0.0 && momentum < 1.0, "a cycled momentum must lie between 0 and 1")?;
        let State::Optimizer(optimizer) = &mut *optimizer.exclusive()? else {
            return Err(other_kind());
        };
        *optimizer = optimizer.take().map(|own| own.with_momentum(momentum, beta2))
    }

    fn lbfgs(
        params: Parts, lr: f64, max_iter: usize, tolerance_grad: f64, tolerance_change: f64,
        history_size: usize,
    ) -> Shared {
        let optimizer = Lbfgs::new(&params, lr).max_iter(max_iter).history_size(history_size);
        share(State::Lbfgs(Box::new(
            optimizer.tolerance_grad(tolerance_grad).tolerance_change(tolerance_change),
        )))
    }

    /// The loss and the largest gradient where it ends, and its iterations.
    fn lbfgs_step(optimizer: Shared, loss: Callback) -> (f64, f64, usize) {
        let State::Lbfgs(optimizer) = &mut *optimizer.exclusive()? else {
            return Err(other_kind());
        };
        let progress = optimizer.step(|| loss.call(()))?;
        (progress.loss, progress.largest_gradient, progress.iterations)
    }

    fn clip_grad_norm(
        module: Parts, gradients: Held<Gradients>, max_norm: f64,
    ) -> (Held<Gradients>, Tensor) {
        let mut clipped = gradients.clone();
        let norm = optim::clip_grad_norm(&module, &mut clipped, max_norm);
        (hold(clipped), norm)
    }

    fn polynomial_lr(
        lr: f64, steps: u64, power: f64, min_lr: f64, warmup_steps: u64, step: u64,
    ) -> f64 {
        rate(Schedule::polynomial(lr, steps, power), min_lr, warmup_steps, step)
    }

    fn cosine_lr(lr: f64, steps: u64, min_lr: f64, warmup_steps: u64, step: u64) -> f64 {
        rate(Schedule::cosine(lr, steps), min_lr, warmup_steps, step)
    }

    fn restarting_lr(
        lr: f64, period: u64, growth: u64, min_lr: f64, warmup_steps: u64, step: u64,
    ) -> f64 {
        rate(Schedule::cosine_with_restarts(lr, period, growth), min_lr, warmup_steps, step)
    }

    fn step_lr(lr: f64, step_size: u64, gamma: f64, warmup_steps: u64, step: u64) -> f64 {
        rate(Schedule::step_decay(lr, step_size, gamma), 0.0, warmup_steps, step)
    }

    fn multi_step_lr(
        lr: f64, milestones: Vec<u64>, gamma: f64, warmup_steps: u64, step: u64,
    ) -> f64 {
        rate(Schedule::multi_step(lr, milestones, gamma), 0.0, warmup_steps, step)
    }

    /// The rate and the momentum.
    fn one_cycle(
        max_lr: f64, steps: u64, pct_start: f64, is_linear: bool, div_factors: (f64, f64),
        momenta: (f64, f64), step: u64,
    ) -> (f64, f64) {
        let cycle = OneCycle::new(max_lr, steps).pct_start(pct_start).linear(is_linear);
        let cycle =
            cycle.div_factors(div_factors.0, div_factors.1).momentum_range(momenta.0, momenta.1);
        (cycle.lr_at(step), cycle.momentum_at(step))
    }

    fn plateau(
        lr: f64, maximizes: bool, factor: f64, patience: u64, threshold: f64, is_absolute: bool,
        cooldown: u64, min_lr: f64,
    ) -> Shared {
        let schedule =
            ReduceLrOnPlateau::new(lr).maximize(maximizes).factor(factor).patience(patience);
        let schedule = if is_absolute {
            schedule.absolute_threshold(threshold)
        } else {
            schedule.threshold(threshold)
        };
        share(State::Plateau(schedule.cooldown(cooldown).min_lr(min_lr)))
    }

    fn plateau_step(schedule: Shared, metric: f64) -> f64 {
        let State::Plateau(schedule) = &mut *schedule.exclusive()? else {
            return Err(other_kind());
        };
        schedule.next_lr(metric)
    }

    fn loss_scaler(
        init_scale: f64, growth_factor: f64, backoff_factor: f64, growth_interval: u32,
        device: Device,
    ) -> Shared {
        let scaler = LossScaler::new(&device).init_scale(init_scale).growth_factor(growth_factor);
        let scaler = scaler.backoff_factor(backoff_factor).growth_interval(growth_interval);
        share(State::Scaler(Box::new(scaler)))
    }

    /// `next_loss` gives each loss in turn, and then `None`.
    fn scaled_backward(scaler: Shared, next_loss: Callback) -> Held<Gradients> {
        let State::Scaler(scaler) = &mut *scaler.exclusive()? else { return Err(other_kind()) };
        hold(scaler.accumulate(std::iter::from_fn(|| next_loss.call(()))))
    }

    /// The scale, and the number of steps that were skipped.
    fn scaler_status(scaler: Shared) -> (Tensor, Tensor) {
        let State::Scaler(scaler) = &*scaler.exclusive()? else { return Err(other_kind()) };
        (scaler.scale(), scaler.skipped_steps())
    }

    /// With the average's counterpart of each part of `module`.
    fn weight_average(module: Parts, decay: Option<f64>) -> (Shared, Vec<Value>) {
        let average = match decay {
            Some(decay) => WeightAverage::exponential(&module, decay),
            None => WeightAverage::equal(&module),
        };
        let counterparts = average.model().0.iter().map(|(_, part)| match part.clone() {
            Part::Param(param) => param.into_value(),
            Part::Buffer(buffer) => buffer.into_value(),
            Part::Native(native) => hold::<Native>(*native).into_value(),
        });
        let counterparts = counterparts.collect();
        (share(State::Average(average)), counterparts)
    }

    fn update_average(average: Shared) -> () {
        let State::Average(average) = &mut *average.exclusive()? else { return Err(other_kind()) };
        average.update()
    }
}
