//! Which flush runs which job. Threads share values, so one's flush may need another's jobs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::array::Contents;
use super::pending::Job;

/// What [`Job::owner`] is until a flush takes the job.
pub(super) const NO_OWNER: u64 = 0;

/// The flushes of one device that are under way.
#[derive(Default)]
pub(super) struct Flushes {
    numbers: Mutex<Numbers>,
    ended: Condvar,
}

#[derive(Default)]
struct Numbers {
    latest: u64,
    running: SmallVec<[u64; 4]>,
}

/// While this lives, flushes that need its jobs wait.
pub(super) struct FlushLock<'a> {
    flushes: &'a Flushes,
    number: u64,
}

impl Flushes {
    /// Takes `jobs` and their dependencies, in recording order, except those that another flush owns.
    /// It waits for those flushes. They all locked earlier, so no two wait for each other.
    pub fn lock(&self, jobs: &mut Vec<Arc<Job>>) -> FlushLock<'_> {
        let mut numbers = self.numbers.lock();
        numbers.latest += 1;
        let (number, mut awaited) = (numbers.latest, SmallVec::<[u64; 4]>::new());
        numbers.running.push(number);
        let mut acquires = |job: &Job| {
            let owner = job.owner.load(Ordering::Relaxed);
            if owner == NO_OWNER {
                job.owner.store(number, Ordering::Relaxed);
            } else if owner != number && !awaited.contains(&owner) {
                awaited.push(owner);
            }
            owner == NO_OWNER
        };
        jobs.retain(|job| acquires(job));
        let (mut next, mut found) = (0, Vec::new());
        while let Some(job) = jobs.get(next) {
            for input in &job.inputs {
                if let Contents::Pending(job) = &*input.storage.contents.lock()
                    && acquires(job)
                {
                    found.push(job.clone());
                }
            }
            jobs.append(&mut found);
            next += 1;
        }
        self.ended
            .wait_while(&mut numbers, |now| awaited.iter().any(|own| now.running.contains(own)));
        drop(numbers);
        jobs.sort_unstable_by_key(|job| job.order);
        FlushLock { flushes: self, number }
    }
}

impl Drop for FlushLock<'_> {
    fn drop(&mut self) {
        self.flushes.numbers.lock().running.retain(|own| *own != self.number);
        self.flushes.ended.notify_all();
    }
}
