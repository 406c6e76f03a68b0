//! Factorisations and Fourier transforms, each for a value and its gradient. `scripts/torch_bench.py` makes the
//! same inputs, so the results that both print agree.

use tapegrad::autograd::value_and_grad;
use tapegrad::prelude::*;
use tapegrad::{fft, linalg};

use crate::{Bench, Step};

const FEATURES: usize = 8;
const MATRICES: usize = 10_000;
const SIDE: usize = 16;

/// Scattered values from −1 to 1.
fn scattered(shape: &[usize], dtype: DType, device: &Device) -> Tensor {
    const PRIME: i64 = 65_521;
    let positions = Tensor::arange(0, shape.iter().product(), 1usize, device) % PRIME;
    let values = (positions.square() * 31 + &positions * 7919) % PRIME;
    (values.to_dtype(dtype) * (2.0 / PRIME as f64) - 1).reshape(shape)
}

fn steps(x: Vec<Tensor>, loss: impl Fn(&Vec<Tensor>) -> Tensor + 'static) -> Step {
    Box::new(move || {
        let (value, gradients) = value_and_grad(&loss)(&x);
        let result = value + gradients[0].slice(vec![0.into(); gradients[0].ndim()]);
        result.device().flush();
        Ok(result)
    })
}

/// A Gaussian process's marginal likelihood: 4,096 points in f32 on a GPU, and 1,024 in f64 on the CPU.
pub fn gp(bench: &Bench) -> Step {
    let device = bench.rng.device();
    let (points, dtype) = if device.is_gpu() { (4096, DType::F32) } else { (1024, DType::F64) };
    let points = bench.scaled(points);
    let x = scattered(&[points, FEATURES], dtype, device);
    let (y, identity) = (x.sin().sum_keepdim(1), Tensor::eye_as(points, dtype, device));
    let logarithms = [(&[FEATURES][..], 0.0), (&[], 0.0), (&[], -2.0)];
    let logarithms = logarithms.map(|(shape, value)| Tensor::full_as(shape, value, dtype, device));
    steps(logarithms.into(), move |logarithms| {
        let [lengths, variance, noise] = [0, 1, 2].map(|index| logarithms[index].exp());
        let z = &x / lengths;
        let squares = z.square().sum(1);
        let distances = squares.unsqueeze(1) + squares - 2 * z.matmul(&z.t());
        let lower = linalg::cholesky(&(variance * (-0.5 * distances).exp() + noise * &identity));
        let fit = (&y * linalg::cholesky_solve(&y, &lower)).sum(..);
        (0.5 * fit + lower.diagonal(0, 0, 1).log().sum(..)) / points
    })
}

fn matrices(bench: &Bench) -> Tensor {
    scattered(&[bench.scaled(MATRICES), SIDE, SIDE], DType::F32, bench.rng.device())
}

pub fn solve(bench: &Bench) -> Step {
    let a = matrices(bench);
    let (b, a) = (a.select(1, 0).contiguous(), &a + 8 * Tensor::eye(SIDE, a.device()).roll(1, 0));
    steps(vec![a, b], |x| linalg::solve(&x[0], &x[1]).square().mean(..))
}

pub fn eigh(bench: &Bench) -> Step {
    let a = matrices(bench);
    steps(vec![&a + a.transpose(1, 2)], |x| {
        let (values, vectors) = linalg::eigh(&x[0]);
        values.square().mean(..) + vectors.pow(4).mean(..)
    })
}

/// `rfft2` and back: `[64, 32, 256, 256]` on a GPU, and `[8, 16, 64, 64]` on the CPU.
pub fn rfft2(bench: &Bench) -> Step {
    let device = bench.rng.device();
    let (batch, channels, side) = if device.is_gpu() { (64, 32, 256) } else { (8, 16, 64) };
    let x = scattered(&[bench.scaled(batch), channels, side, side], DType::F32, device);
    steps(vec![x], move |x| fft::irfft2(&fft::rfft2(&x[0]), [side; 2]).square().mean(..))
}
