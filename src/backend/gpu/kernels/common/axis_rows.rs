//! Kernels that work on the rows along one axis: scans, sorts, scatters and folds.

use crate::backend::gpu::shader::{Params, Source};
use crate::ir::{Layout, Lines, Walk};

impl Source {
    pub fn on_lines(self, kernel: &str) -> Self {
        self.axes().include(include_str!("axis_rows.wgsl")).include(kernel)
    }

    pub fn axes(self) -> Self {
        self.include(include_str!("axes.wgsl"))
    }
}

impl Params {
    /// The `lines` and the `axes` of `lines.wgsl`.
    pub fn lines(self, axis: usize, views: &[&Layout]) -> Self {
        let lines = Lines::new(axis, views);
        self.align()
            .sizes([lines.count(), lines.inner, views[0].offset])
            .strides([views[0].strides[axis]])
            .sizes([lines.starts.rank()])
            .axes(&lines.starts)
    }

    /// The `axes` of `axes.wgsl`.
    pub fn axes(self, walk: &Walk) -> Self {
        walk.sizes.iter().enumerate().fold(self.align(), |params, (axis, &size)| {
            params.sizes([size]).strides(walk.strides.iter().map(|strides| strides[axis])).align()
        })
    }
}
