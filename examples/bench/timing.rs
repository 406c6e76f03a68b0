//! How a step is timed. `scripts/torch_bench.py` does the same.

use std::time::Instant;

use tapegrad::prelude::*;

use crate::{Result, Step};

const ROUNDS: usize = 5;
const ROUND_SECONDS: f64 = 0.3;

/// A step that takes this long is a round by itself, and one is enough to warm up.
const SLOW_STEP_SECONDS: f64 = 0.2;
/// Slow steps stop at `FEWEST_ROUNDS` if those have taken `SLOW_ROUNDS_SECONDS`.
const FEWEST_ROUNDS: usize = 3;
const SLOW_ROUNDS_SECONDS: f64 = 3.0;

/// Seconds a step over `count` steps, and the last result, whose read waits for the device.
pub fn timed(step: &mut Step, count: usize) -> Result<(f64, f32)> {
    let start = Instant::now();
    (1..count).try_for_each(|_| step().map(drop))?;
    let result = step()?.to_dtype(DType::F32).item()?;
    Ok((start.elapsed().as_secs_f64() / count as f64, result))
}

pub struct Timing {
    pub seconds: f64,
    pub steps_a_round: usize,
    pub dispatches: u64,
    pub last_result: f32,
}

/// Warms up, and takes the median round.
pub fn median(step: &mut Step, device: &Device) -> Result<Timing> {
    median_in_rounds_of(ROUND_SECONDS, step, device)
}

pub fn median_in_rounds_of(seconds: f64, step: &mut Step, device: &Device) -> Result<Timing> {
    if timed(step, 1)?.0 >= SLOW_STEP_SECONDS
        && let Some(timing) = median_of_slow_steps(step, device)?
    {
        return Ok(timing);
    }
    let fewest = if device.is_gpu() { 3 } else { 1 };
    if device.is_gpu() {
        timed(step, 9)?;
    }
    // The quickest of several, since one stall would make the rounds too short to keep the GPU busy.
    let mut quickest = f64::INFINITY;
    for _ in 0..fewest {
        quickest = quickest.min(timed(step, fewest)?.0);
    }
    let count = fewest.max((seconds / quickest) as usize);

    let dispatches_before = device.stats().dispatches;
    let rounds = (0..ROUNDS).map(|_| timed(step, count)).collect::<Result<_>>()?;
    Ok(Timing::new(rounds, count, device.stats().dispatches - dispatches_before))
}

/// `None` if a step is quick after all, as it is once its shaders have compiled.
fn median_of_slow_steps(step: &mut Step, device: &Device) -> Result<Option<Timing>> {
    let (start, dispatches_before) = (Instant::now(), device.stats().dispatches);
    let mut rounds = Vec::new();
    while rounds.len() < ROUNDS {
        let round = timed(step, 1)?;
        if round.0 < SLOW_STEP_SECONDS {
            return Ok(None);
        }
        rounds.push(round);
        if rounds.len() == FEWEST_ROUNDS && start.elapsed().as_secs_f64() >= SLOW_ROUNDS_SECONDS {
            break;
        }
    }
    Ok(Some(Timing::new(rounds, 1, device.stats().dispatches - dispatches_before)))
}

impl Timing {
    fn new(mut rounds: Vec<(f64, f32)>, steps_a_round: usize, all_dispatches: u64) -> Self {
        let last_result = rounds[rounds.len() - 1].1;
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let dispatches = all_dispatches / (rounds.len() * steps_a_round) as u64;
        Self { seconds: rounds[rounds.len() / 2].0, steps_a_round, dispatches, last_result }
    }
}
