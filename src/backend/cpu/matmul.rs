//! Matmul through the `gemm` crate, which reads any strides in place.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use gemm::Parallelism;

use super::scalar::Real;
use super::{elements, for_each_task, workers};
use crate::backend::Input;
use crate::ir::{Layout, Walk};

/// Multiply-adds that are worth a task. A smaller matrix is not shared among threads.
const TASK_WORK: usize = 1 << 21;
/// `gemm` sums its matrix-vector products in one chain, whose error grows with its length.
const CHUNK: usize = 1 << 12;

/// A matrix within a buffer.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    pub data: &'a [T],
    pub start: usize,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
}

impl<'a, T: Real> Matrix<'a, T> {
    /// The last two axes of `input`, at this distance from its first element.
    pub fn within(input: &'a Input, distance: isize) -> Self {
        let Layout { shape, strides, offset } = input.layout;
        let split = shape.len() - 2;
        Self {
            data: elements(input.buffer()),
            start: offset.wrapping_add_signed(distance),
            shape: [shape[split], shape[split + 1]],
            strides: [strides[split], strides[split + 1]],
        }
    }

    pub fn dense(data: &'a [T], columns: usize) -> Self {
        Self {
            data,
            start: 0,
            shape: [data.len() / columns, columns],
            strides: [columns as isize, 1],
        }
    }

    pub fn t(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { shape: [columns, rows], strides: [across, down], ..self }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { start: self.position(rows.start, 0), shape: [rows.len(), self.shape[1]], ..self }
    }

    pub fn at(&self, row: usize, column: usize) -> T {
        self.data[self.position(row, column)]
    }

    fn position(&self, row: usize, column: usize) -> usize {
        let distance = row as isize * self.strides[0] + column as isize * self.strides[1];
        self.start.wrapping_add_signed(distance)
    }

    fn is_in_bounds(&self) -> bool {
        let [down, across] = self.shape.map(|size| size - 1);
        let corners = [[0, 0], [down, 0], [0, across], [down, across]];
        corners.iter().all(|&[row, column]| self.position(row, column) < self.data.len())
    }

    /// Writes or adds `self · other` to `product`, whose rows lie `pitch` apart. Nothing is empty.
    pub fn multiply(
        self,
        other: Self,
        (product, pitch): (&mut [T], usize),
        adds: bool,
        parallelism: Parallelism,
    ) {
        let ([m, k], n) = (self.shape, other.shape[1]);
        assert!(self.is_in_bounds() && other.is_in_bounds() && other.shape[0] == k);
        assert!(n <= pitch && (m - 1) * pitch + n <= product.len());
        for first in (0..k).step_by(CHUNK) {
            // SAFETY: the assertions keep all three matrices within their slices, and nothing else
            // borrows `product`.
            unsafe {
                gemm::gemm(
                    m,
                    n,
                    CHUNK.min(k - first),
                    product.as_mut_ptr(),
                    1,
                    pitch as isize,
                    adds || first > 0,
                    self.data.as_ptr().add(self.position(0, first)),
                    self.strides[1],
                    self.strides[0],
                    other.data.as_ptr().add(other.position(first, 0)),
                    other.strides[1],
                    other.strides[0],
                    T::one(),
                    T::one(),
                    false,
                    false,
                    false,
                    parallelism,
                );
            }
        }
    }
}

pub(super) fn run<T: Real>(inputs: &[Input], output: &mut [u8]) {
    let (a, b) = (inputs[0].layout, inputs[1].layout);
    let split = a.shape.len() - 2;
    let (m, k, n) = (a.shape[split], a.shape[split + 1], b.shape[split + 1]);
    let batch = Walk::new(&a.shape[..split], [&a.strides[..split], &b.strides[..split]]);

    let multiply = |index: usize, product: &mut [T], parallelism: Parallelism| {
        let [a, b] = [0, 1].map(|side| Matrix::within(&inputs[side], batch.distance(side, index)));
        a.multiply(b, (product, n), false, parallelism);
    };
    let products: &mut [T] = cast_slice_mut(output);
    let per_task = TASK_WORK / (m * n).saturating_mul(k);
    if per_task == 0
        && let Some(workers) = workers()
    {
        let each = products.chunks_mut(m * n).enumerate();
        workers.install(|| {
            each.for_each(|(index, product)| multiply(index, product, Parallelism::Rayon(0)))
        });
    } else {
        let per_task = per_task.max(1);
        for_each_task(products.chunks_mut(per_task * m * n), |task, products| {
            for (index, product) in products.chunks_mut(m * n).enumerate() {
                multiply(task * per_task + index, product, Parallelism::None);
            }
        });
    }
}
