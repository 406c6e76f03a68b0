//! A RealNVP normalising flow, fitted to two moons by maximum likelihood.

use std::f64::consts::PI;
use tapegrad::distributions::{
    Distribution, MultivariateNormal, Normal, Transform, TransformedDistribution,
};
use tapegrad::{Result, nn, optim, prelude::*};

const COUPLINGS: usize = 8;
const HIDDEN: usize = 32;
const NOISE: f64 = 0.08;
const BATCH: usize = 128;
const STEPS: u64 = 400;
const HELD_OUT: usize = 1000;
/// A sample lies on the data if a held-out point is this near.
const NEAR: f64 = 0.1;

fn two_moons(count: usize, rng: &Generator) -> Tensor {
    let angle = PI * Tensor::rand([count], rng);
    let side = 2 * Tensor::full([count, 1], 0.5, rng.device()).bernoulli(rng) - 1;
    let moon = Tensor::stack(&[angle.cos() - 0.5, angle.sin() - 0.25], 1);
    side * moon + NOISE * Tensor::randn([count, 2], rng)
}

/// Scales and shifts one coordinate by a function of the other, then swaps them to take turns.
#[derive(Module)]
struct AffineCoupling(nn::Sequential);

impl AffineCoupling {
    fn new(rng: &Generator) -> Self {
        // A last layer of zeros starts the flow as a Gaussian.
        let last = nn::Linear::new(HIDDEN, 2, rng);
        last.parameters().iter().for_each(|param| nn::init::constant(param, 0.0));
        let hidden = |inputs| nn::Linear::new(inputs, HIDDEN, rng).activation(Activation::Relu);
        Self(nn::Sequential::new().then(hidden(1)).then(hidden(HIDDEN)).then(last))
    }

    fn log_scale_and_shift(&self, kept: &Tensor) -> (Tensor, Tensor) {
        let [log_scale, shift] = self.0.forward(kept).chunk_exact(-1);
        // Bounded, so that an outlier cannot overflow the exponential.
        (log_scale.tanh(), shift)
    }
}

impl Transform for AffineCoupling {
    fn forward(&self, x: &Tensor) -> Tensor {
        let [kept, moved] = x.chunk_exact(-1);
        let (log_scale, shift) = self.log_scale_and_shift(&kept);
        Tensor::cat(&[moved * log_scale.exp() + shift, kept], -1)
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        self.inverse_with_log_det(y).0
    }

    fn log_abs_det_jacobian(&self, _x: &Tensor, y: &Tensor) -> Tensor {
        self.inverse_with_log_det(y).1
    }

    // Runs the network once for both. The determinant is that of `forward`.
    fn inverse_with_log_det(&self, y: &Tensor) -> (Tensor, Tensor) {
        let [moved, kept] = y.chunk_exact(-1);
        let (log_scale, shift) = self.log_scale_and_shift(&kept);
        (Tensor::cat(&[kept, (moved - shift) / log_scale.exp()], -1), log_scale.sum(-1))
    }

    fn event_dim(&self) -> usize {
        1
    }
}

#[test]
fn a_flow_fits_two_moons() -> Result<()> {
    let device = Device::auto()?;
    let rng = Generator::new(0, &device);
    let couplings: Vec<_> = (0..COUPLINGS).map(|_| AffineCoupling::new(&rng)).collect();
    let base = Normal::new(Tensor::zeros([2], &device), 1.0);
    let flow = TransformedDistribution::new(base, &couplings);

    let mut optimizer = optim::Adam::new(&couplings, 0.0);
    let mut schedule = optim::Schedule::cosine(5e-3, STEPS).warm_up(20);
    for _ in 0..STEPS {
        let mut gradients = (-flow.log_prob(&two_moons(BATCH, &rng)).mean(..)).backward();
        let _norm = optim::clip_grad_norm(&couplings, &mut gradients, 1.0);
        optimizer.set_lr(schedule.next_lr());
        optimizer.step(&gradients);
    }

    // Fitted to the held-out points themselves, so no Gaussian does better on them.
    let held_out = two_moons(HELD_OUT, &rng);
    let gaussian = MultivariateNormal::new(held_out.mean(0), held_out.t().cov(0));
    let baseline = gaussian.log_prob(&held_out).mean(..).item::<f32>()?;
    let log_likelihood = no_grad(|| flow.log_prob(&held_out)).mean(..).item::<f32>()?;

    println!("log-likelihood {log_likelihood:.2}, against {baseline:.2}");
    assert!(log_likelihood > baseline + 0.6, "{log_likelihood}, and {baseline} for a Gaussian");

    let share_near = |x: Tensor| x.cdist(&held_out, 2.0).min(1).lt(NEAR).mean(..).item::<f32>();
    let on_data = share_near(flow.sample([HELD_OUT], &rng))?;
    let by_chance = share_near(gaussian.sample([HELD_OUT], &rng))?;
    println!("share of samples on the data {on_data:.2}, against {by_chance:.2}");
    assert!(on_data > by_chance + 0.2, "{on_data} lie on the data, and {by_chance} by chance");
    Ok(())
}
