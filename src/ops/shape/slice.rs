//! Views of evenly spaced positions.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::view::{ViewKind, Window};
use crate::Tensor;
use crate::ir::Dims;
use crate::ops::arguments::wrapped;
use crate::ops::{Integer, Operand};

/// Describes a slice, one entry an axis, for [`Tensor::slice`].
///
/// An entry is a position, which removes its axis, or a range with an optional `;step`. As in
/// Python, negative numbers count from the end, ranges are clipped, `None` adds an axis, and `...`
/// stands for the axes not named: `s![0, None, 1..-1, ..., ..;2]` is `[0, None, 1:-1, ..., ::2]`.
#[macro_export]
macro_rules! s {
    (@after [$($done:expr),*]) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let entries: [$crate::Slice; _] = [$($done),*];
        entries
    }};
    (@after [$($done:expr),*] ... $(, $($rest:tt)*)?) => {
        $crate::s!(@after [$($done,)* $crate::Slice::ELLIPSIS] $($($rest)*)?)
    };
    (@after [$($done:expr),*] None $(, $($rest:tt)*)?) => {
        $crate::s!(@after [$($done,)* $crate::Slice::NEW_AXIS] $($($rest)*)?)
    };
    (@after [$($done:expr),*] $entry:expr $(; $step:expr)? $(, $($rest:tt)*)?) => {
        $crate::s!(@after [$($done,)* $crate::Slice::from($entry)$(.step($step))?] $($($rest)*)?)
    };
    (@after $($malformed:tt)*) => {
        compile_error!("an entry of s![] is a position, a range with an optional `;step`, `None` or `...`")
    };
    ($($entries:tt)*) => { $crate::s!(@after [] $($entries)*) };
}

/// What a slice takes of one axis. [`s!`] makes these from positions and ranges.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    span: Span,
    step: isize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Span {
    Position(isize),
    Range(isize, isize),
    Ellipsis,
    NewAxis,
}

impl Slice {
    /// All of each axis that has no entry: `...` in [`s!`].
    pub const ELLIPSIS: Self = Self { span: Span::Ellipsis, step: 1 };

    /// A new axis of size one: `None` in [`s!`].
    pub const NEW_AXIS: Self = Self { span: Span::NewAxis, step: 1 };

    /// Takes every `step`th position of the range. `step` must be positive.
    #[must_use]
    pub fn step(self, step: impl Integer) -> Self {
        Self { step: step.signed(), ..self }
    }

    fn range(start: isize, end: isize) -> Self {
        Self { span: Span::Range(start, end), step: 1 }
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
    I => |position| Self { span: Span::Position(position.signed()), step: 1 };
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
        let (kind, _, shape) = self.resolve("slice", entries.as_ref());
        self.viewed(kind).with_shape(&shape)
    }

    /// This tensor, but with `values` at the positions that [`s!`] describes: `x[entries] = values`.
    /// They broadcast to the slice's shape.
    #[track_caller]
    pub fn slice_assign(&self, entries: impl AsRef<[Slice]>, values: impl Operand) -> Self {
        const OP: &str = "slice_assign";
        let (kind, window_shape, shape) = self.resolve(OP, entries.as_ref());
        let values = self.filling(OP, values).spread_over(OP, &shape);
        self.assigned(kind, &values.with_shape(&window_shape))
    }

    /// A view of one position of `axis`, which is removed.
    #[track_caller]
    pub fn select(&self, axis: impl Integer, position: impl Integer) -> Self {
        let axis = self.existing_axis("select", axis);
        self.narrow(axis, self.position("select", axis, position.signed()), 1).without_axes(&[axis])
    }

    /// A view of `len` positions of `axis`, from `start`.
    #[track_caller]
    pub fn narrow(&self, axis: impl Integer, start: impl Integer, len: usize) -> Self {
        let (axis, asked, shape) = (self.axis("narrow", axis), start.signed(), self.shape());
        let start = shape.get(axis).and_then(|&size| {
            let start = if asked < 0 { wrapped(asked, size)? } else { asked as usize };
            (start.checked_add(len)? <= size).then_some(start)
        });
        let Some(start) = start else {
            mistake!(
                Index,
                "narrow: {len} positions from {asked} do not fit axis {axis} of shape {shape:?}"
            );
        };
        self.viewed([Window::new(axis, start, len)].into_iter().collect())
    }

    /// The windows, their shape, and that shape with the new axes and without those of single positions.
    #[track_caller]
    fn resolve(&self, op: &str, entries: &[Slice]) -> (ViewKind, Dims, Dims) {
        let is_ellipsis = |entry: &Slice| entry.span == Span::Ellipsis;
        let (before, after) = match entries.iter().position(is_ellipsis) {
            Some(place) => (&entries[..place], &entries[place + 1..]),
            None => (entries, &[][..]),
        };
        let named = before.iter().chain(after).filter(|entry| entry.span != Span::NewAxis).count();
        let Some(unnamed) = self.ndim().checked_sub(named) else {
            mistake!(Index, "{op}: {named} entries are too many for shape {:?}", self.shape());
        };
        let whole = Slice::from(..);
        let each = before.iter().chain(std::iter::repeat_n(&whole, unnamed)).chain(after);
        let (mut windows, mut kept) = (Vec::new(), Dims::new());
        for &Slice { span, step } in each {
            let axis = windows.len();
            check_value!(
                step > 0,
                "{op}: the step must be positive, but is {step}; flip reverses an axis"
            );
            let clip = |at: isize| {
                let size = self.shape()[axis];
                if at < 0 { size.saturating_add_signed(at) } else { size.min(at as usize) }
            };
            windows.push(match span {
                Span::Position(position) => Window::new(axis, self.position(op, axis, position), 1),
                Span::Range(start, end) => {
                    let len = clip(end).saturating_sub(clip(start)).div_ceil(step as usize);
                    kept.push(len);
                    Window { axis, start: clip(start), len, step: step as usize }
                }
                Span::NewAxis => {
                    kept.push(1);
                    continue;
                }
                Span::Ellipsis => mistake!(Index, "{op}: only one entry may be `...`"),
            });
        }
        (windows.iter().copied().collect(), windows.iter().map(|window| window.len).collect(), kept)
    }

    #[track_caller]
    fn position(&self, op: &str, axis: usize, position: isize) -> usize {
        let Some(from_start) = wrapped(position, self.shape()[axis]) else {
            mistake!(
                Index,
                "{op}: position {position} is out of range for axis {axis} of shape {:?}",
                self.shape()
            );
        };
        from_start
    }
}
