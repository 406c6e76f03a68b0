//! Positions as numbers with a digit for each of up to four axes, for loops that cannot afford `axes.wgsl`'s.

use crate::backend::gpu::shader::{Source, params};
use crate::ir::Layout;

params! {
    /// The axes are the last of the four.
    #[derive(Clone, Copy, Default)]
    pub struct Digits {
        sizes: [usize; 4],
        strides: [isize; 4],
    }
}

impl From<&Layout> for Digits {
    fn from(layout: &Layout) -> Self {
        let (mut digits, first) = (Self { sizes: [1; 4], strides: [0; 4] }, 4 - layout.shape.len());
        digits.sizes[first..].copy_from_slice(&layout.shape);
        digits.strides[first..].copy_from_slice(&layout.strides);
        digits
    }
}

impl Source {
    pub fn digits(self) -> Self {
        self.include(include_str!("digits.wgsl"))
    }
}
