//! Convolutions of many small groups. The loops run along the channels of all groups at once.

use super::add_up;
use super::windows::{Pixel, Windows};
use crate::Result;
use crate::backend::cpu::loops::vectorized;
use crate::backend::cpu::transpose::copy_dense;
use crate::backend::cpu::{Cpu, TASK, for_each_task};
use crate::ir::{ConvSizes, Layout};

/// Tasks that a weight's gradient is cut into, and the most pixels of one, which bounds its rounding error.
const AMPLE_TASKS: usize = 32;
const MAX_TASK_PIXELS: usize = 1 << 12;

impl Windows<'_> {
    /// Calls `work` with each term of a pixel's window: its number, and its value for each channel of the
    /// other array. `spread` has room for those.
    #[inline(always)]
    fn for_each_term(&self, pixel: Pixel, spread: &mut [f32], mut work: impl FnMut(usize, &[f32])) {
        let (ConvSizes { source_channels, channels, .. }, taps) =
            (self.sizes, self.phase[2].taps.count);
        for line in 0..self.lines() {
            let row = self.row(pixel, line);
            for tap in 0..taps {
                let first = (line * taps + tap) * source_channels;
                let Some(values) = row.and_then(|row| self.tap(row, pixel, tap)) else {
                    if !self.omits_outside {
                        spread.fill(0.0);
                        (first..first + source_channels).for_each(|term| work(term, spread));
                    }
                    continue;
                };
                if source_channels * channels == 1 {
                    work(first, values);
                    continue;
                }
                for channel in 0..source_channels {
                    for (out, group) in
                        spread.chunks_exact_mut(channels).zip(values.chunks_exact(source_channels))
                    {
                        out.fill(group[channel]);
                    }
                    work(first + channel, spread);
                }
            }
        }
    }
}

#[inline(always)]
fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for (sum, (a, b)) in sums.iter_mut().zip(a.iter().zip(b)) {
        *sum += a * b;
    }
}

/// `weight` is `[terms, all channels]`, and `sums` are `[pixels, all channels]`.
pub(super) fn correlate(windows: &Windows, weight: &[f32], sums: &mut [f32]) {
    let all = windows.sizes.groups * windows.sizes.channels;
    let per_task = TASK.div_ceil(all);
    for_each_task(sums.chunks_mut(per_task * all), |task, sums| {
        let (pixels, mut spread) =
            (task * per_task..task * per_task + sums.len() / all, vec![0.0; all]);
        vectorized(
            #[inline(always)]
            || {
                sums.fill(0.0);
                for (pixel, sums) in windows.pixels(pixels).zip(sums.chunks_exact_mut(all)) {
                    windows.for_each_term(
                        pixel,
                        &mut spread,
                        #[inline(always)]
                        |term, values| add_products(sums, values, &weight[term * all..]),
                    );
                }
            },
        );
    });
}

pub(super) fn weight_gradient(
    cpu: &Cpu,
    windows: &Windows,
    grad: &[f32],
    result: &mut [f32],
) -> Result<()> {
    let (all, pixels) = (windows.sizes.groups * windows.sizes.channels, windows.pixel_count());
    let per_task = pixels.div_ceil(AMPLE_TASKS).max(TASK.div_ceil(all)).min(MAX_TASK_PIXELS);
    let mut partials = cpu.scratch(pixels.div_ceil(per_task) * result.len(), 0.0)?;
    for_each_task(partials.chunks_mut(result.len()), |task, sums| {
        let (own, mut spread) =
            (task * per_task..pixels.min((task + 1) * per_task), vec![0.0; all]);
        let grads = grad[own.start * all..].chunks_exact(all);
        vectorized(
            #[inline(always)]
            || {
                for (pixel, grad) in windows.pixels(own).zip(grads) {
                    windows.for_each_term(
                        pixel,
                        &mut spread,
                        #[inline(always)]
                        |term, values| add_products(&mut sums[term * all..], values, grad),
                    );
                }
            },
        );
    });
    let by_term = Layout::dense(&[windows.terms(), all]).permute(&[1, 0]);
    copy_dense(add_up(&mut partials, result.len()), &by_term, result);
    Ok(())
}
