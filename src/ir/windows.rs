//! The sliding windows of convolutions and pooling. A tap is one position of a window.

use std::ops::Range;

/// The most spatial axes that a kernel takes.
pub(crate) const MAX_AXES: usize = 3;

/// Tap `t` of window `w` lies at `w · step + t · dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spacing {
    pub step: usize,
    pub dilation: usize,
}

impl Spacing {
    /// The positions from a window's first tap to its last.
    pub fn span(self, taps: usize) -> usize {
        if taps == 0 { 0 } else { (taps - 1) * self.dilation + 1 }
    }
}

/// How the windows move along one spatial axis of the input, which has `size` positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    pub size: usize,
    /// Before the first position, and after the last.
    pub padding: [usize; 2],
    /// How many there are, which is the size of the output.
    pub windows: usize,
    pub taps: usize,
    pub spacing: Spacing,
}

impl Geometry {
    /// `axes`, after as many of size one as make [`MAX_AXES`].
    pub fn padded_to_axes(axes: &[Self]) -> [Self; MAX_AXES] {
        let spacing = Spacing { step: 1, dilation: 1 };
        let mut padded = [Self { size: 1, padding: [0; 2], windows: 1, taps: 1, spacing }; _];
        padded[MAX_AXES - axes.len()..].copy_from_slice(axes);
        padded
    }

    /// Whether every position that a kernel computes along it fits an i32.
    pub fn fits_i32(&self) -> bool {
        self.padded_size().max(self.spacing.step).max(self.spacing.dilation) < 1 << 29
    }

    pub fn padded_size(&self) -> usize {
        self.padding[0] + self.size + self.padding[1]
    }

    /// The geometry of some of the windows, and the positions of the input that they cover.
    pub fn restricted(self, windows: Range<usize>) -> (Self, Range<usize>) {
        let (step, span) = (self.spacing.step, self.spacing.span(self.taps));
        let padded = windows.start * step..(windows.end - 1) * step + span;
        let [start, end] =
            [padded.start, padded.end].map(|at| at.saturating_sub(self.padding[0]).min(self.size));
        let before = self.padding[0].saturating_sub(padded.start).min(padded.len());
        let padding = [before, padded.len() - before - (end - start)];
        (Self { size: end - start, padding, windows: windows.len(), ..self }, start..end)
    }
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
