//! Which flush runs which job. Threads share values, so one's flush may need another's jobs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::array::Contents;
use super::pending::Job;

/// What [`Job::claimant`] is until a flush takes the job.
pub(super) const UNCLAIMED: u64 = 0;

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
pub(super) struct Claim<'a> {
    flushes: &'a Flushes,
    number: u64,
}

impl Flushes {
    /// Takes the unclaimed jobs that `jobs` lead to, in the order of their recording, and waits for the
    /// flushes that have the others. Those all claimed earlier, so no two wait for each other.
    pub fn claim(&self, jobs: &mut Vec<Arc<Job>>) -> Claim<'_> {
        let mut numbers = self.numbers.lock();
        numbers.latest += 1;
        let (number, mut awaited) = (numbers.latest, SmallVec::<[u64; 4]>::new());
        numbers.running.push(number);
        let mut is_first_claim = |job: &Job| {
            let claimant = job.claimant.load(Ordering::Relaxed);
            if claimant == UNCLAIMED {
                job.claimant.store(number, Ordering::Relaxed);
            } else if claimant != number && !awaited.contains(&claimant) {
                awaited.push(claimant);
            }
            claimant == UNCLAIMED
        };
        jobs.retain(|job| is_first_claim(job));
        let (mut next, mut found) = (0, Vec::new());
        while let Some(job) = jobs.get(next) {
            for input in &job.inputs {
                if let Contents::Pending(job) = &*input.storage.contents.lock()
                    && is_first_claim(job)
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
        Claim { flushes: self, number }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.flushes.numbers.lock().running.retain(|own| *own != self.number);
        self.flushes.ended.notify_all();
    }
}
