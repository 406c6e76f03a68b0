//! Ops over the spatial axes of `[batch, channels, ..]`. The batch axis may be left out.

mod conv;
mod convolution;
mod grid;
mod im2col;
mod patches;
mod pool;
mod pooling;
mod resampling;
mod resize;

pub use conv::ConvOptions;
pub use grid::GridSampleOptions;
pub use patches::{fold, unfold};
pub use pool::PoolOptions;
pub use resize::{InterpolateOptions, Interpolation};

use crate::ops::checks::expect_indexable;
use crate::{DType, Tensor};

impl Tensor {
    /// The first of its last `count` axes, which must follow channels and perhaps a batch.
    #[track_caller]
    pub(crate) fn first_spatial_axis(&self, op: &str, count: usize) -> usize {
        let shape = self.shape();
        check_shape!(
            (count + 1..=count + 2).contains(&shape.len()),
            "{op}: needs channels and {count} spatial axes, with or without a batch, not shape {shape:?}"
        );
        let first = shape.len() - count;
        let is_empty = shape[first..].contains(&0);
        check_shape!(!is_empty, "{op}: a spatial axis of shape {shape:?} is empty");
        first
    }

    /// The positions of `axis` that the host has listed.
    #[track_caller]
    fn selected_by(&self, op: &str, axis: usize, positions: impl Iterator<Item = usize>) -> Self {
        expect_indexable(op, self.shape()[axis]);
        let positions: Vec<_> = positions.map(|position| position as i32).collect();
        self.selected(axis, &Self::from_slice(&positions, [positions.len()], self.device()))
    }

    /// A number for each position of `axis`, shaped to broadcast with these floats.
    fn table_along(&self, axis: usize, numbers: impl Iterator<Item = f64>) -> Self {
        let numbers: Vec<_> = numbers.collect();
        let table = if numbers.iter().all(|&number| number == numbers[0]) {
            Self::constant(numbers[0].into(), self.dtype(), &[], self.device())
        } else if self.dtype() == DType::F64 {
            Self::from_slice(&numbers, [numbers.len()], self.device())
        } else {
            let narrowed: Vec<_> = numbers.iter().map(|&number| number as f32).collect();
            Self::from_slice(&narrowed, [numbers.len()], self.device())
        };
        table.along(axis, self.ndim())
    }
}
