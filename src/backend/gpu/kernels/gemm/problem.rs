//! A batch of products, as all routes see it.

use super::loader::Loader;
use crate::backend::gpu::kernels::common::{Digits, Splits};
use crate::backend::gpu::shader::{Width, params};
use crate::ir::{Layout, Walk};

/// Bounds the error of one chain of sums, and its loop: lavapipe cuts long ones short.
pub const MAX_CHUNK: usize = 1 << 14;
/// A split of k must be at least this long to repay writing and merging its partial product.
pub const MIN_CHUNK: usize = 512;

params! {
    /// Where the rows of C lie in a larger output. They are whole, aligned vec4s.
    #[derive(Clone, Copy, Default)]
    pub struct Placement {
        matrices: Digits,
        rows: Digits,
        offset: usize,
    }
}

pub struct Problem<'a> {
    pub loaders: [&'a dyn Loader; 2],
    /// The rows of A, and the columns of B.
    pub outer: [usize; 2],
    pub k: usize,
    /// The batch axes, with the strides of A and of B.
    pub batch: Walk,
    /// `None` if C is the whole output, in order.
    pub placement: Option<Placement>,
}

impl<'a> Problem<'a> {
    /// Of the layouts, `[batch.., m, k]` and `[batch.., k, n]`, it takes the shapes and the batch strides.
    pub fn new(loaders: [&'a dyn Loader; 2], [a, b]: [&Layout; 2]) -> Self {
        let axes = a.shape.len() - 2;
        let batch = Walk::new(&a.shape[..axes], [&a.strides[..axes], &b.strides[..axes]]);
        let outer = [a.shape[axes], b.shape[axes + 1]];
        Self { loaders, outer, k: a.shape[axes + 1], batch, placement: None }
    }

    pub fn m(&self) -> usize {
        self.outer[0]
    }

    pub fn n(&self) -> usize {
        self.outer[1]
    }

    /// Elements of C, over the whole batch.
    pub fn count(&self) -> usize {
        self.batch.count() * self.m() * self.n()
    }

    pub fn multiply_adds(&self) -> usize {
        self.count().saturating_mul(self.k)
    }

    /// How many tiles of this size cover C.
    pub fn tiles(&self, [rows, columns]: [usize; 2]) -> usize {
        self.batch.count() * self.m().div_ceil(rows) * self.n().div_ceil(columns)
    }

    /// k in about `wanted` parts, or as many more as it needs, each a multiple of `depth` long.
    pub fn splits(&self, wanted: usize, depth: usize) -> Splits {
        Splits::new(self.k, wanted.max(self.k.div_ceil(MAX_CHUNK)), depth)
    }

    /// How the tiled kernels store C.
    pub fn store_width(&self) -> Width {
        Width::dividing(self.n())
    }
}
