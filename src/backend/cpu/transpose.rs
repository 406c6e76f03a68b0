//! Row-major copies of views that run across memory.

use super::{TASK, for_each_task, zip_strided};
use crate::ir::{Layout, Walk};

/// The copy goes in tiles with this side, so that it uses all of each cache line that it reads.
const TILE: usize = 16;

/// The axis of a merged `view` that lies closest in memory, if that is not the last.
pub(super) fn near_axis(view: &Layout) -> Option<usize> {
    let moving = (0..view.shape.len()).filter(|&axis| view.strides[axis] != 0);
    let near = moving.min_by_key(|&axis| view.strides[axis].abs())?;
    (view.inner_stride().abs() > view.strides[near].abs()).then_some(near)
}

pub(super) fn copy_dense<T: Copy + Send + Sync>(data: &[T], view: &Layout, output: &mut [T]) {
    let view = view.merged();
    // Without such an axis, the whole is one band of one row.
    let (outer, [len, step], inner) = match near_axis(&view) {
        Some(near) => {
            (0..near, [view.shape[near] as isize, view.strides[near]], near + 1..view.shape.len())
        }
        None => (0..0, [1, 0], 0..view.shape.len()),
    };
    let [outer, inner] =
        [outer, inner].map(|axes| Walk::new(&view.shape[axes.clone()], [&view.strides[axes]]));
    let (len, width) = (len as usize, inner.count());
    let piece = if len > 1 { TILE } else { width };
    let copy_band = |matrix: usize, first_row: usize, band: &mut [T]| {
        let corner = outer.distance(0, matrix) + first_row as isize * step;
        for (distance, run) in inner.runs(0, 0..width) {
            for (column, offset) in run.clone().step_by(piece).zip((0..).step_by(piece)) {
                let start = view
                    .offset
                    .wrapping_add_signed(corner + distance + offset * inner.inner_stride(0));
                for (row, out) in (0..).zip(band.chunks_exact_mut(width)) {
                    let out = &mut out[column..run.end.min(column + piece)];
                    zip_strided(
                        out,
                        data,
                        start.wrapping_add_signed(row * step),
                        inner.inner_stride(0),
                        |slot, x| *slot = x,
                    );
                }
            }
        }
    };
    if len * width < TASK {
        let per_task = TASK / (len * width);
        return for_each_task(output.chunks_mut(per_task * len * width), |task, matrices| {
            for (matrix, output) in (task * per_task..).zip(matrices.chunks_mut(len * width)) {
                (0..)
                    .step_by(TILE)
                    .zip(output.chunks_mut(TILE * width))
                    .for_each(|(row, band)| copy_band(matrix, row, band));
            }
        });
    }
    let bands = output.chunks_mut(len * width).enumerate().flat_map(|(matrix, output)| {
        (0..)
            .step_by(TILE)
            .zip(output.chunks_mut(TILE * width))
            .map(move |(row, band)| (matrix, row, band))
    });
    for_each_task(bands, |_, (matrix, row, band)| copy_band(matrix, row, band));
}
