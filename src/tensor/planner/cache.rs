//! One thread's plans for one device. No other thread's work can push them out.

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Plan;
use super::capture::Capture;
use super::graph::Graph;

const MAX_PLANS: usize = 256;
/// The inputs of all nodes of all plans. With its share of the rest, each takes about 500 bytes.
const MAX_INPUTS: usize = 1 << 17;

pub(in crate::tensor) struct Plans {
    recent: LruCache<Graph, Plan, FxBuildHasher>,
    inputs: usize,
}

impl Default for Plans {
    fn default() -> Self {
        Self { recent: LruCache::unbounded_with_hasher(FxBuildHasher), inputs: 0 }
    }
}

impl Plans {
    pub(super) fn get_or_make(&mut self, capture: &Capture, make: impl FnOnce() -> Plan) -> &Plan {
        let graph = &capture.graph;
        match self.recent.get_mut(graph) {
            Some(plan) if plan.repeats.hold_for(&capture.slots) => {}
            Some(plan) => *plan = make(),
            None => {
                self.inputs += graph.input_count();
                while (self.inputs > MAX_INPUTS || self.recent.len() >= MAX_PLANS)
                    && let Some((oldest, _)) = self.recent.pop_lru()
                {
                    self.inputs -= oldest.input_count();
                }
                self.recent.put(graph.clone(), make());
            }
        }
        self.recent.peek_mru().expect("it was just used").1
    }
}
