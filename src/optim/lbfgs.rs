//! Limited-memory BFGS.

use std::collections::VecDeque;
use std::fmt;

use super::line_search::{Sample, strong_wolfe};
use super::non_negative;
use super::param_guard::ParamGuard;
use crate::autograd::suspend_derivatives;
use crate::error::block_on;
use crate::io::{StateVisitor, Stateful};
use crate::tensor::{Array, Site, Waiting};
use crate::{DType, Device, Error, Module, ModuleExt, Param, Result, Tensor};

/// L-BFGS with a strong Wolfe line search, as `torch.optim.LBFGS` does it, and with its defaults.
///
/// It suits a smooth loss that is the same at each evaluation. It evaluates that loss itself, so it is
/// not an [`Optimizer`](super::Optimizer). All parameters are on one device, and fit in one tensor.
/// Freezing, moving or converting any of them makes it forget its history.
///
/// ```
/// use tapegrad::{optim, prelude::*};
///
/// let x = Param::new(Tensor::zeros([3], &Device::auto()?));
/// let progress = optim::Lbfgs::new(&x, 1.0).step(|| (x.value().exp() - 2).square().sum(..))?;
/// assert!(progress.loss < 1e-8);
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub struct Lbfgs {
    all: Vec<(String, Param)>,
    /// Those that are not frozen, and the dtype and device of the flat vectors.
    params: Vec<Param>,
    dtype: DType,
    device: Device,
    lr: f64,
    max_iter: usize,
    history_size: usize,
    tolerance_grad: f64,
    tolerance_change: f64,
    history: VecDeque<Secant>,
}

/// Where [`Lbfgs::step`] ended. If it took fewer iterations than it may, it has converged, or, if the
/// gradient is still large, the loss has stopped falling.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LbfgsProgress {
    /// The loss.
    pub loss: f64,
    /// The largest magnitude in the gradient.
    pub largest_gradient: f64,
    /// The line searches that it ran.
    pub iterations: usize,
}

/// How the gradient changed over one move.
struct Secant {
    moved: Tensor,
    change: Tensor,
    /// `moved · change`, which is positive, and `change · change`.
    curvature: f64,
    change_square: f64,
}

#[derive(Clone)]
struct Point {
    position: Tensor,
    gradient: Tensor,
    largest_gradient: f64,
}

