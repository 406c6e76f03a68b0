//! Matmul, as tasks that each compute a tile of one product, or several small products.

use bytemuck::cast_slice_mut;

use super::matrix::{Matrix, Window};
use super::scalar::Real;
use super::{Call, for_each_task};
use crate::Result;
use crate::ir::Walk;

/// Multiply-adds that are worth a task.
const TASK_WORK: usize = 1 << 21;
/// Each tile packs its operands again, so tiles shrink only until there are enough for many cores.
const LARGEST_TILE: [usize; 2] = [768, 512];
const SMALLEST_TILE: [usize; 2] = [192, 64];
const AMPLE_TILES: usize = 16;

pub(super) fn run<T: Real>(Call { inputs, outputs, .. }: Call) -> Result<()> {
    let (a, b) = (inputs[0].layout, inputs[1].layout);
    let split = a.shape.len() - 2;
    let (m, k, n) = (a.shape[split], a.shape[split + 1], b.shape[split + 1]);
    let batch = Walk::new(&a.shape[..split], [&a.strides[..split], &b.strides[..split]]);
    let operands =
        |index| [0, 1].map(|side| Matrix::<T>::within(&inputs[side], batch.distance(side, index)));

    let products: &mut [T] = cast_slice_mut(outputs[0]);
    let per_task = TASK_WORK / (m * n).saturating_mul(k);
    if per_task > 0 {
        for_each_task(products.chunks_mut(per_task * m * n), |task, products| {
            for (index, product) in products.chunks_mut(m * n).enumerate() {
                let [a, b] = operands(task * per_task + index);
                a.multiply(b, Window::new(product, [m, n], n), false);
            }
        });
        return Ok(());
    }
    let tile = tile(batch.count(), [m, k, n]);
    let tiles = products.chunks_mut(m * n).enumerate().flat_map(|(index, product)| {
        Window::new(product, [m, n], n).tiles(tile).map(move |tile| (index, tile))
    });
    for_each_task(tiles, |_, (index, ([rows, columns], product))| {
        let [a, b] = operands(index);
        a.rows(rows).multiply(b.columns(columns), product, false);
    });
    Ok(())
}

fn tile(batch: usize, [m, k, n]: [usize; 3]) -> [usize; 2] {
    let mut tile = LARGEST_TILE;
    loop {
        let own = [m.min(tile[0]), n.min(tile[1])];
        let has_enough = batch * m.div_ceil(tile[0]) * n.div_ceil(tile[1]) >= AMPLE_TILES
            || (own[0] * own[1]).saturating_mul(k) < 2 * TASK_WORK;
        let longest =
            (0..2).filter(|&side| own[side] > SMALLEST_TILE[side]).max_by_key(|&side| own[side]);
        match longest.filter(|_| !has_enough) {
            Some(side) => tile[side] /= 2,
            None => return tile,
        }
    }
}
