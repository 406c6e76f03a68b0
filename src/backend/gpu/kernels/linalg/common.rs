//! What the linear-algebra kernels share.

use crate::backend::gpu::shader::{Axes, Source, THREADS, params};
use crate::ir::{Layout, Walk};

/// The widest panel, and the largest triangle of which a thread keeps a whole right-hand side.
pub const MAX_WIDTH: usize = 64;
/// No GPU runs fewer threads together.
const FEWEST_THREADS: usize = 32;

params! {
    /// Where an input's first matrix lies.
    pub struct MatrixView {
        offset: usize,
        row_stride: isize,
        column_stride: isize,
    }

    pub struct Params {
        /// Of the last input's matrices.
        rows: usize,
        columns: usize,
        matrices: usize,
        /// The workgroups of each matrix.
        parts: usize,
        batch_rank: usize,
        a: MatrixView,
        b: MatrixView,
        axes: Axes,
    }
}

impl Params {
    /// A kernel with one input gives it twice.
    pub fn new([a, b]: [&Layout; 2], parts: usize) -> Self {
        let (axes, [rows, columns]) = (a.shape.len() - 2, matrix_shape(b));
        let batch = Walk::new(&a.shape[..axes], [&a.strides[..axes], &b.strides[..axes]]);
        let [a, b] = [a, b].map(|Layout { strides, offset, .. }| MatrixView {
            offset: *offset,
            row_stride: strides[axes],
            column_stride: strides[axes + 1],
        });
        let (matrices, batch_rank) = (batch.count(), batch.rank());
        Self { rows, columns, matrices, parts, batch_rank, a, b, axes: (&batch).into() }
    }

    pub fn workgroups(&self) -> usize {
        self.matrices * self.parts
    }
}

pub fn matrix_shape(layout: &Layout) -> [usize; 2] {
    *layout.shape.last_chunk().expect("it is a matrix")
}

/// The size of a workgroup that has work for this many threads.
pub fn threads_for(work: usize) -> usize {
    work.next_power_of_two().clamp(FEWEST_THREADS, THREADS)
}

/// The registers for a row of this length. A few sizes serve all.
pub fn register_width(len: usize) -> usize {
    len.next_power_of_two().max(4)
}

/// The start of every shader here.
pub fn source(threads: usize) -> Source {
    Source::new().axes().constant("GROUP", threads).include(include_str!("common.wgsl"))
}
