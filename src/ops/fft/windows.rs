//! Windows, which taper a frame before its transform. They are computed in f64 on the host.

use std::f64::consts::PI;

use crate::ops::checks::expect_indexable;
use crate::ops::create::expect_float_dtype;
use crate::{DType, Device, Tensor};

/// A raised cosine. A `periodic` window, which suits [`stft`](super::stft()), is the symmetric one of `len + 1` values
/// without its last.
#[track_caller]
pub fn hann_window(len: usize, periodic: bool, dtype: DType, device: &Device) -> Tensor {
    sampled("hann_window", (len, periodic), dtype, device, |x| 0.5 + 0.5 * (PI * x).cos())
}

/// A raised cosine that ends at 0.08. `periodic` is as for [`hann_window`].
#[track_caller]
pub fn hamming_window(len: usize, periodic: bool, dtype: DType, device: &Device) -> Tensor {
    sampled("hamming_window", (len, periodic), dtype, device, |x| 0.54 + 0.46 * (PI * x).cos())
}

/// A sum of three cosines. `periodic` is as for [`hann_window`].
#[track_caller]
pub fn blackman_window(len: usize, periodic: bool, dtype: DType, device: &Device) -> Tensor {
    sampled("blackman_window", (len, periodic), dtype, device, |x| {
        0.42 + 0.5 * (PI * x).cos() + 0.08 * (2.0 * PI * x).cos()
    })
}

/// A triangle. `periodic` is as for [`hann_window`].
#[track_caller]
pub fn bartlett_window(len: usize, periodic: bool, dtype: DType, device: &Device) -> Tensor {
    sampled("bartlett_window", (len, periodic), dtype, device, |x| 1.0 - x.abs())
}

/// Kaiser's window, which narrows as `beta` grows from 0 to 700. `periodic` is as for [`hann_window`].
#[track_caller]
pub fn kaiser_window(
    len: usize,
    periodic: bool,
    beta: f64,
    dtype: DType,
    device: &Device,
) -> Tensor {
    const OP: &str = "kaiser_window";
    check_value!((0.0..=700.0).contains(&beta), "{OP}: beta must be from 0 to 700, but is {beta}");
    let peak = bessel_i0(beta);
    sampled(OP, (len, periodic), dtype, device, |x| bessel_i0(beta * (1.0 - x * x).sqrt()) / peak)
}

/// By its series, whose terms are all positive.
fn bessel_i0(x: f64) -> f64 {
    let terms = (1..).scan(1.0, |term, k| {
        *term *= (x / f64::from(2 * k)).powi(2);
        Some(*term)
    });
    1.0 + terms.take_while(|&term| term > f64::EPSILON / 4.0).sum::<f64>()
}

/// Values of `shape`, which spans −1 to 1.
#[track_caller]
fn sampled(
    op: &str,
    (len, periodic): (usize, bool),
    dtype: DType,
    device: &Device,
    shape: impl Fn(f64) -> f64,
) -> Tensor {
    expect_float_dtype(op, dtype, device);
    expect_indexable(op, len);
    let intervals = len as f64 - f64::from(!periodic);
    let values =
        (0..len).map(|at| if len == 1 { 1.0 } else { shape(2.0 * at as f64 / intervals - 1.0) });
    Tensor::from_slice(&Vec::from_iter(values), [len], &Device::cpu())
        .to_dtype(dtype)
        .to_device(device)
}
