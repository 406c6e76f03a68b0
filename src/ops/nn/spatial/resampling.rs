//! Resizing by tables of taps that the host computes. It serves what the pooling kernels do not: cubics, antialiasing,
//! and a scale that is not the ratio of the sizes.

use super::Interpolation;
use crate::ir::GridSample;
use crate::ops::checks::expect_indexable;
use crate::{Device, Tensor};

/// Keys' parameter of the cubic with antialiasing, which is Pillow's.
const ANTIALIASED_SHARPNESS: f64 = -0.5;

/// How one axis is resized.
#[derive(Clone, Copy)]
pub(super) struct Resampling {
    pub mode: Interpolation,
    pub aligns_corners: bool,
    pub antialiases: bool,
    /// Of the output.
    pub size: usize,
    /// The distance in the input between two outputs, unless the corners are aligned.
    pub step: f64,
}

impl Resampling {
    #[track_caller]
    pub fn along(mut self, op: &str, x: &Tensor, axis: usize) -> Tensor {
        let given = x.shape()[axis];
        expect_indexable(op, given);
        if self.aligns_corners {
            self.step =
                if self.size == 1 { 0.0 } else { (given - 1) as f64 / (self.size - 1) as f64 };
        }
        if let Some(offset) = self.mode.nearest_offset() {
            // PyTorch finds it in f32, which decides it where the exact place is whole.
            let nearest = |index: usize| {
                (((index as f32 + offset) * self.step as f32) as usize).min(given - 1)
            };
            return x.selected_by(op, axis, (0..self.size).map(nearest));
        }
        if given == self.size && self.step == 1.0 {
            return x.clone();
        }
        let each = Vec::from_iter((0..self.size).map(|index| self.taps(index, given)));
        let taps = each.iter().map(Vec::len).max().unwrap_or(1);
        let table = (0..taps)
            .flat_map(|tap| each.iter().map(move |own| own.get(tap).copied().unwrap_or((-1, 0.0))));
        let (positions, weights): (Vec<_>, Vec<_>) = table.unzip();
        let shape =
            [&vec![1; axis][..], &[taps, self.size], &vec![1; x.ndim() - axis - 1]].concat();
        let weights = Tensor::from_slice(&weights, &shape, &Device::cpu())
            .to_dtype(x.dtype())
            .to_device(x.device());
        x.blended(axis, &Tensor::from_slice(&positions, &shape, x.device()), &weights)
    }

    /// The positions and weights of one output, among `given` inputs.
    fn taps(self, index: usize, given: usize) -> Vec<(i32, f64)> {
        let is_cubic = self.mode == Interpolation::Bicubic;
        let sharpness =
            if self.antialiases { ANTIALIASED_SHARPNESS } else { GridSample::SHARPNESS };
        let filter = |distance: f64| {
            if is_cubic {
                cubic(distance.abs(), sharpness)
            } else {
                (1.0 - distance.abs()).max(0.0)
            }
        };
        let (reach, centre) = (1 + i32::from(is_cubic), self.step * (index as f64 + 0.5));
        if !self.antialiases {
            let place = if self.aligns_corners { self.step * index as f64 } else { centre - 0.5 };
            let around = (1 - reach..=reach).map(|offset| place.floor() as i32 + offset);
            return around
                .map(|at| (at.clamp(0, given as i32 - 1), filter(f64::from(at) - place)))
                .collect();
        }
        let stretch = self.step.max(1.0);
        let [first, end] =
            [-1.0, 1.0].map(|side| (centre + side * f64::from(reach) * stretch + 0.5) as i32);
        let weight = |at: i32| filter((f64::from(at) + 0.5 - centre) / stretch);
        let span = first.max(0)..end.min(given as i32);
        let total: f64 = span.clone().map(weight).sum();
        span.map(|at| (at, weight(at) / total)).collect()
    }
}

fn cubic(distance: f64, sharpness: f64) -> f64 {
    match distance {
        ..1.0 => ((sharpness + 2.0) * distance - (sharpness + 3.0)) * distance * distance + 1.0,
        ..2.0 => sharpness * (distance - 1.0) * (distance - 2.0).powi(2),
        _ => 0.0,
    }
}
