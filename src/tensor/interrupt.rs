//! Giving up a wait, as for Ctrl-C, without losing any work.
//!
//! The CPU computes on the waiting thread, and a driver may hold that thread while it takes a long batch. So long
//! work starts in parts, and those that have not been reached stay pending. A GPU goes on with what it has.

use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::pending::{self, Job};
use super::{Device, Field, Interrupt};
use crate::backend::Prefetch;
use crate::ir::Kernel;
use crate::{Error, Result};

const POLL_PERIOD: Duration = Duration::from_millis(50);
/// What moving a value costs, in multiply-adds.
const ACCESS: u64 = 32;
/// Fusion may never store an elementwise result. So no part ends while one of more bytes is still needed.
const MAX_STORED_BYTES: usize = 256 << 20;

/// Waits for `prefetch`, or else for all started work, if this thread can be interrupted.
pub(super) fn wait(device: &Device, prefetch: Option<&Prefetch>) -> Result<()> {
    let Some(is_interrupted) = Interrupt::current().0 else { return Ok(()) };
    while !device.backend().finishes_within(POLL_PERIOD, prefetch) {
        if is_interrupted() {
            return Err(Error::Interrupted);
        }
    }
    Ok(())
}

/// Runs all but the last part of this thread's pending work, if it can be interrupted.
pub(super) fn run_leading_parts(device: &Device) -> Result<()> {
    let Some(is_interrupted) = Interrupt::current().0 else { return Ok(()) };
    let parts = leading_parts(&pending::recorded(device), device.backend().limits().long_work);
    for part in parts {
        pending::run_part(device, &part);
        wait(device, None)?;
        if is_interrupted() {
            return Err(Error::Interrupted);
        }
    }
    Ok(())
}

/// Runs this thread's pending work and waits for it, if it can be interrupted.
pub(super) fn finish_pending_work(device: &Device) -> Result<()> {
    if Interrupt::current().0.is_some() {
        run_leading_parts(device)?;
        device.flush();
    }
    wait(device, None)
}

/// They hold their jobs weakly, so that a part's inputs are freed once it has run.
fn leading_parts(jobs: &[Arc<Job>], long_work: u64) -> Vec<Vec<Weak<Job>>> {
    if jobs.iter().map(|job| work(job)).fold(0, u64::saturating_add) < long_work {
        return Vec::new();
    }
    let mut last_readers = FxHashMap::default();
    for (place, job) in jobs.iter().enumerate() {
        last_readers.extend(job.inputs.iter().map(|input| (input.address(), place)));
    }
    let (mut parts, mut start, mut so_far, mut earliest_end) = (Vec::new(), 0, 0u64, 0);
    for (place, job) in jobs.iter().enumerate() {
        so_far = so_far.saturating_add(work(job));
        if matches!(job.kernel, Kernel::Map(_)) && job.outputs[0].bytes() > MAX_STORED_BYTES {
            let readers =
                job.targets.iter().filter_map(|own| last_readers.get(&own.as_ptr().addr()));
            earliest_end = readers.copied().fold(earliest_end, usize::max);
        }
        if so_far >= long_work && place >= earliest_end && place + 1 < jobs.len() {
            parts.push(jobs[start..=place].iter().map(Arc::downgrade).collect());
            (start, so_far) = (place + 1, 0);
        }
    }
    parts
}

fn work(job: &Job) -> u64 {
    let written = job.outputs[0].count() as u64;
    let operand = |place: usize| &job.inputs[place].layout;
    let terms = match job.kernel {
        Kernel::Matmul { .. } => operand(0).inner_size(),
        Kernel::Conv { .. } => operand(1).count() / operand(1).shape[0],
        Kernel::Attention(_) => 2 * operand(1).shape[2],
        _ => 0,
    };
    let moved = job.inputs.iter().map(|input| input.count() as u64).fold(written, u64::max);
    written.saturating_mul(terms as u64).saturating_add(moved.saturating_mul(ACCESS))
}
