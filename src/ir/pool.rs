//! Pooling and resizing, which both make each output of a window of the input.

use std::ops::Range;
use std::sync::Arc;

use super::{Dims, Geometry, gcd};

/// One value for each window over some neighbouring axes of the input. A kernel's arrays are
/// `[outer, those axes.., inner]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    pub mode: PoolMode,
    /// For each axis. An adaptive pooling and a resizing have no spacing, padding or taps of their own.
    pub axes: Arc<[Geometry]>,
    pub windows: PoolWindows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PoolMode {
    /// Padding never wins. Of a tie, the first in row-major order gets the gradient.
    Max,
    /// Padding counts as zeros, if at all, and only as far beyond the end as before the start.
    Mean { counts_padding: bool },
}

/// Where window `i` of `n` lies, along an axis of `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PoolWindows {
    /// As its geometry says.
    Sliding,
    /// From ⌊i · size / n⌋ to ⌈(i + 1) · size / n⌉.
    Adaptive,
    /// At the one position that its start lies in, or its centre.
    Nearest { by_centre: bool },
    /// At the two positions around its centre. The mean weights them by how near they are.
    Linear { aligns_corners: bool },
}

/// The positions of one window along one axis, without those in the padding.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    pub first: usize,
    pub count: usize,
    /// For a mean: that of the first, and that of each other.
    pub weights: [f64; 2],
}

impl Pool {
    /// Windows that are not sliding ones, for each size and count.
    pub fn spread(mode: PoolMode, windows: PoolWindows, sizes: &[usize], counts: &[usize]) -> Self {
        let [unit, ..] = Geometry::padded_to_axes(&[]);
        let axes =
            sizes.iter().zip(counts).map(|(&size, &windows)| Geometry { size, windows, ..unit });
        Self { mode, axes: axes.collect(), windows }
    }

    pub fn name(&self, is_backward: bool) -> &'static str {
        let names = match self.windows {
            PoolWindows::Sliding | PoolWindows::Adaptive => ["pool", "pool_backward"],
            PoolWindows::Nearest { .. } | PoolWindows::Linear { .. } => {
                ["resize", "resize_backward"]
            }
        };
        names[usize::from(is_backward)]
    }

    /// `shape`, with the number of windows along each of its last axes.
    pub fn output_shape(&self, shape: &[usize]) -> Dims {
        let leading = shape[..shape.len() - self.axes.len()].iter().copied();
        leading.chain(self.axes.iter().map(|axis| axis.windows)).collect()
    }

    /// A bound on the positions in a window.
    pub fn most_taps(&self) -> usize {
        self.product(|axis| match self.windows {
            PoolWindows::Sliding => axis.taps,
            PoolWindows::Adaptive => {
                axis.size.div_ceil(axis.windows) + usize::from(axis.size % axis.windows > 0)
            }
            PoolWindows::Nearest { .. } => 1,
            PoolWindows::Linear { .. } => 2,
        })
    }

    /// About the most windows that a position lies in.
    pub fn most_overlaps(&self) -> usize {
        self.product(|axis| match self.windows {
            PoolWindows::Sliding => axis.spacing.span(axis.taps).div_ceil(axis.spacing.step),
            PoolWindows::Adaptive if axis.size.is_multiple_of(axis.windows) => 1,
            _ => 2 * axis.windows.div_ceil(axis.size),
        })
    }

    fn product(&self, factor: impl Fn(&Geometry) -> usize) -> usize {
        self.axes.iter().map(factor).fold(1, usize::saturating_mul)
    }
}

impl PoolWindows {
    /// The positions that an adaptive window covers.
    pub fn adaptive(axis: &Geometry, window: usize) -> Range<usize> {
        window * axis.size / axis.windows..((window + 1) * axis.size).div_ceil(axis.windows)
    }

    /// PyTorch finds the nearest position in f32, which decides it where the exact place is whole.
    pub fn nearest_scale(axis: &Geometry) -> f32 {
        axis.size as f32 / axis.windows as f32
    }

    /// For adaptive and linear windows: window `i` starts, or has its centre, at
    /// `(i · slope + intercept) / divisor`.
    pub fn line(self, axis: &Geometry) -> (usize, isize, usize) {
        let common = gcd(axis.size, axis.windows);
        let (size, count) = (axis.size / common, axis.windows / common);
        match self {
            Self::Linear { aligns_corners: true } if axis.windows == 1 => (0, 0, 1),
            Self::Linear { aligns_corners: true } => (axis.size - 1, 0, axis.windows - 1),
            Self::Linear { .. } => (2 * size, size as isize - count as isize, 2 * count),
            _ => (size, 0, count),
        }
    }

    pub fn taps(self, mode: PoolMode, axis: &Geometry, window: usize) -> Taps {
        let even = |first, count, counted: usize| Taps {
            first,
            count,
            weights: [(counted as f64).recip(); 2],
        };
        match self {
            Self::Sliding => {
                let (before, dilation) = (axis.padding[0], axis.spacing.dilation);
                let start = window * axis.spacing.step;
                let until =
                    |end: usize| end.saturating_sub(start).div_ceil(dilation).min(axis.taps);
                let (skipped, end) = (until(before), until(before + axis.size));
                let counted = match mode {
                    PoolMode::Mean { counts_padding: true } => until(2 * before + axis.size),
                    _ => end - skipped,
                };
                even((start + skipped * dilation).saturating_sub(before), end - skipped, counted)
            }
            Self::Adaptive => {
                let span = Self::adaptive(axis, window);
                even(span.start, span.len(), span.len())
            }
            Self::Nearest { by_centre } => {
                let place = window as f32 + if by_centre { 0.5 } else { 0.0 };
                even(((place * Self::nearest_scale(axis)) as usize).min(axis.size - 1), 1, 1)
            }
            Self::Linear { .. } => {
                let (slope, intercept, divisor) = self.line(axis);
                let scaled = (window * slope).saturating_add_signed(intercept);
                let (first, rest) = (scaled / divisor, scaled % divisor);
                // As in PyTorch, a neighbour with a weight of zero still passes on its NaN.
                if first + 1 >= axis.size || axis.size == axis.windows {
                    return even(first.min(axis.size - 1), 1, 1);
                }
                let weights = [divisor - rest, rest].map(|share| share as f64 / divisor as f64);
                Taps { first, count: 2, weights }
            }
        }
    }
}
