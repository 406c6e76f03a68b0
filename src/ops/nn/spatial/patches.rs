//! An image's patches as columns, and back.

use super::ConvOptions;
use crate::Tensor;
use crate::ir::{ConvRole, Geometry};
use crate::ops::checks::expect_countable;
use crate::ops::shape::view::Window;
use crate::ops::{PerAxis, Sizes};

/// The patches that a convolution with these `options` would see: from `[batch, channels, height, width]` to
/// `[batch, channels · taps, patches]`. The batch axis may be left out.
#[track_caller]
pub fn unfold(x: &Tensor, kernel_size: impl Sizes, options: &ConvOptions) -> Tensor {
    const OP: &str = "unfold";
    let first = x.first_spatial_axis(OP, 2);
    let mut geometry = patches(OP, x.shape(), kernel_size.per_axis(), options);
    let x = options.continue_edges(OP, x, &mut geometry);
    let [rows, columns] = geometry;
    let (batch, channels) = (&x.shape()[..first - 1], x.shape()[first - 1]);
    expect_countable(
        OP,
        &[&x.shape()[..first], &[rows.taps, columns.taps, rows.windows, columns.windows]].concat(),
    );
    let widths = [&vec![[0; 2]; first][..], &[rows.padding, columns.padding]].concat();
    let windows = (x.padded(&widths, &x.zeros_of(&[])))
        .windows(first, rows.taps, rows.spacing)
        .windows(first + 1, columns.taps, columns.spacing);
    let shape =
        [batch, &[channels * rows.taps * columns.taps, rows.windows * columns.windows]].concat();
    windows.transpose(-4, -2).transpose(-3, -1).with_shape(&shape)
}

/// The adjoint of [`unfold`]: it adds the patches up into images of `output_size`.
#[track_caller]
pub fn fold(
    x: &Tensor,
    output_size: impl Sizes,
    kernel_size: impl Sizes,
    options: &ConvOptions,
) -> Tensor {
    const OP: &str = "fold";
    x.expect_float_or_complex(OP);
    options.expect_zeros(OP);
    let size = output_size.per_axis().resolve(OP, "output_size", 2, 1);
    let [rows, columns] = patches(OP, &size, kernel_size.per_axis(), options);
    let (taps, count) = (rows.taps * columns.taps, rows.windows * columns.windows);
    let fits = |(batch, [values, given]): &(&[usize], &[usize; 2])| {
        batch.len() <= 1 && values % taps == 0 && *given == count
    };
    let Some((batch, [values, _])) = x.shape().split_last_chunk().filter(fits) else {
        mistake!(
            Shape,
            "{OP}: needs [batch, channels · {taps}, {count}], with or without a batch, not {:?}",
            x.shape()
        );
    };
    let first = batch.len() + 1;
    expect_countable(
        OP,
        &[batch, &[values / taps, rows.padded_size(), columns.padded_size()]].concat(),
    );
    let split =
        [batch, &[values / taps, rows.taps, columns.taps, rows.windows, columns.windows]].concat();
    let padded = (x.widened().with_shape(&split).transpose(-4, -2).transpose(-3, -1))
        .folded(first + 1, columns.padded_size(), columns.spacing)
        .folded(first, rows.padded_size(), rows.spacing);
    let inside = (first..)
        .zip([rows, columns])
        .map(|(axis, along)| Window::new(axis, along.padding[0], along.size));
    padded.viewed(inside.collect()).to_dtype(x.dtype())
}

#[track_caller]
fn patches(
    op: &str,
    shape: &[usize],
    kernel_size: PerAxis,
    options: &ConvOptions,
) -> [Geometry; 2] {
    check_value!(options.groups == 1, "{op}: takes no groups");
    let taps = kernel_size.resolve(op, "kernel_size", 2, 1);
    options.geometry(op, 2, ConvRole::Output, [shape, &taps]).try_into().expect("it has two axes")
}
