//! Padding.

use super::checks::expect_countable;
use super::view::Window;
use super::{NewShape, Number};
use crate::Tensor;
use crate::ir::Dims;

/// What [`Tensor::pad_with`] adds, shown for `a b c` and two more on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `a b c b a`
    Reflect,
    /// `a b c c c`
    Replicate,
    /// `a b c a b`
    Circular,
}

impl Tensor {
    /// Surrounds the values with `value`. As in PyTorch, `widths` are pairs of before and after,
    /// starting with the last axis, and a negative one crops.
    #[track_caller]
    pub fn pad(&self, widths: impl NewShape, value: impl Number) -> Self {
        let (cropped, widths) = self.cropped("pad", widths);
        cropped.padded(&widths, &self.filling("pad", value))
    }

    /// Like [`Tensor::pad`], but it continues the tensor's own values.
    #[track_caller]
    pub fn pad_with(&self, widths: impl NewShape, mode: PadMode) -> Self {
        let (mut x, widths) = self.cropped("pad_with", widths);
        for (axis, &[before, after]) in
            widths.iter().enumerate().filter(|(_, pair)| **pair != [0, 0])
        {
            let (size, widest) = (x.shape()[axis], before.max(after));
            let fits = match mode {
                PadMode::Reflect => widest < size,
                PadMode::Replicate => size > 0,
                PadMode::Circular => widest <= size,
            };
            assert!(
                fits,
                "pad_with: axis {axis} of shape {:?} is too short for {mode:?} padding of {widest}",
                self.shape()
            );
            let edge = |at, width| x.narrow(axis, at, 1).expanded(&x.shape_with(axis, width));
            let [start, end] = match mode {
                PadMode::Reflect => {
                    [x.narrow(axis, 1, before), x.narrow(axis, size - 1 - after, after)]
                        .map(|mirrored| mirrored.flip(axis))
                }
                PadMode::Replicate => [edge(0, before), edge(size - 1, after)],
                PadMode::Circular => {
                    [x.narrow(axis, size - before, before), x.narrow(axis, 0, after)]
                }
            };
            x = Self::cat(&[start, x, end], axis);
        }
        x
    }

    /// With the given numbers of positions before and after, along each axis.
    #[track_caller]
    pub(super) fn padded(&self, widths: &[[usize; 2]], value: &Self) -> Self {
        let axes = || self.shape().iter().zip(widths);
        let shape: Dims = axes().map(|(size, [before, after])| before + size + after).collect();
        let windows =
            axes().enumerate().map(|(axis, (&size, &[before, _]))| Window::new(axis, before, size));
        value.expanded(&shape).assigned(windows.collect(), self)
    }

    /// Applies the negative widths, and returns the others for each axis.
    #[track_caller]
    fn cropped(&self, op: &str, widths: impl NewShape) -> (Self, Vec<[usize; 2]>) {
        let (asked, shape) = (widths.signed(), self.shape());
        let (pairs, odd) = asked.as_chunks::<2>();
        assert!(
            odd.is_empty() && pairs.len() <= self.ndim(),
            "{op}: widths {asked:?} are not a pair for each of some last axes of shape {shape:?}"
        );
        let (mut windows, mut widths) = (Vec::new(), vec![[0; 2]; self.ndim()]);
        let mut padded_shape = Dims::from_slice(shape);
        for (axis, pair) in (0..self.ndim()).rev().zip(pairs) {
            let [front, back] = pair.map(|width| width.min(0).unsigned_abs());
            let Some(len) = shape[axis].checked_sub(front.saturating_add(back)) else {
                panic!("{op}: widths {asked:?} crop more than shape {shape:?} has");
            };
            windows.push(Window::new(axis, front, len));
            widths[axis] = pair.map(|width| width.max(0) as usize);
            padded_shape[axis] = len.saturating_add(widths[axis][0] + widths[axis][1]);
        }
        expect_countable(op, &padded_shape);
        (self.viewed(windows.into_iter().collect()), widths)
    }
}
