//! Convolutions as products with panels of windows.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::add_up;
use super::windows::Windows;
use crate::Result;
use crate::backend::cpu::matrix::{Matrix, Window};
use crate::backend::cpu::transpose::copy_dense;
use crate::backend::cpu::{Cpu, try_for_each_task};
use crate::ir::{AxisPhase, ConvSizes, Layout};

/// A panel has about this many values, so that it stays in the cache,
const PANEL_VALUES: usize = 1 << 17;
/// but at least as many rows as repay a pass over the weight, and at most as many as leave enough tasks.
const PANEL_ROWS: [usize; 2] = [96, 768];
/// A thread keeps a panel up to this size for its next task.
const MAX_KEPT_VALUES: usize = 1 << 20;
/// Tasks that a weight's gradient is cut into, if it has the pixels.
const AMPLE_TASKS: usize = 12;
/// Shorter lines of taps are multiplied all at once.
const MIN_COLUMNS: usize = 64;

thread_local! {
    static PANEL: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// The pixels of a panel with rows of this length, which cut `pixels` evenly.
fn panel_rows(pixels: usize, len: usize) -> usize {
    let rows =
        (PANEL_VALUES / len).clamp(PANEL_ROWS[0], PANEL_ROWS[1]).min(MAX_KEPT_VALUES.div_ceil(len));
    pixels.div_ceil(pixels.div_ceil(rows).next_multiple_of(2))
}

impl Windows<'_> {
    /// Calls `work` with the matrix that [`Self::gather`] describes.
    fn with_panel(
        &self,
        cpu: &Cpu,
        (pixels, group, lines): (Range<usize>, usize, Range<usize>),
        work: impl FnOnce(Matrix<f32>),
    ) -> Result<()> {
        let len = lines.len() * self.line_len();
        if self.phase.iter().all(AxisPhase::is_pointwise) {
            work(
                Matrix::dense(self.source, self.pitch())
                    .rows(pixels)
                    .columns(group * len..(group + 1) * len),
            );
            return Ok(());
        }
        let (mut panel, count) = (PANEL.take(), pixels.len() * len);
        if panel.len() < count {
            panel = cpu.scratch(count, 0.0)?;
        }
        self.gather(pixels, group, lines, &mut panel);
        work(Matrix::dense(&panel[..count], len));
        if panel.len() <= 2 * MAX_KEPT_VALUES {
            PANEL.set(panel);
        }
        Ok(())
    }
}

/// `weight` is `[terms, groups, channels]`, and `sums` are `[pixels, groups, channels]`.
pub(super) fn correlate(
    cpu: &Cpu,
    windows: &Windows,
    weight: &[f32],
    sums: &mut [f32],
) -> Result<()> {
    let (ConvSizes { groups, channels, .. }, pixels) = (windows.sizes, windows.pixel_count());
    let (weight, all) = (Matrix::dense(weight, groups * channels), groups * channels);
    let tiles = Window::new(sums, [pixels, all], all)
        .tiles([panel_rows(pixels, windows.terms()), channels]);
    try_for_each_task(tiles, |_, ([rows, columns], product)| {
        let part = (rows, columns.start / channels, 0..windows.lines());
        windows
            .with_panel(cpu, part, |panel| panel.multiply(weight.columns(columns), product, false))
    })
}

/// A task sums some lines of taps of one group, over its share of the pixels.
pub(super) fn weight_gradient(
    cpu: &Cpu,
    windows: &Windows,
    grad: &[f32],
    result: &mut [f32],
) -> Result<()> {
    let (ConvSizes { groups, channels, .. }, pixels) = (windows.sizes, windows.pixel_count());
    let together = if windows.line_len() < MIN_COLUMNS { windows.lines() } else { 1 };
    let (parts, len) = (windows.lines() / together, together * windows.line_len());
    let splits = AMPLE_TASKS.div_ceil(groups * parts).min(pixels.div_ceil(PANEL_ROWS[1]));
    let (share, grad) = (pixels.div_ceil(splits), Matrix::dense(grad, groups * channels));
    let mut partials = cpu.allocate(4 * pixels.div_ceil(share) * result.len())?;
    let partials = &mut cast_slice_mut(&mut partials)[..pixels.div_ceil(share) * result.len()];
    try_for_each_task(partials.chunks_mut(channels * len), |task, sums| {
        let (first, group, line) =
            (task / parts / groups * share, task / parts % groups, task % parts);
        let (grad, end) =
            (grad.columns(group * channels..(group + 1) * channels), pixels.min(first + share));
        let rows = panel_rows(end - first, len);
        (first..end).step_by(rows).try_for_each(|start| {
            let (own, product) =
                (start..end.min(start + rows), Window::new(sums, [channels, len], len));
            let part = (own.clone(), group, line..line + together);
            windows.with_panel(cpu, part, |panel| {
                grad.rows(own).t().multiply(panel, product, start > first)
            })
        })
    })?;
    let by_part = Layout::dense(&[groups, parts, channels, len]).permute(&[0, 2, 1, 3]);
    copy_dense(add_up(partials, result.len()), &by_part, result);
    Ok(())
}