impl Lbfgs {
    /// An optimizer for the parameters of `module`. `lr` is the first step that each line search
    /// tries, and 1 is best.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        check_value!(lr > 0.0 && lr.is_finite(), "lr must be finite and positive, but is {lr}");
        let mut optimizer = Self {
            all: module.named_parameters(),
            params: Vec::new(),
            dtype: DType::F32,
            device: Device::cpu(),
            lr,
            max_iter: 20,
            history_size: 100,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            history: VecDeque::new(),
        };
        optimizer.follow_model();
        optimizer.expect_work();
        optimizer
    }

    /// Forgets the history if a parameter has been frozen, unfrozen, moved or converted.
    fn follow_model(&mut self) {
        let all = self.all.iter().map(|(_, param)| param);
        let params = Vec::from_iter(all.filter(|param| !param.is_frozen()).cloned());
        let dtype = params.iter().fold(DType::F32, |widest, x| widest.promote(x.dtype().to_real()));
        let device = params.first().map_or_else(Device::cpu, |x| x.array().device().clone());
        let is_same = params.iter().map(Param::id).eq(self.params.iter().map(Param::id));
        if !is_same || (dtype, &device) != (self.dtype, &self.device) {
            self.history.clear();
        }
        (self.params, self.dtype, self.device) = (params, dtype, device);
    }

    #[track_caller]
    fn expect_work(&self) {
        let arrays = Vec::from_iter(self.params.iter().map(Param::array));
        let has_values = arrays.iter().any(|array| array.count() > 0);
        check_usage!(has_values, "Lbfgs: the module has no parameters to train");
        if let Some(other) = arrays.iter().find(|array| *array.device() != self.device) {
            let first = &arrays[0];
            mistake!(Device, "Lbfgs: the parameters' devices differ: {first:?} and {other:?}");
        }
    }

    /// Sets the most line searches of one step: 20 by default.
    #[must_use]
    pub fn max_iter(self, max_iter: usize) -> Self {
        Self { max_iter, ..self }
    }

    /// Sets how many moves it remembers, each in twice the parameters' memory: 100 by default.
    #[must_use]
    #[track_caller]
    pub fn history_size(self, history_size: usize) -> Self {
        check_value!(history_size > 0, "history_size must be at least 1");
        check_value!(history_size <= 10_000, "history_size must be at most 10,000");
        Self { history_size, ..self }
    }

    /// Ends a step once no element of the gradient is larger: 1e-7 by default.
    #[must_use]
    #[track_caller]
    pub fn tolerance_grad(self, tolerance: f64) -> Self {
        Self { tolerance_grad: non_negative("tolerance_grad", tolerance), ..self }
    }

    /// Ends a step once the loss or the parameters change by no more: 1e-9 by default.
    #[must_use]
    #[track_caller]
    pub fn tolerance_change(self, tolerance: f64) -> Self {
        Self { tolerance_change: non_negative("tolerance_change", tolerance), ..self }
    }

    /// Moves the parameters downhill. `loss` computes the loss from their current values, and is
    /// called at each point that the line search tries.
    ///
    /// It is an error if the loss depends on a fault, or is not finite at the start. After an error or
    /// a panic, the parameters are where the last line search left them.
    #[track_caller]
    pub fn step(&mut self, loss: impl FnMut() -> Tensor) -> Result<LbfgsProgress> {
        let call = self.begin(Waiting::Block);
        block_on(call.site.op, "use step_async", self.descend(call, loss))
    }

    /// [`step`](Self::step), without blocking. Until the future ends or is dropped, the parameters hold
    /// the points that it tries.
    #[track_caller]
    pub fn step_async(
        &mut self,
        loss: impl FnMut() -> Tensor,
    ) -> impl Future<Output = Result<LbfgsProgress>> {
        let call = self.begin(Waiting::Yield);
        self.descend(call, loss)
    }

    #[track_caller]
    fn begin(&mut self, waiting: Waiting) -> Call {
        self.follow_model();
        self.expect_work();
        Call { site: Site::new("Lbfgs::step"), waiting }
    }

    async fn descend(
        &mut self,
        call: Call,
        mut loss: impl FnMut() -> Tensor,
    ) -> Result<LbfgsProgress> {
        let site = call.site;
        let mut guard = ParamGuard::begin(site, &self.params);
        let position = self.flat(guard.accepted.iter().cloned().map(Tensor::from));
        let mut here = self.evaluate(call, &mut loss, position, None).await?;
        if !here.loss.is_finite() || !here.state.largest_gradient.is_finite() {
            let reason = "the loss or its gradient is not finite; detect_anomalies finds out why";
            let location = site.location.to_string();
            return Err(Error::InvalidValue { op: site.op, location, reason: reason.into() });
        }
        let mut iterations = 0;
        while iterations < self.max_iter && here.state.largest_gradient > self.tolerance_grad {
            let Some((there, distance)) = self.search(call, &mut guard, &mut loss, &here).await?
            else {
                break;
            };
            iterations += 1;
            if distance == 0.0 {
                // The history gave a bad direction, so drop it. Without one, rounding hides any progress.
                if std::mem::take(&mut self.history).is_empty() {
                    break;
                }
                continue;
            }
            guard.accept(&there.state.position)?;
            let before = std::mem::replace(&mut here, there);
            self.remember(call, &before.state, &here.state).await?;
            if distance.min(before.loss - here.loss) <= self.tolerance_change {
                break;
            }
        }
        let largest_gradient = here.state.largest_gradient;
        Ok(LbfgsProgress { loss: here.loss, largest_gradient, iterations })
    }

    /// The next point and how far any parameter moves, unless the direction barely descends.
    async fn search(
        &self,
        call: Call,
        guard: &mut ParamGuard,
        loss: &mut impl FnMut() -> Tensor,
        here: &Sample<Point>,
    ) -> Result<Option<(Sample<Point>, f64)>> {
        let Point { position, gradient, largest_gradient } = &here.state;
        // Without a history the direction has the gradient's scale, whose square could overflow.
        let shrink = if self.history.is_empty() { largest_gradient.max(1.0) } else { 1.0 };
        let direction = self.direction(gradient) / shrink;
        let lengths = direction.abs();
        let [slope, max_abs, length] =
            call.read([dot(gradient, &direction), lengths.max(..), lengths.sum(..)]).await?;
        if slope > -self.tolerance_change {
            return Ok(None);
        }
        let first_step = self.lr / if self.history.is_empty() { length.max(1.0) } else { 1.0 };
        let start = Sample { step: 0.0, slope, ..here.clone() };
        let limits = (self.tolerance_change / max_abs, self.dtype.epsilon_and_largest().0);
        let end = strong_wolfe(&start, first_step, limits, async |step: f64| {
            let trial = position + &direction * self.scalar(step);
            guard.move_to(&trial);
            Ok(Sample { step, ..self.evaluate(call, loss, trial, Some(&direction)).await? })
        })
        .await?;
        let distance = if end.step > 0.0 { end.step * max_abs } else { 0.0 };
        Ok(Some((end, distance)))
    }

    /// One that the dtype cannot hold is infinite, and the line search then makes no progress.
    fn scalar(&self, value: f64) -> Tensor {
        Tensor::constant(value.into(), self.dtype, &[], &self.device)
    }

    fn flat(&self, parts: impl Iterator<Item = Tensor>) -> Tensor {
        let vector = |part: Tensor| part.as_reals().reshape([-1]).to_dtype(self.dtype);
        Tensor::cat(&Vec::from_iter(parts.map(vector)), 0)
    }

    /// The loss at the parameters' values, which are `position`, and its slope along `direction`.
    async fn evaluate(
        &self,
        call: Call,
        loss: &mut impl FnMut() -> Tensor,
        position: Tensor,
        direction: Option<&Tensor>,
    ) -> Result<Sample<Point>> {
        let (loss, gradient) = self.loss_and_gradient(call.site, loss);
        let slope = dot(&gradient, direction.unwrap_or(&gradient.zeros_like()));
        let [loss, slope, largest_gradient] =
            call.read([loss, slope, gradient.abs().max(..)]).await?;
        Ok(Sample { step: 0.0, loss, slope, state: Point { position, gradient, largest_gradient } })
    }

    fn loss_and_gradient(&self, site: Site, loss: &mut impl FnMut() -> Tensor) -> (Tensor, Tensor) {
        let _derivatives = suspend_derivatives(false);
        let loss = loss();
        let (is_one, shape) = (loss.numel() == 1, loss.shape());
        check_shape!(is_one, "{site}: the loss must have one element, not shape {shape:?}");
        loss.expect_real(site.op);
        let gradients = if loss.is_tracked() { loss.backward() } else { Default::default() };
        check_usage!(
            self.params.iter().any(|param| gradients.get(param).is_some()),
            "{site}: no parameter of this optimizer has a gradient; is the loss from another model?"
        );
        let gradient = self.flat(self.params.iter().map(|param| match gradients.get(param) {
            Some(gradient) => gradient.clone(),
            None => Tensor::from(param.array()).zeros_like(),
        }));
        (loss.detach().with_shape(&[]).to_device(&self.device).to_dtype(self.dtype), gradient)
    }

    /// The two-loop recursion, whose scalars stay on the device.
    fn direction(&self, gradient: &Tensor) -> Tensor {
        let (mut direction, mut weights) = (-gradient, Vec::new());
        for secant in self.history.iter().rev() {
            let weight = dot(&secant.moved, &direction) / self.scalar(secant.curvature);
            direction -= &weight * &secant.change;
            weights.push(weight);
        }
        if let Some(newest) = self.history.back() {
            direction *= self.scalar(newest.curvature / newest.change_square);
        }
        for (secant, weight) in self.history.iter().zip(weights.into_iter().rev()) {
            direction += (weight - dot(&secant.change, &direction) / self.scalar(secant.curvature))
                * &secant.moved;
        }
        direction
    }

    async fn remember(&mut self, call: Call, from: &Point, to: &Point) -> Result<()> {
        let (moved, change) = (&to.position - &from.position, &to.gradient - &from.gradient);
        let [curvature, moved_square, change_square] =
            call.read([dot(&moved, &change), dot(&moved, &moved), dot(&change, &change)]).await?;
        // Relative, unlike PyTorch's 1e-10, so that a small loss still builds a history.
        if curvature > self.dtype.epsilon_and_largest().0 * (moved_square * change_square).sqrt()
            && change_square > 0.0
        {
            self.history.push_back(Secant { moved, change, curvature, change_square });
        }
        self.history.drain(..self.history.len().saturating_sub(self.history_size));
        Ok(())
    }
}

