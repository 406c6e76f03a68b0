//! The right operand of every step's matmul.

use crate::backend::cpu::for_each_task;
use crate::backend::cpu::matrix::{Matrix, Window};

/// A task's part of the product. A few rows take as long to read the weight as to multiply by it, so each
/// panel of this many columns is best in one stretch of memory.
const TILE: [usize; 2] = [192, 64];
/// Fewer multiply-adds than this do not repay waking other threads at each step.
const MIN_SHARED_WORK: usize = 1 << 19;

pub(super) struct Weight<'a> {
    panels: Vec<Matrix<'a, f32>>,
    columns: usize,
}

impl<'a> Weight<'a> {
    /// For products of this many `rows`. It copies the panels if it is given `room`.
    pub fn new(given: Matrix<'a, f32>, rows: usize, room: Option<&'a mut [f32]>) -> Self {
        let [terms, columns] = given.shape;
        let width = if rows * terms * columns < MIN_SHARED_WORK { columns } else { TILE[1] };
        let panel = |first: usize| given.columns(first..columns.min(first + width));
        let mut panels = Vec::from_iter((0..columns).step_by(width).map(panel));
        if let Some(room) = room.map(|room| &mut room[..terms * columns]) {
            for_each_task(room.chunks_mut(terms * width), |index, copy| {
                panels[index].copy_into(copy)
            });
            for (panel, copy) in panels.iter_mut().zip(room.chunks(terms * width)) {
                *panel = Matrix::dense(copy, panel.shape[1]);
            }
        }
        Self { panels, columns }
    }

    /// Writes `rows` times the weight to `product`.
    pub fn multiply(&self, rows: Matrix<f32>, product: &mut [f32]) {
        let (shape, width) = ([rows.shape[0], self.columns], self.panels[0].shape[1]);
        let tiles = Window::new(product, shape, self.columns).tiles([TILE[0], width]);
        for_each_task(tiles, |_, ([own, columns], product)| {
            rows.rows(own).multiply(self.panels[columns.start / width], product, false);
        });
    }
}
