//! How a loss scale moves from step to step.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::DType;
use crate::ir::{Expr, Func, Program};

/// From 2⁻⁶⁴ to 2⁶⁴, which is far beyond all use, and far from 0 and infinity in f32.
pub(super) const SCALES: RangeInclusive<f64> = 1.0 / (1u128 << 64) as f64..=(1u128 << 64) as f64;
/// A scale under this part of the first has fallen far. It starts afresh if, after a skipped step, the
/// scaled gradients are all under `SMALL_AMAX`, since what made it fall has passed.
const FAR: f64 = 1.0 / 256.0;
const SMALL_AMAX: f64 = 1.0;
/// Under this they have also lost most of their bits in f16, and the step is skipped.
const LEAST_AMAX: f64 = 1.0 / 1024.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct ScaleRule {
    pub init_scale: f64,
    pub growth_factor: f64,
    pub backoff_factor: f64,
    pub growth_interval: u32,
}

impl ScaleRule {
    pub fn steps_through_all_scales(&self) -> i64 {
        self.steps_to_fall(SCALES.start() / SCALES.end())
    }

    fn steps_to_fall(&self, factor: f64) -> i64 {
        (factor.log2() / self.backoff_factor.log2()).ceil() as i64
    }

    /// From the scale, the streak, the greatest magnitude among the scaled gradients and the loss, to the
    /// next scale, the next streak, and an i32 that is 1 if the step is to be skipped. A streak of skipped
    /// steps is negative.
    pub fn traced(&self) -> Arc<Program> {
        let dtypes = [DType::F32, DType::I64, DType::F32, DType::F32];
        Program::trace(dtypes, |[scale, streak, amax, loss]| {
            let (fits, is_far) =
                (is_finite(amax / scale), scale.is(Func::Lt, self.init_scale * FAR));
            // A batch may truly have no gradient, so zeros count only after a fall that could explain them.
            let is_zero = amax.is(Func::Eq, 0.0);
            let skips = is_zero.select(streak.literal(self.steps_to_fall(FAR)), streak.literal(1));
            let has_fallen = is_far * (streak + skips).is(Func::Lt, 1);
            let [restarts, vanishes] =
                [SMALL_AMAX, LEAST_AMAX].map(|most| has_fallen * amax.is(Func::Lt, most));
            let is_taken = vanishes.select(fits.literal(0), fits);

            let [zero, one] = [0, 1].map(|count| streak.literal(count));
            let longer = streak.with(Func::Maximum, zero) + one;
            let goes_on = longer.is(Func::Lt, i64::from(self.growth_interval));
            let streak = is_taken
                .select(goes_on.select(longer, zero), streak.with(Func::Minimum, zero) - one);

            let grown = goes_on.select(scale, scale * scale.literal(self.growth_factor));
            // No scale fixes a NaN loss, so those never take it under 1.
            let floor = loss
                .with(Func::Eq, loss)
                .select(scale.literal(0), scale.with(Func::Minimum, scale.literal(1)));
            let shrunk = (scale * scale.literal(self.backoff_factor)).with(Func::Maximum, floor);
            let scale = restarts
                .select(scale.literal(self.init_scale), fits.select(grown, shrunk))
                .with(Func::Maximum, scale.literal(*SCALES.start()))
                .with(Func::Minimum, scale.literal(*SCALES.end()));
            let is_taken = is_taken.cast(DType::I32);
            [scale, streak, is_taken.literal(1) - is_taken]
        })
    }
}

fn is_finite(x: Expr) -> Expr {
    x.apply(Func::Abs).is(Func::Lt, f64::INFINITY)
}
