//! The geometry of a convolution along one axis.

use std::ops::Range;

use crate::ir::Spacing;

/// How the windows move along one spatial axis of the input, which has `size` positions.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub size: usize,
    pub padding: [usize; 2],
    pub windows: usize,
    pub taps: usize,
    pub spacing: Spacing,
}

impl Sweep {
    pub fn padded_size(&self) -> usize {
        self.padding[0] + self.size + self.padding[1]
    }

    /// The sweep of some of the windows, and the positions of the input that they cover.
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
