//! The transforms, along one axis, the last two, or any.

use crate::Tensor;
use crate::autograd::apply;
use crate::ir::{Dims, Fft, FftKind};
use crate::ops::Shape;
use crate::ops::checks::expect_countable;
use crate::ops::{Axes, Integer};
use crate::tensor::Site;

/// Bluestein's algorithm counts up to four times as many positions, in i32.
const MAX_LEN: usize = 1 << 29;

/// Which direction divides by the length of the signal. Give both directions the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Norm {
    /// The inverse.
    #[default]
    Backward,
    /// Each, by its root, so that both keep a signal's energy.
    Ortho,
    /// The forward transform.
    Forward,
}

/// The transform along `axis`, of real or complex values. To transform a longer signal, [`pad`](Tensor::pad) it.
#[track_caller]
pub fn fft(x: &Tensor, axis: impl Integer) -> Tensor {
    complex("fft", FftKind::Forward, x, [axis], Norm::Backward)
}

/// The inverse of [`fft`].
#[track_caller]
pub fn ifft(x: &Tensor, axis: impl Integer) -> Tensor {
    complex("ifft", FftKind::Inverse, x, [axis], Norm::Backward)
}

/// The first `n / 2 + 1` values of the [`fft`] of `n` real ones. The others are their conjugates.
#[track_caller]
pub fn rfft(x: &Tensor, axis: impl Integer) -> Tensor {
    from_real("rfft", x, [axis], Norm::Backward)
}

/// The real signal of length `n` whose [`rfft`] is `x`. That is first cut, or padded with zeros, to `n / 2 + 1` values.
/// The imaginary parts that no real signal could have are ignored.
#[track_caller]
pub fn irfft(x: &Tensor, n: usize, axis: impl Integer) -> Tensor {
    to_real("irfft", x, &[n], [axis], Norm::Backward)
}

/// [`fft`] along the last two axes.
#[track_caller]
pub fn fft2(x: &Tensor) -> Tensor {
    complex("fft2", FftKind::Forward, x, [-2, -1], Norm::Backward)
}

/// [`ifft`] along the last two axes.
#[track_caller]
pub fn ifft2(x: &Tensor) -> Tensor {
    complex("ifft2", FftKind::Inverse, x, [-2, -1], Norm::Backward)
}

/// [`rfft`] along the last two axes. Only the last of them is halved.
#[track_caller]
pub fn rfft2(x: &Tensor) -> Tensor {
    from_real("rfft2", x, [-2, -1], Norm::Backward)
}

/// [`irfft`] along the last two axes. The result has these `sizes` there.
#[track_caller]
pub fn irfft2(x: &Tensor, sizes: [usize; 2]) -> Tensor {
    to_real("irfft2", x, &sizes, [-2, -1], Norm::Backward)
}

/// [`fft`] along `axes`.
#[track_caller]
pub fn fftn(x: &Tensor, axes: impl Axes) -> Tensor {
    complex("fftn", FftKind::Forward, x, axes, Norm::Backward)
}

/// [`ifft`] along `axes`.
#[track_caller]
pub fn ifftn(x: &Tensor, axes: impl Axes) -> Tensor {
    complex("ifftn", FftKind::Inverse, x, axes, Norm::Backward)
}

/// [`rfft`] along `axes`. Only the last of them is halved.
#[track_caller]
pub fn rfftn(x: &Tensor, axes: impl Axes) -> Tensor {
    from_real("rfftn", x, axes, Norm::Backward)
}

/// [`irfft`] along `axes`. The result has these `sizes` there.
#[track_caller]
pub fn irfftn<Form>(x: &Tensor, sizes: impl Shape<Form>, axes: impl Axes) -> Tensor {
    to_real("irfftn", x, &sizes.sizes(), axes, Norm::Backward)
}

/// [`fftn`], with a [`Norm`].
#[track_caller]
pub fn fftn_with(x: &Tensor, axes: impl Axes, norm: Norm) -> Tensor {
    complex("fftn_with", FftKind::Forward, x, axes, norm)
}

/// [`ifftn`], with a [`Norm`].
#[track_caller]
pub fn ifftn_with(x: &Tensor, axes: impl Axes, norm: Norm) -> Tensor {
    complex("ifftn_with", FftKind::Inverse, x, axes, norm)
}

/// [`rfftn`], with a [`Norm`].
#[track_caller]
pub fn rfftn_with(x: &Tensor, axes: impl Axes, norm: Norm) -> Tensor {
    from_real("rfftn_with", x, axes, norm)
}

