//! The transform of a last axis: its primitive, and its definitions for lengths that a back end declines.

use std::f64::consts::TAU;

use crate::autograd::{Mapped, OnComplex, Primitive, Saved, apply};
use crate::ir::{Fft, FftKind, Kernel, Output};
use crate::tensor::Array;
use crate::{DType, Tensor};

impl Primitive for Fft {
    fn name(&self) -> &'static str {
        Fft::name(*self)
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let defined = || define(*self, &inputs[0].clone().into()).whole_batch().clone();
        launch(*self, inputs[0]).unwrap_or_else(defined)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::Whole
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        apply(self.adjoint(), &[grad])
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        apply(*self, &[tangent])
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(*self, &[inputs[0].value])
    }
}

fn launch(fft: Fft, x: &Array) -> Option<Array> {
    let (parts, leading) = (Vec::from_iter(x.each_part()), &x.shape()[..x.shape().len() - 1]);
    let (kernel, inputs) = (Kernel::Fft(fft), Vec::from_iter(&parts));
    let part = Output::new(x.dtype().to_real(), &[leading, &[fft.output_len()]].concat());
    if fft.kind == FftKind::ToReal {
        return Array::try_launch(kernel, &inputs, [part]).map(|[signal]| signal);
    }
    Array::try_launch(kernel, &inputs, [part.clone(), part]).map(|[re, im]| Array::complex(re, im))
}

/// `fft` in terms of shorter or simpler transforms.
fn define(fft: Fft, x: &Tensor) -> Tensor {
    let (n, scale) = (fft.len, fft.scale.to_f64());
    // A bin that is its own mirror image is real.
    let weighted = |half: &Tensor| {
        let bins = Tensor::positions("fft", n / 2 + 1, x.device());
        (bins.gt(0) & bins.lt(n.div_ceil(2))).where_(half * fft.paired_scale.to_f64(), half.real())
    };
    match fft.kind {
        FftKind::FromReal => {
            let whole = transform(FftKind::Forward, &x.to_dtype(x.dtype().to_complex()), scale);
            weighted(&whole.narrow(-1, 0, n / 2 + 1))
        }
        FftKind::ToReal => {
            let half = weighted(x);
            let mirrored = half.narrow(-1, 1, n.div_ceil(2) - 1).flip(-1).conj();
            transform(FftKind::Inverse, &Tensor::cat(&[half, mirrored], -1), scale).real()
        }
        kind => match balanced_factor(n) {
            Some(rows) => four_step(kind, &x.unflatten(-1, [rows, n / rows]), scale),
            None => bluestein(kind, x, scale),
        },
    }
}

fn transform(kind: FftKind, x: &Tensor, scale: f64) -> Tensor {
    apply(Fft::new(kind, x.size(-1), scale), &[x])
}

/// The largest factor of `n` up to its root, if `n` has only small prime factors.
fn balanced_factor(n: usize) -> Option<usize> {
    let without = |n: usize, prime: usize| {
        std::iter::successors(Some(n), |&n| n.is_multiple_of(prime).then_some(n / prime)).last()
    };
    let is_smooth = [2, 3, 5, 7].into_iter().try_fold(n, without) == Some(1);
    (2..=n.isqrt()).rev().find(|&factor| is_smooth && n.is_multiple_of(factor))
}

/// Cooley and Tukey's split: the signal is a matrix, whose columns are transformed, and then its rows.
fn four_step(kind: FftKind, matrix: &Tensor, scale: f64) -> Tensor {
    let (rows, columns) = (matrix.size(-2), matrix.size(-1));
    let [down, across] = [rows, columns].map(|len| Tensor::positions("fft", len, matrix.device()));
    let twiddles = roots(kind, &(across.unsqueeze(1) * down), rows * columns, matrix.dtype());
    let half_done = transform(kind, &matrix.transpose(-1, -2), 1.0) * twiddles;
    transform(kind, &half_done.transpose(-1, -2), scale).transpose(-1, -2).flatten(-2, -1)
}

/// As jk = (j² + k² − (k − j)²) / 2, a transform is a convolution with a chirp, which a longer one computes.
fn bluestein(kind: FftKind, x: &Tensor, scale: f64) -> Tensor {
    let n = x.size(-1);
    let padded = (2 * n - 1).next_power_of_two();
    let positions = Tensor::positions("fft", n, x.device()).to_dtype(DType::I64);
    let chirp = roots(kind, &positions.square().fmod(2 * n), 2 * n, x.dtype());
    let gap = chirp.zeros_of(&[padded + 1 - 2 * n]);
    let filter = Tensor::cat(&[&chirp, &gap, &chirp.narrow(0, 1, n - 1).flip(0)], 0).conj();
    let response = transform(FftKind::Forward, &filter, (padded as f64).recip());
    let spectrum = transform(FftKind::Forward, &(x * &chirp).pad([0, padded - n], 0), scale);
    transform(FftKind::Inverse, &(spectrum * response), 1.0).narrow(-1, 0, n) * chirp
}

/// exp(∓2πi · k / n), for integers below `n`.
fn roots(kind: FftKind, k: &Tensor, n: usize, dtype: DType) -> Tensor {
    let turn = if kind == FftKind::Forward { -TAU } else { TAU };
    // The smaller angle has the smaller rounding error.
    let angles = k.gt(n / 2).where_(k - n, k).to_dtype(dtype.to_real()) / n * turn;
    Tensor::from_parts(&angles.cos(), &angles.sin())
}
