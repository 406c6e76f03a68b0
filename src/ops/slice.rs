//! Views of evenly spaced positions.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::Integer;
use super::arguments::wrapped;
use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, apply};
use crate::ir::{Dims, Layout};
use crate::tensor::Array;

/// Describes a slice, one entry an axis, for [`Tensor::slice`].
///
/// An entry is a position, which removes its axis, or a range with an optional `;step`. As in
/// Python, negative numbers count from the end and ranges are clipped: `s![0, 1..-1, ..;2]` is
/// `[0, 1:-1, ::2]`.
#[macro_export]
macro_rules! s {
    ($($entry:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let entries: [$crate::Slice; _] = [$($crate::Slice::from($entry)$(.step($step))?),*];
        entries
    }};
}

/// What a slice takes of one axis. [`s!`] makes these from positions and ranges.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    start: isize,
    /// `None` for a single position.
    end: Option<isize>,
    step: isize,
}

impl Slice {
    /// Takes every `step`th position of the range. `step` must be positive.
    #[must_use]
    pub fn step(self, step: impl Integer) -> Self {
        Self { step: step.signed(), ..self }
    }

    fn range(start: isize, end: isize) -> Self {
        Self { start, end: Some(end), step: 1 }
    }

    fn through(start: isize, last: isize) -> Self {
        Self::range(start, if last == -1 { isize::MAX } else { last.saturating_add(1) })
    }
}

macro_rules! slices {
    ($($source:ty => |$entry:ident| $slice:expr;)*) => {$(
        impl<I: Integer> From<$source> for Slice {
            fn from($entry: $source) -> Self {
                $slice
            }
        }
    )*};
}

slices! {
    I => |position| Self { start: position.signed(), end: None, step: 1 };
    Range<I> => |range| Self::range(range.start.signed(), range.end.signed());
    RangeFrom<I> => |range| Self::range(range.start.signed(), isize::MAX);
    RangeTo<I> => |range| Self::range(0, range.end.signed());
    RangeInclusive<I> => |range| Self::through(range.start().signed(), range.end().signed());
    RangeToInclusive<I> => |range| Self::through(0, range.end.signed());
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::range(0, isize::MAX)
    }
}

impl Tensor {
    /// A view of the positions that [`s!`] describes. Axes without an entry stay whole.
    #[track_caller]
    pub fn slice(&self, entries: impl AsRef<[Slice]>) -> Self {
        let (entries, shape) = (entries.as_ref(), self.shape());
        assert!(
            entries.len() <= self.ndim(),
            "slice: {} entries are too many for shape {shape:?}",
            entries.len()
        );
        let (mut view, mut kept) = (self.clone(), Dims::new());
        for (axis, (&Slice { start, end, step }, &size)) in entries.iter().zip(shape).enumerate() {
            assert!(step > 0, "slice: the step must be positive, but is {step}");
            let step = step as usize;
            let window = if let Some(end) = end {
                let clip = |at: isize| {
                    if at < 0 { size.saturating_add_signed(at) } else { size.min(at as usize) }
                };
                let len = clip(end).saturating_sub(clip(start)).div_ceil(step);
                kept.push(len);
                Window { axis, start: clip(start), len, step }
            } else if let Some(start) = wrapped(start, size) {
                Window { axis, start, len: 1, step }
            } else {
                panic!(
                    "slice: position {start} is out of range for axis {axis} of shape {shape:?}"
                );
            };
            view = window.take(&view);
        }
        kept.extend_from_slice(&shape[entries.len()..]);
        view.with_shape(&kept)
    }

    /// A view of `len` positions of `axis`, from `start`.
    #[track_caller]
    pub fn narrow(&self, axis: impl Integer, start: impl Integer, len: usize) -> Self {
        let (axis, asked) = (self.axis("narrow", axis), start.signed());
        let start = self.shape().get(axis).and_then(|&size| {
            let start = if asked < 0 { wrapped(asked, size)? } else { asked as usize };
            (start.checked_add(len)? <= size).then_some(start)
        });
        let Some(start) = start else {
            panic!(
                "narrow: {len} positions from {asked} do not fit axis {axis} of shape {:?}",
                self.shape()
            );
        };
        Window { axis, start, len, step: 1 }.take(self)
    }
}

#[derive(Clone, Copy)]
struct Window {
    axis: usize,
    start: usize,
    len: usize,
    step: usize,
}

impl Window {
    #[track_caller]
    fn take(self, x: &Tensor) -> Tensor {
        if self.len == x.shape()[self.axis] { x.unchanged() } else { apply(self, &[x]) }
    }

    fn behind_batch(self) -> Self {
        Self { axis: self.axis + 1, ..self }
    }
}

impl Primitive for Window {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].slice(self.axis, self.start, self.len, self.step)
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        apply(Pad { window: *self, size: saved.input_shape(0)[self.axis] }, &[grad])
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        self.take(tangent)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        self.behind_batch().take(inputs[0].value)
    }
}

/// Puts a window's values back among zeros, along an axis of `size`.
#[derive(Clone, Copy)]
struct Pad {
    window: Window,
    size: usize,
}

impl Primitive for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let Window { axis, start, len, step } = self.window;
        let mut shape = Dims::from_slice(inputs[0].shape());
        shape[axis] = self.size;
        inputs[0].pad(&shape, Layout::dense(&shape).slice(axis, start, len, step))
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        self.window.take(grad)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        apply(*self, &[tangent])
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(Self { window: self.window.behind_batch(), ..*self }, &[inputs[0].value])
    }
}
