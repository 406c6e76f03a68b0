//! A pool of whole buffers, kept in bins by size.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Stats;
use crate::{Error, Result};

const SMALLEST: u64 = 256;
/// Sizes round up by less than one part in this many, so that similar tensors share a bin.
const STEPS_PER_DOUBLING: u64 = 8;
/// The pool holds at most twice the most that was ever in use, plus this.
const SLACK: u64 = 64 << 20;

pub(super) struct Pool<T> {
    bins: Arc<Mutex<Bins<T>>>,
    /// The size of the largest buffer: a multiple of 32.
    pub limit: u64,
}

struct Bins<T> {
    /// By capacity, and then by id. The lowest id leaves first, so that a repeated step gets the same
    /// buffers and finds its bind groups cached.
    idle: FxHashMap<u64, BTreeMap<u64, Idle<T>>>,
    /// Idle buffers that unsubmitted work still uses, by the [`Pool::mark`] that they were returned after.
    withheld: Vec<(u64, Vec<Idle<T>>)>,
    /// The most that buffers in use and idle ones may take together.
    budget: Option<u64>,
    high_water: u64,
    returns: u64,
    evictions: u64,
    stats: Stats,
}

struct Idle<T> {
    memory: T,
    id: u64,
    capacity: u64,
    returned_at: u64,
}

/// It returns to its pool when dropped. Its contents start as whatever the last user left.
pub(super) struct PooledBuffer<T> {
    memory: Option<T>,
    pub id: u64,
    pub capacity: u64,
    pool: Arc<Mutex<Bins<T>>>,
}

impl<T> Pool<T> {
    pub fn new(limit: u64) -> Self {
        let (idle, withheld, stats) = Default::default();
        let bins =
            Bins { idle, withheld, budget: None, high_water: 0, returns: 0, evictions: 0, stats };
        Self { bins: Arc::new(Mutex::new(bins)), limit: limit & !31 }
    }

    pub fn set_budget(&self, bytes: Option<u64>) {
        self.bins.lock().budget = bytes;
    }

    /// At least `bytes`, and a multiple of 32. `create` is called when no idle buffer fits.
    ///
    /// Out of memory, the caller should try [`Self::clear_and_allocate`].
    pub fn allocate(
        &self,
        bytes: usize,
        create: impl FnOnce(u64) -> Option<T>,
    ) -> Result<PooledBuffer<T>> {
        self.allocate_in(&mut self.bins.lock(), bytes, create)
    }

    /// Frees every idle buffer first, and lets no other thread return one in between.
    pub fn clear_and_allocate(
        &self,
        bytes: usize,
        create: impl FnOnce(u64) -> Option<T>,
    ) -> Result<PooledBuffer<T>> {
        let mut bins = self.bins.lock();
        bins.clear();
        self.allocate_in(&mut bins, bytes, create)
    }

    fn allocate_in(
        &self,
        bins: &mut Bins<T>,
        bytes: usize,
        create: impl FnOnce(u64) -> Option<T>,
    ) -> Result<PooledBuffer<T>> {
        let bytes = bytes as u64;
        if bytes > self.limit {
            return Err(Error::TooLarge { bytes, limit: self.limit });
        }
        let step = bytes.next_power_of_two() / (2 * STEPS_PER_DOUBLING);
        let capacity = bytes.max(1).next_multiple_of(step.max(SMALLEST)).min(self.limit);

        let Stats { live_bytes: in_use, idle_bytes, .. } = bins.stats;
        let refused = |budget| Error::OutOfMemory { requested: bytes, in_use, budget };
        let is_cached = || bins.idle.get(&capacity).is_some_and(|bin| !bin.is_empty());
        if let Some(budget) = bins.budget
            && in_use + idle_bytes + if is_cached() { 0 } else { capacity } > budget
        {
            return Err(refused(Some(budget)));
        }
        let fitting = bins.idle.get_mut(&capacity).and_then(BTreeMap::pop_first);
        let (id, memory) = if let Some((id, Idle { memory, .. })) = fitting {
            bins.stats.idle_bytes -= capacity;
            (id, memory)
        } else {
            bins.trim();
            let memory = create(capacity).ok_or_else(|| refused(None))?;
            bins.stats.buffers_created += 1;
            (bins.stats.buffers_created, memory)
        };
        bins.stats.live_bytes += capacity;
        bins.stats.peak_bytes = bins.stats.peak_bytes.max(bins.stats.live_bytes);
        bins.high_water = bins.high_water.max(bins.stats.live_bytes);
        Ok(PooledBuffer { memory: Some(memory), id, capacity, pool: self.bins.clone() })
    }

    /// Frees every idle buffer.
    pub fn clear(&self) {
        self.bins.lock().clear();
    }

    /// A moment in the order of returns, which no other call gets.
    pub fn mark(&self) -> u64 {
        let mut bins = self.bins.lock();
        bins.returns += 1;
        bins.returns
    }

    /// Lends none of the buffers that have been returned since `mark`, until [`Self::release`].
    pub fn withhold(&self, mark: u64) {
        let mut bins = self.bins.lock();
        let recent = bins.remove(|idle| idle.returned_at > mark);
        bins.withheld.push((mark, recent));
    }