impl Stateful for Lbfgs {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        self.follow_model();
        let trained = self.all.iter().filter(|(_, param)| !param.is_frozen());
        state.setting("kind", "Lbfgs");
        // The history is flat, so their order gives it its meaning.
        state.setting("parameters", Vec::from_iter(trained.map(|(name, _)| &**name)).join(" "));
        state.setting("history_size", self.history_size);
        let count = self.params.iter().map(|param| param.array().real_count()).sum();
        let zeros = Array::constant(0.into(), self.dtype, &[count], &self.device);
        let mut restored = VecDeque::new();
        for place in 0..self.history_size {
            let known = self.history.get(place);
            let [moved, change] = match known {
                Some(own) => [&own.moved, &own.change].map(|x| x.values("a checkpoint").clone()),
                None => [zeros.clone(), zeros.clone()],
            };
            let products = known.map_or([0.0; 2], |own| [own.curvature, own.change_square]);
            let products = Tensor::from_slice(&products, [2], &Device::cpu());
            let arrays = [moved, change, products.values("a checkpoint").clone()];
            let names =
                ["moved", "change", "products"].map(|name| format!("history.{place}.{name}"));
            if let Some(Some(new)) = state.optional(known.is_some(), names.into_iter().zip(arrays))
            {
                let [moved, change, products] = [0, 1, 2].map(|i| Tensor::from(new[i].clone()));
                let products = products.to_doubles().expect("values on the host");
                let (curvature, change_square) = (products[0], products[1]);
                restored.push_back(Secant { moved, change, curvature, change_square });
            }
        }
        if state.is_restoring() {
            self.history = restored;
        }
    }
}

impl fmt::Debug for Lbfgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (params, moves) = (self.params.len(), self.history.len());
        write!(f, "Lbfgs({params} parameters, {moves} moves remembered)")
    }
}

fn dot(a: &Tensor, b: &Tensor) -> Tensor {
    (a * b).sum(..)
}

/// Where a step was called, and how it waits.
#[derive(Clone, Copy)]
struct Call {
    site: Site,
    waiting: Waiting,
}

impl Call {
    /// Several f32 or f64 scalars in one read.
    async fn read<const N: usize>(self, scalars: [Tensor; N]) -> Result<[f64; N]> {
        let array = Tensor::stack(&scalars, 0).detach().values(self.site.op).clone();
        let values = match array.dtype() {
            DType::F64 => array.read::<f64>(self.waiting).await?,
            _ => array.read::<f32>(self.waiting).await?.into_iter().map(f64::from).collect(),
        };
        Ok(std::array::from_fn(|index| values[index]))
    }
}
