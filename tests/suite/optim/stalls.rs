//! Bad batches under a loss scaler: the run goes on afterwards, or says that it cannot.

use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

struct Run {
    model: nn::Linear,
    x: Tensor,
    optimizer: optim::Sgd,
    scaler: optim::LossScaler,
}

impl Run {
    fn on(device: &Device) -> Self {
        let rng = &Generator::new(0, device);
        let (model, x) = (nn::Linear::new(4, 4, rng), Tensor::randn([8, 4], rng));
        let optimizer = optim::Sgd::new(&model, 0.1);
        Self { model, x, optimizer, scaler: optim::LossScaler::new(device) }
    }

    /// The weight's gradient, unless the step was skipped.
    fn step(&mut self, spoil: fn(Tensor) -> Tensor) -> Option<Tensor> {
        let loss = || nn::mse_loss(&self.model.forward(&self.x), &self.x);
        let gradients = self.scaler.backward(&spoil(with_precision(Precision::Mixed, loss)));
        self.optimizer.step(&gradients);
        let is_skipped = gradients.overflowed().unwrap().item::<bool>().unwrap_or(true);
        (!is_skipped).then(|| gradients[&self.model.weight].clone())
    }
}

const GOOD: fn(Tensor) -> Tensor = |loss| loss;
const NAN_LOSS: fn(Tensor) -> Tensor = |loss| loss * f64::NAN;
const NAN_GRADIENT: fn(Tensor) -> Tensor = |loss| (loss.zeros_like() * &loss).sqrt() + loss;

#[test]
fn the_first_step_that_is_taken_after_many_bad_ones_is_right() {
    for device in both() {
        let due = Run::on(&device).step(GOOD).unwrap();
        for (spoil, most_tries) in [(NAN_LOSS, 1), (NAN_GRADIENT, 2)] {
            for bad_steps in [45, 90] {
                let mut run = Run::on(&device);
                assert!((0..bad_steps).all(|_| run.step(spoil).is_none()));
                let gradient = (0..most_tries).find_map(|_| run.step(GOOD)).expect("a step");
                assert_close(&gradient, &due, 1e-3, "the gradient");
            }
        }
    }
}

#[test]
fn bad_batches_among_good_ones_do_not_wear_the_scale_down() {
    for device in both() {
        let mut run = Run::on(&device);
        for _ in 0..40 {
            assert!(run.step(NAN_GRADIENT).is_none());
            assert!(run.step(GOOD).is_some());
        }
        assert!(run.scaler.scale().item::<f32>().unwrap() >= 1.0);
    }
}

#[test]
fn a_run_that_needs_a_small_scale_keeps_it() {
    for device in both() {
        let mut run = Run::on(&device);
        // The loss is infinite, and its gradient fits f16 only under a scale far below 1.
        let steep: fn(Tensor) -> Tensor = |loss| loss * 1e7 + f64::INFINITY;
        let flat: fn(Tensor) -> Tensor = |loss| loss.clamp_max(-1);
        run.optimizer.set_lr(0.0);
        let mut round = || [flat, steep, steep].map(|spoil| run.step(spoil).is_some());
        assert!((0..20).any(|_| round() == [true; 3]));
        assert!((0..3).all(|_| round() == [true; 3]));
    }
}

#[test]
fn a_run_that_skips_every_step_is_an_error() {
    for device in both() {
        for spoil in [NAN_LOSS, NAN_GRADIENT] {
            let mut run = Run::on(&device);
            let before = all_values(&run.model);
            assert!((0..256).all(|_| run.step(spoil).is_none()));
            assert_fails(run.model.weight.value().to_vec::<f32>(), "no scale helps");
            assert_eq!(all_values(&run.model), before);
            assert!((0..2).any(|_| run.step(GOOD).is_some()));
        }
    }
}

#[test]
fn a_batch_that_overflows_leaves_the_running_statistics() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let (linear, x) = (nn::Linear::new(2, 3, rng), Tensor::randn([8, 2], rng));
        let [spared, hit] = [(); 2].map(|()| nn::BatchNorm::new(3, &device).momentum(None));
        let forward = |norm: &nn::BatchNorm, x: &Tensor| {
            read(&with_precision(Precision::Mixed, || {
                norm.forward(&linear.forward(x)).to_dtype(DType::F32)
            }))
        };
        for x in [&x, &x.sin()] {
            assert_eq!(forward(&hit, x), forward(&spared, x));
            assert!(forward(&hit, &(x * 1e6)).iter().any(|value| value.is_nan()));
        }
        (&spared, &hit).eval();
        assert_eq!(forward(&hit, &x), forward(&spared, &x));
    }
}