    pub fn release(&self, mark: u64) {
        let mut bins = self.bins.lock();
        let own = Vec::from_iter(bins.withheld.extract_if(.., |(since, _)| *since == mark));
        own.into_iter().flat_map(|(_, buffers)| buffers).for_each(|idle| bins.put_back(idle));
    }

    /// Changes whenever buffers are freed, which tells caches to let go of them.
    pub fn evictions(&self) -> u64 {
        self.bins.lock().evictions
    }

    pub fn stats(&self) -> Stats {
        self.bins.lock().stats.clone()
    }

    pub fn reset_peak(&self) {
        let stats = &mut self.bins.lock().stats;
        stats.peak_bytes = stats.live_bytes;
    }
}

impl<T> Bins<T> {
    fn clear(&mut self) {
        self.idle.clear();
        self.withheld.clear();
        self.stats.idle_bytes = 0;
        self.evictions += 1;
    }

    fn put_back(&mut self, idle: Idle<T>) {
        self.idle.entry(idle.capacity).or_default().insert(idle.id, idle);
    }

    fn remove(&mut self, is_picked: impl Fn(&Idle<T>) -> bool) -> Vec<Idle<T>> {
        let bins = self.idle.values_mut();
        let picked = bins.flat_map(|bin| bin.extract_if(.., |_, idle| is_picked(idle)));
        picked.map(|(_, idle)| idle).collect()
    }

    /// Over the cap, frees the buffers that have been idle longest. Finding them takes a look at all, so
    /// it frees enough for the next look to be far off.
    fn trim(&mut self) {
        let cap = 2 * self.high_water + SLACK;
        if self.stats.live_bytes + self.stats.idle_bytes <= cap {
            return;
        }
        let mut all = self.remove(|_| true);
        all.sort_unstable_by_key(|idle| idle.returned_at);
        for idle in all {
            if self.stats.live_bytes + self.stats.idle_bytes > cap - cap / 8 {
                self.stats.idle_bytes -= idle.capacity;
            } else {
                self.put_back(idle);
            }
        }
        self.evictions += 1;
    }
}

impl<T> std::ops::Deref for PooledBuffer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.memory.as_ref().expect("taken only on drop")
    }
}

impl<T> std::ops::DerefMut for PooledBuffer<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.memory.as_mut().expect("taken only on drop")
    }
}

impl<T> Drop for PooledBuffer<T> {
    fn drop(&mut self) {
        let Some(memory) = self.memory.take() else { return };
        let mut bins = self.pool.lock();
        bins.stats.live_bytes -= self.capacity;
        bins.stats.idle_bytes += self.capacity;
        bins.returns += 1;
        let returned_at = bins.returns;
        bins.put_back(Idle { memory, id: self.id, capacity: self.capacity, returned_at });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_sizes_stay_under_the_cap() {
        let pool = Pool::new(1 << 40);
        for mebibytes in 1..=2000 {
            let buffer = pool.allocate(mebibytes << 20, Some).unwrap();
            let least = mebibytes as u64;
            assert!((least << 20..(least * 9 / 8 + 1) << 20).contains(&*buffer));
        }
        let bins = pool.bins.lock();
        assert!(bins.stats.idle_bytes <= 3 * bins.stats.peak_bytes + SLACK);
    }

    /// At a cost that grew with the bin, either half of this would take hours.
    #[test]
    fn millions_of_buffers_are_returned_and_freed() {
        let pool = Pool::new(1 << 40);
        for bytes in [256, 512, 768, 1024] {
            let count = (512 << 20) / bytes;
            drop(Vec::from_iter((0..count).map(|_| pool.allocate(bytes, Some).unwrap())));
        }
        let stats = pool.stats();
        assert!(stats.idle_bytes <= 2 * stats.peak_bytes + SLACK + 1024);
        let [first, second] = [(); 2].map(|()| pool.allocate(1024, |_| None).unwrap());
        assert_eq!(first.id + 1, second.id);
    }

    #[test]
    fn a_withheld_buffer_is_lent_only_after_its_release() {
        let pool = Pool::new(1 << 20);
        let [early, late] = [(); 2].map(|()| pool.allocate(256, Some).unwrap());
        drop(early);
        let mark = pool.mark();
        drop(late);
        pool.withhold(mark);
        let early = pool.allocate(256, |_| None).unwrap();
        assert!(early.id == 1 && pool.allocate(256, |_| None).is_err());
        pool.release(mark);
        assert_eq!(pool.allocate(256, |_| None).unwrap().id, 2);
    }

    #[test]
    fn a_refused_allocation_names_both_sizes_and_leaves_the_pool_working() {
        let pool = Pool::new(1 << 20);
        let held = pool.allocate(1024, Some).unwrap();
        let refused = pool.allocate(4000, |_| None).err().unwrap();
        assert_eq!(refused.to_string(), "out of memory: asked for 4000 bytes with 1024 in use");
        drop(held);
        assert!(pool.allocate(1000, |_| None).is_ok());
    }
}
