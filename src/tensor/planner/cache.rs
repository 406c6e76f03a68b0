//! One thread's plans for one device. No other thread's work can push them out.

use std::hash::BuildHasher;
use std::num::NonZero;
use std::ops::RangeInclusive;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Plan;
use super::capture::Capture;
use super::key::Key;
use crate::tensor::prefetch::WasRead;

const MAX_PLANS: NonZero<usize> = NonZero::new(256).unwrap();
/// For the sizes of all plans' graphs, in units of about 700 bytes. A step whose plans
/// do not all fit would find none of them, so the room grows for each plan that is made a second time.
const ROOM: RangeInclusive<usize> = 1 << 17..=1 << 19;
/// Computing this many elements that nothing reads costs about as much as a new plan.
const MOST_WASTED: usize = 1 << 20;

struct Entry {
    plan: Plan,
    /// Where each of [`Capture::slices`] starts, or `None` if that is a run-time value. Work fuses through
    /// the first kind alone, so a slice changes kind only when it moves, and if its source is cheap to store.
    offsets: Vec<Option<usize>>,
}

pub(in crate::tensor) struct Plans {
    recent: LruCache<Key, Entry, FxBuildHasher>,
    size: usize,
    room: usize,
    /// The hashes of the latest keys that were pushed out for want of room.
    evicted: LruCache<u64, (), FxBuildHasher>,
    /// Any small result of these plans.
    was_read: WasRead,
}

impl Default for Plans {
    fn default() -> Self {
        Self {
            recent: LruCache::unbounded_with_hasher(FxBuildHasher),
            size: 0,
            room: *ROOM.start(),
            evicted: LruCache::with_hasher(MAX_PLANS, FxBuildHasher),
            was_read: WasRead::default(),
        }
    }
}

impl Plans {
    pub(super) fn get_or_make(
        &mut self,
        capture: &mut Capture,
        make: impl FnOnce(&Capture, &WasRead) -> Plan,
    ) -> &mut Plan {
        if let Some(Entry { plan, offsets }) = self.recent.get_mut(&capture.key) {
            let mut has_moved = false;
            for (index, known) in offsets.iter_mut().enumerate() {
                let slice = &capture.slices[index];
                if known.is_some_and(|known| known != slice.offset()) {
                    has_moved = true;
                    let stays_fused = slice.unread() > MOST_WASTED && !plan.stores(slice.value);
                    *known = stays_fused.then_some(slice.offset());
                }
                if known.is_none() {
                    capture.shift(index);
                }
            }
            if has_moved || !plan.suits(capture) {
                *plan = make(capture, &self.was_read);
            }
            debug_assert!(plan.graph == capture.graph());
        } else {
            let plan = make(capture, &self.was_read);
            self.make_room(&capture.key, plan.graph.size());
            let offsets = capture.slices.iter().map(|slice| Some(slice.offset())).collect();
            self.recent.put(capture.key.clone(), Entry { plan, offsets });
        }
        &mut self.recent.iter_mut().next().expect("it was just used").1.plan
    }

    fn make_room(&mut self, key: &Key, size: usize) {
        if self.evicted.pop(&FxBuildHasher.hash_one(key)).is_some() {
            self.room = (self.room + size).min(*ROOM.end());
        }
        self.size += size;
        while (self.size > self.room || self.recent.len() >= MAX_PLANS.get())
            && let Some((key, oldest)) = self.recent.pop_lru()
        {
            if self.size > self.room {
                self.evicted.put(FxBuildHasher.hash_one(key), ());
            }
            self.size -= oldest.plan.graph.size();
        }
    }
}
