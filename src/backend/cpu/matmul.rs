//! Matmul through the `gemm` crate, which reads any strides in place.

use bytemuck::cast_slice_mut;
use gemm::Parallelism;

use super::scalar::Real;
use super::{elements, for_each_task, workers};
use crate::backend::Input;
use crate::ir::Walk;

/// Multiply-adds that are worth a task. A smaller matrix is not shared among threads.
const TASK_WORK: usize = 1 << 21;
/// `gemm` sums its matrix-vector products in one chain, whose error grows with its length.
const CHUNK: usize = 1 << 12;

pub(super) fn run<T: Real>(inputs: &[Input], output: &mut [u8]) {
    let (a, b) = (inputs[0].layout, inputs[1].layout);
    let split = a.shape.len() - 2;
    let (m, k, n) = (a.shape[split], a.shape[split + 1], b.shape[split + 1]);
    let batch = Walk::new(&a.shape[..split], [&a.strides[..split], &b.strides[..split]]);

    let multiply = |index: usize, product: &mut [T], parallelism: Parallelism| {
        for first in (0..k).step_by(CHUNK) {
            let start = |side: usize, k_stride: isize| {
                let distance = batch.distance(side, index) + first as isize * k_stride;
                let position = inputs[side].layout.offset.wrapping_add_signed(distance);
                elements::<T>(inputs[side].buffer()).as_ptr().wrapping_add(position)
            };
            // SAFETY: a layout reaches only elements of its own buffer, and `product` is a
            // dense m × n matrix that nothing else borrows.
            unsafe {
                gemm::gemm(
                    m,
                    n,
                    CHUNK.min(k - first),
                    product.as_mut_ptr(),
                    1,
                    n as isize,
                    first > 0,
                    start(0, a.strides[split + 1]),
                    a.strides[split + 1],
                    a.strides[split],
                    start(1, b.strides[split]),
                    b.strides[split + 1],
                    b.strides[split],
                    T::one(),
                    T::one(),
                    false,
                    false,
                    false,
                    parallelism,
                );
            }
        }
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
