//! The frequency of each bin, and putting the zero frequency in the middle.

use crate::ops::Axes;
use crate::ops::create::expect_float_dtype;
use crate::tensor::Site;
use crate::{DType, Device, Tensor};

/// The frequency of each value of an [`fft`](super::fft()) of `n` samples that are `spacing` apart: from 0 upwards,
/// and then the negative ones.
#[track_caller]
pub fn fftfreq(n: usize, spacing: f64, dtype: DType, device: &Device) -> Tensor {
    let bins = Tensor::positions("fftfreq", n, device);
    in_cycles("fftfreq", &bins.lt(n.div_ceil(2)).where_(&bins, &bins - n), n, spacing, dtype)
}

/// [`fftfreq`] for the `n / 2 + 1` values of an [`rfft`](super::rfft), which are not negative.
#[track_caller]
pub fn rfftfreq(n: usize, spacing: f64, dtype: DType, device: &Device) -> Tensor {
    in_cycles("rfftfreq", &Tensor::positions("rfftfreq", n / 2 + 1, device), n, spacing, dtype)
}

#[track_caller]
fn in_cycles(op: &str, bins: &Tensor, n: usize, spacing: f64, dtype: DType) -> Tensor {
    expect_float_dtype(op, dtype, bins.device());
    check_value!(
        spacing.is_finite() && spacing != 0.0,
        "{op}: the spacing must be finite and not 0, but is {spacing}"
    );
    let period = n.max(1) as f64 * spacing;
    (bins.to_dtype(dtype.register())
        / Tensor::filled(op, period.into(), dtype.register(), &[], bins.device()))
    .to_dtype(dtype)
}

/// Rolls each of `axes` so that its frequencies ascend, with zero in the middle.
#[track_caller]
pub fn fftshift(x: &Tensor, axes: impl Axes) -> Tensor {
    rolled("fftshift", x, axes, |size| size / 2)
}

/// Undoes [`fftshift`].
#[track_caller]
pub fn ifftshift(x: &Tensor, axes: impl Axes) -> Tensor {
    rolled("ifftshift", x, axes, |size| size.div_ceil(2))
}

#[track_caller]
fn rolled(op: &'static str, x: &Tensor, axes: impl Axes, shift: fn(usize) -> usize) -> Tensor {
    x.expect_axes(op, 1);
    let _site = Site::of(op).enter();
    x.axes(op, axes).into_iter().fold(x.unchanged(), |x, axis| x.roll(shift(x.shape()[axis]), axis))
}
