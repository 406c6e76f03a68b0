//! The sliding windows of convolutions and pooling. A tap is one position of a window.

use std::ops::Range;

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
