//! Padding.

use super::view::Window;
use crate::Tensor;
use crate::ir::Dims;
use crate::ops::checks::expect_countable;
use crate::ops::{Integers, Number};
use crate::tensor::Site;

/// Numbers of positions before and after, along each axis.
type Margins = Vec<[usize; 2]>;

/// What [`Tensor::pad_with`] adds, shown for `a b c` and two more on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub fn pad(&self, widths: impl Integers, value: impl Number) -> Self {
        let (crops, widths) = self.margins("pad", widths);
        self.cropped(&crops).padded(&widths, &self.filling("pad", value))
    }

    /// Like [`Tensor::pad`], but it continues the tensor's own values.
    #[track_caller]
    pub fn pad_with(&self, widths: impl Integers, mode: PadMode) -> Self {
        self.continued("pad_with", widths, mode)
    }

    #[track_caller]
    pub(in crate::ops) fn continued(
        &self,
        op: &'static str,
        widths: impl Integers,
        mode: PadMode,
    ) -> Self {
        let _site = Site::of(op).enter();
        let (crops, widths) = self.margins(op, widths);
        // As in PyTorch, only circular padding continues what is left after cropping.
        let crops_first = mode == PadMode::Circular;
        let mut x = if crops_first { self.cropped(&crops) } else { self.clone() };
        let padded_axes = widths.iter().enumerate().filter(|(_, pair)| **pair != [0, 0]);
        for (axis, &[before, after]) in padded_axes {
            let (size, widest) = (x.shape()[axis], before.max(after));
            let fits = match mode {
                PadMode::Reflect => widest < size,
                PadMode::Replicate => size > 0,
                PadMode::Circular => widest <= size,
            };
            check_shape!(
                fits,
                "{op}: axis {axis} of shape {:?} is too short for {mode:?} padding of {widest}",
                self.shape()
            );
            let part = |start, len| x.narrow(axis, start, len);
            let edge = |at, width| part(at, 1).expanded(&x.shape_with(axis, width));
            let [start, end] = match mode {
                PadMode::Reflect => {
                    [part(1, before), part(size - 1 - after, after)].map(|x| x.flip(axis))
                }
                PadMode::Replicate => [edge(0, before), edge(size - 1, after)],
                PadMode::Circular => [part(size - before, before), part(0, after)],
            };
            x = Self::cat(&[start, x, end], axis);
        }
        if crops_first { x } else { x.cropped(&crops) }
    }

    /// With the given numbers of positions before and after, along each axis.
    #[track_caller]
    pub(in crate::ops) fn padded(&self, widths: &[[usize; 2]], value: &Self) -> Self {
        let axes = || self.shape().iter().zip(widths);
        let shape: Dims = axes().map(|(size, [before, after])| before + size + after).collect();
        let windows =
            axes().enumerate().map(|(axis, (&size, &[before, _]))| Window::new(axis, before, size));
        value.expanded(&shape).assigned(windows.collect(), self)
    }

    #[track_caller]
    fn cropped(&self, crops: &[[usize; 2]]) -> Self {
        let window = |(axis, &[front, back]): (usize, &[usize; 2])| {
            Window::new(axis, front, self.shape()[axis] - front - back)
        };
        self.viewed(crops.iter().enumerate().map(window).collect())
    }

    /// For each axis, the positions to remove and those to add.
    #[track_caller]
    fn margins(&self, op: &str, widths: impl Integers) -> (Margins, Margins) {
        let (asked, shape) = (widths.list(), self.shape());
        let (pairs, odd) = asked.as_chunks::<2>();
        check_shape!(
            odd.is_empty() && pairs.len() <= self.ndim(),
            "{op}: widths {asked:?} are not a pair for each of some last axes of shape {shape:?}"
        );
        let (mut crops, mut widths) = (vec![[0; 2]; self.ndim()], vec![[0; 2]; self.ndim()]);
        let mut padded_shape = Dims::from_slice(shape);
        for (axis, pair) in (0..self.ndim()).rev().zip(pairs) {
            let [front, back] = pair.map(|width| width.min(0).unsigned_abs());
            let Some(len) = shape[axis].checked_sub(front.saturating_add(back)) else {
                mistake!(Shape, "{op}: widths {asked:?} crop more than shape {shape:?} has");
            };
            crops[axis] = [front, back];
            widths[axis] = pair.map(|width| width.max(0) as usize);
            padded_shape[axis] = len.saturating_add(widths[axis][0] + widths[axis][1]);
        }
        expect_countable(op, &padded_shape);
        (crops, widths)
    }
}