/// [`irfftn`], with a [`Norm`].
#[track_caller]
pub fn irfftn_with<Form>(
    x: &Tensor,
    sizes: impl Shape<Form>,
    axes: impl Axes,
    norm: Norm,
) -> Tensor {
    to_real("irfftn_with", x, &sizes.sizes(), axes, norm)
}

#[track_caller]
fn complex(op: &'static str, kind: FftKind, x: &Tensor, axes: impl Axes, norm: Norm) -> Tensor {
    let (_site, axes) = (Site::of(op).enter(), listed(op, x, axes));
    each_along(op, kind, &as_complex(x), &axes, norm)
}

#[track_caller]
pub(super) fn from_real(op: &'static str, x: &Tensor, axes: impl Axes, norm: Norm) -> Tensor {
    x.expect_real(op);
    let (_site, axes) = (Site::of(op).enter(), listed(op, x, axes));
    let Some((&last, others)) = axes.split_last() else { mistake!(Value, "{op}: needs an axis") };
    let half = along(op, FftKind::FromReal, &x.widened(), (last, x.shape()[last]), norm);
    each_along(op, FftKind::Forward, &half, others, norm)
}

#[track_caller]
pub(super) fn to_real(
    op: &'static str,
    x: &Tensor,
    sizes: &[usize],
    axes: impl Axes,
    norm: Norm,
) -> Tensor {
    let (_site, axes) = (Site::of(op).enter(), listed(op, x, axes));
    check_value!(sizes.len() == axes.len(), "{op}: sizes {sizes:?} do not fit axes {axes:?}");
    let Some((&last, others)) = axes.split_last() else { mistake!(Value, "{op}: needs an axis") };
    let mut shape = Dims::from_slice(x.shape());
    axes.iter().zip(sizes).for_each(|(&axis, &size)| shape[axis] = size);
    expect_countable(op, &shape);
    let mut spectrum = as_complex(x);
    for &axis in others {
        spectrum = resized(&spectrum, axis, shape[axis]);
    }
    // Cut before the other axes are transformed, and padded after, so that those have the least to do.
    let bins = shape[last] / 2 + 1;
    let half = each_along(
        op,
        FftKind::Inverse,
        &resized(&spectrum, last, bins.min(x.shape()[last])),
        others,
        norm,
    );
    along(op, FftKind::ToReal, &resized(&half, last, bins), (last, shape[last]), norm)
}

/// The axes in the order given, since a real transform halves the last.
#[track_caller]
fn listed(op: &str, x: &Tensor, axes: impl Axes) -> Dims {
    x.expect_axes(op, 1);
    let Some(given) = axes.listed() else { return (0..x.ndim()).collect() };
    // It refuses an axis that is out of range or repeated.
    x.axes(op, &given[..]);
    given.iter().map(|&axis| x.axis(op, axis)).collect()
}

#[track_caller]
fn as_complex(x: &Tensor) -> Tensor {
    x.to_dtype(x.dtype().to_complex())
}

#[track_caller]
fn resized(x: &Tensor, axis: usize, size: usize) -> Tensor {
    match size.checked_sub(x.shape()[axis]) {
        None | Some(0) => x.narrow(axis, 0, size),
        Some(missing) => Tensor::cat(&[x, &x.zeros_of(&x.shape_with(axis, missing))], axis),
    }
}

#[track_caller]
fn each_along(op: &str, kind: FftKind, x: &Tensor, axes: &[usize], norm: Norm) -> Tensor {
    let mut x = x.clone();
    for &axis in axes.iter().rev() {
        x = along(op, kind, &x, (axis, x.shape()[axis]), norm);
    }
    x
}

/// The result is a view in which `axis` is the contiguous one.
#[track_caller]
fn along(op: &str, kind: FftKind, x: &Tensor, (axis, len): (usize, usize), norm: Norm) -> Tensor {
    check_shape!(len > 0, "{op}: cannot transform a signal of length 0");
    check_shape!(len <= MAX_LEN, "{op}: a signal of length {len} is over the limit of 2²⁹");
    let divisor = match (norm, kind) {
        (Norm::Ortho, _) => (len as f64).sqrt(),
        (Norm::Forward, FftKind::Forward | FftKind::FromReal)
        | (Norm::Backward, FftKind::Inverse | FftKind::ToReal) => len as f64,
        _ => 1.0,
    };
    apply(Fft::new(kind, len, divisor.recip()), &[&x.transpose(axis, -1)]).transpose(axis, -1)
}
