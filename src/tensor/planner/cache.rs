//! One thread's plans for one device. No other thread's work can push them out.

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Plan;
use super::capture::Capture;

const MAX_PLANS: usize = 256;
/// The inputs of all nodes of all plans. With its share of the rest, each takes about 700 bytes.
const MAX_INPUTS: usize = 1 << 17;

pub(in crate::tensor) struct Plans {
    recent: LruCache<Vec<usize>, Plan, FxBuildHasher>,
    inputs: usize,
}

impl Default for Plans {
    fn default() -> Self {
        Self { recent: LruCache::unbounded_with_hasher(FxBuildHasher), inputs: 0 }
    }
}

impl Plans {
    pub(super) fn get_or_make(
        &mut self,
        capture: &Capture,
        make: impl FnOnce() -> Plan,
    ) -> &mut Plan {
        match self.recent.get_mut(&capture.key) {
            Some(plan) if plan.suits(capture) => debug_assert!(plan.graph == capture.graph()),
            Some(plan) => *plan = make(),
            None => {
                let plan = make();
                self.inputs += plan.graph.input_count();
                while (self.inputs > MAX_INPUTS || self.recent.len() >= MAX_PLANS)
                    && let Some((_, oldest)) = self.recent.pop_lru()
                {
                    self.inputs -= oldest.graph.input_count();
                }
                self.recent.put(capture.key.clone(), plan);
            }
        }
        self.recent.iter_mut().next().expect("it was just used").1
    }
}
