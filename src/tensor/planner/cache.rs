//! One thread's plans for one device. No other thread's work can push them out.

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::Plan;
use super::capture::Capture;
use super::graph::Graph;

const MAX_PLANS: usize = 256;
/// Over all plans. A node takes about a kilobyte.
const MAX_NODES: usize = 1 << 15;

pub(in crate::tensor) struct Plans {
    recent: LruCache<Graph, Plan, FxBuildHasher>,
    nodes: usize,
}

impl Default for Plans {
    fn default() -> Self {
        Self { recent: LruCache::unbounded_with_hasher(FxBuildHasher), nodes: 0 }
    }
}

impl Plans {
    pub(super) fn get_or_make(&mut self, capture: &Capture, make: impl FnOnce() -> Plan) -> &Plan {
        let graph = &capture.graph;
        match self.recent.get_mut(graph) {
            Some(plan) if plan.repeats.hold_for(&capture.slots) => {}
            Some(plan) => *plan = make(),
            None => {
                self.nodes += graph.nodes.len();
                while (self.nodes > MAX_NODES || self.recent.len() >= MAX_PLANS)
                    && let Some((oldest, _)) = self.recent.pop_lru()
                {
                    self.nodes -= oldest.nodes.len();
                }
                self.recent.put(graph.clone(), make());
            }
        }
        self.recent.peek_mru().expect("it was just used").1
    }
}
