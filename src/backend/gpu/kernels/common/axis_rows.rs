//! Addressing for kernels that work on the rows along one axis: scans, sorts, scatters and col2im.

use crate::backend::gpu::shader::{Axes, Source, params};
use crate::ir::{self, Layout};

params! {
    pub struct AxisRows {
        count: usize,
        /// The stride along the axis in a dense array.
        inner: usize,
        /// Of the first view.
        offset: usize,
        /// Of the first view, along the axis.
        stride: isize,
        /// Of the axes that lead to the start of a row.
        rank: usize,
    }
}

impl Source {
    pub fn with_axis_rows(self, kernel: &str) -> Self {
        self.axes().include(include_str!("axis_rows.wgsl")).include(kernel)
    }

    pub fn axes(self) -> Self {
        self.include(include_str!("axes.wgsl"))
    }
}

impl AxisRows {
    /// The rows of `views` along `axis`, and the other axes.
    pub fn new(axis: usize, views: &[&Layout]) -> (Self, Axes) {
        let ir::AxisRows { starts, inner } = ir::AxisRows::new(axis, views);
        let (offset, stride) = (views[0].offset, views[0].strides[axis]);
        let rows = Self { count: starts.count(), inner, offset, stride, rank: starts.rank() };
        (rows, (&starts).into())
    }
}
