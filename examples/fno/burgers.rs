//! Solutions of Burgers' equation, ∂u/∂t + u · ∂u/∂x = ν · ∂²u/∂x², on a ring of length 1.

use std::f64::consts::TAU;

use tapegrad::Complex;
use tapegrad::fft::{self, Norm};
use tapegrad::prelude::*;
use tapegrad::solvers::{OdeOptions, odeint};

const VISCOSITY: f64 = 0.02;
pub const END_TIME: f64 = 0.3;
/// The waves that a starting state is made of.
const WAVES: usize = 8;

/// `count` smooth random states on a grid of `points`, and what each has become at [`END_TIME`].
pub fn pairs(count: usize, points: usize, rng: &Generator) -> (Tensor, Tensor) {
    let orders = Tensor::arange(0, WAVES, 1, rng.device());
    let sizes = orders.eq(0).where_(0.0, 0.8 / (1 + orders.square()));
    let waves = Tensor::randn_as([count, WAVES], DType::C64, rng) * sizes;
    let start = fft::irfftn_with(&waves, [points], -1, Norm::Forward);

    // Derivatives by x are products in the spectrum.
    let d_dx = Complex::new(0.0, TAU)
        * fft::rfftfreq(points, 1.0 / points as f64, DType::F32, rng.device());
    let rate = |_t, u: &Tensor| {
        let flux = VISCOSITY * &d_dx * fft::rfft(u, -1) - fft::rfft(&(0.5 * u.square()), -1);
        fft::irfft(&(&d_dx * flux), points, -1)
    };
    let end = odeint(rate, &start, &[0.0, END_TIME], &OdeOptions::new().atol(1e-5)).select(0, 1);
    (start, end)
}
