//! `linalg` on matrices that are large, ill-conditioned, singular or out of the usual range.

mod bad_matrices;
mod degenerate;
mod residuals;

use tapegrad::prelude::*;

use crate::support::*;

fn mt(x: &Tensor) -> Tensor {
    x.transpose(-1, -2)
}

fn matrix<const M: usize, const N: usize>(rows: [[f32; N]; M], device: &Device) -> Tensor {
    Tensor::from_slice(rows.as_flattened(), [M, N], device)
}

/// The same on every device.
fn random(shape: impl AsRef<[usize]>, seed: u64, device: &Device) -> Tensor {
    Tensor::randn(shape, &Generator::new(seed, &Device::cpu())).to_device(device)
}

/// With eigenvalues from 1 to about 5.
fn definite(shape: impl AsRef<[usize]>, device: &Device) -> Tensor {
    let x = random(shape, 7, &Device::cpu());
    (x.matmul(&mt(&x)) / x.size(-1) + Tensor::eye(x.size(-1), x.device())).to_device(device)
}

/// The Frobenius norm of each matrix, in f64.
fn size(x: &Tensor) -> Tensor {
    in_f64(x).norm(2.0, [-2, -1])
}

/// How far the product of `factors` is from each matrix of `whole`, over its size.
fn miss(whole: &Tensor, factors: &[&Tensor]) -> Tensor {
    let product = factors.iter().map(|factor| in_f64(factor)).reduce(|a, b| a.matmul(&b)).unwrap();
    size(&(product - in_f64(whole))) / size(whole)
}

/// How far the columns of each matrix are from orthonormal.
fn skew(q: &Tensor) -> Tensor {
    miss(&Tensor::eye(q.size(-1), q.device()), &[&mt(q), q])
}

#[track_caller]
fn assert_below(errors: Tensor, limit: f64, context: &str) {
    let worst: f64 = errors.max(..).item().unwrap();
    assert!(worst <= limit, "{context}: {worst:.1e} is over {limit:.1e}");
}
