//! A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright's
//! *Numerical Optimization*, with cubic interpolation and PyTorch's safeguards.

use crate::Result;

/// The loss must fall by this share of what the initial slope predicts,
const DECREASE: f64 = 1e-4;
/// and the slope must shrink to this share of the first.
const CURVATURE: f64 = 0.9;
const MAX_TRIALS: usize = 25;
/// A trial stays this share of a bracket's width away from its ends, once progress has stalled.
const MARGIN: f64 = 0.1;

/// The loss and its slope at one distance along the line, and what else the caller found there.
#[derive(Clone)]
pub(super) struct Sample<T> {
    pub step: f64,
    pub loss: f64,
    pub slope: f64,
    pub state: T,
}

/// A sample that meets both conditions, or else the lowest that meets the first, which may be `start`.
/// It gives up on a bracket narrower than `resolution`. A loss that is not finite counts as too high,
/// and a finite one is rounded to `epsilon` of itself.
pub(super) async fn strong_wolfe<T: Clone>(
    start: &Sample<T>,
    first_step: f64,
    (resolution, epsilon): (f64, f64),
    mut sample: impl AsyncFnMut(f64) -> Result<Sample<T>>,
) -> Result<Sample<T>> {
    let has_fallen = |trial: &Sample<T>| {
        let due = (DECREASE * trial.step * start.slope + epsilon * start.loss.abs()).min(0.0);
        trial.is_finite() && trial.loss <= start.loss + due
    };
    let is_flat = |trial: &Sample<T>| trial.slope.abs() <= -CURVATURE * start.slope;
    let (mut low, mut step, mut trials) = (start.clone(), first_step, 0..MAX_TRIALS);

    // Longer and longer steps, until an acceptable one lies between `low` and `high`.
    let mut high = loop {
        let Some(_) = trials.next() else { return Ok(low) };
        let trial = sample(step).await?;
        if trial.loss == low.loss && trial.slope < CURVATURE * start.slope {
            // So short a step is lost in the rounding of the parameters or of the loss.
            step *= 10.0;
            continue;
        }
        if !has_fallen(&trial) || low.step > 0.0 && trial.loss >= low.loss {
            break trial;
        } else if is_flat(&trial) {
            return Ok(trial);
        } else if trial.slope >= 0.0 {
            break std::mem::replace(&mut low, trial);
        }
        step = cubic_minimum(&low, &trial, [step + 0.01 * (step - low.step), 10.0 * step]);
        low = trial;
    };

    let mut has_stalled = false;
    for _ in trials {
        let [near, far] = [low.step.min(high.step), low.step.max(high.step)];
        if far - near < resolution {
            break;
        }
        let (step, margin) = (cubic_minimum(&low, &high, [near, far]), MARGIN * (far - near));
        let inside = step.clamp(near + margin, far - margin);
        has_stalled = inside != step && !has_stalled && near < step && step < far;
        let trial = sample(if has_stalled { step } else { inside }).await?;
        if !has_fallen(&trial) || trial.loss >= low.loss {
            high = trial;
        } else if is_flat(&trial) {
            return Ok(trial);
        } else if trial.slope * (high.step - low.step) >= 0.0 {
            high = std::mem::replace(&mut low, trial);
        } else {
            low = trial;
        }
    }
    Ok(low)
}

impl<T> Sample<T> {
    pub fn is_finite(&self) -> bool {
        self.loss.is_finite() && self.slope.is_finite()
    }
}

/// Where the cubic through both samples is lowest within `bounds`, or their middle if it has no minimum.
fn cubic_minimum<T>(a: &Sample<T>, b: &Sample<T>, [least, most]: [f64; 2]) -> f64 {
    let bend = a.slope + b.slope - 3.0 * (a.loss - b.loss) / (a.step - b.step);
    let root = (bend * bend - a.slope * b.slope).sqrt().copysign(b.step - a.step);
    let step =
        b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root);
    if step.is_nan() { least.midpoint(most) } else { step.clamp(least, most) }
}
