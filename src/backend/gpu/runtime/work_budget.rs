//! Keeping each submission short. Watchdogs end one that runs for 2 to 10 seconds, or less on Apple's
//! GPUs, and a desktop that shares the GPU stalls long before that.
//!
//! Work is counted in the f32 operations of a matmul. The budgets give the slowest cards of each kind
//! under a second, and the fastest about 10 ms, beside which one more submission costs nothing.

use wgpu::DeviceType;

use super::batch::{Dispatch, Grid};
use crate::ir::MAX_WORKGROUPS;

const GIGA: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct WorkBudget {
    /// Of a submission, and so of a dispatch.
    pub work: u64,
    /// Fewer would leave some of the GPU idle, and finish no sooner.
    pub fewest_workgroups: usize,
}

impl WorkBudget {
    pub fn new(kind: DeviceType, has_tensor_cores: bool, multiprocessors: usize) -> Self {
        let work = match kind {
            // No card that has them is slow.
            DeviceType::DiscreteGpu if has_tensor_cores => 1000 * GIGA,
            DeviceType::DiscreteGpu => 250 * GIGA,
            // A browser does not say which kind it has.
            DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => 40 * GIGA,
            DeviceType::Cpu => 2 * GIGA,
        };
        Self { work, fewest_workgroups: 2 * multiprocessors }
    }

    /// Cuts `workgroups` that do `work` into dispatches: the number of each one's first workgroup, and
    /// its grid. Only the last may launch more than were asked for.
    pub fn dispatches(self, workgroups: usize, work: u64) -> impl Iterator<Item = (usize, Grid)> {
        let parts = work.div_ceil(self.work).clamp(1, workgroups as u64) as usize;
        let at_once = workgroups.div_ceil(parts).max(self.fewest_workgroups);
        let mut next = 0;
        std::iter::from_fn(move || {
            let (first, count) = (next, at_once.min(workgroups.saturating_sub(next)));
            (count > 0).then(|| {
                let rows = count.div_ceil(MAX_WORKGROUPS);
                let columns = count.div_ceil(rows);
                next += rows * columns;
                let work = work.div_ceil(workgroups as u64).saturating_mul(count as u64);
                (first, Grid { workgroups: [columns, rows, 1], work })
            })
        })
    }

    /// Cuts `dispatches` into submissions. There is always one, even if it is empty.
    pub fn submissions(self, dispatches: &[Dispatch]) -> impl Iterator<Item = &[Dispatch]> {
        let mut rest = Some(dispatches);
        std::iter::from_fn(move || {
            let (left, mut work) = (rest?, 0u64);
            let fitting = left.iter().take_while(|dispatch| {
                work = work.saturating_add(dispatch.grid.work);
                work <= self.work
            });
            let (first, later) = left.split_at(fitting.count().max(1).min(left.len()));
            rest = Some(later).filter(|later| !later.is_empty());
            Some(first)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_each_workgroup_once_within_the_budget() {
        let budget = WorkBudget { work: 1 << 20, fewest_workgroups: 8 };
        for workgroups in [1, 7, 1000, 65_535, 65_536, 1_000_003] {
            for each in [1, 5, 100, 1 << 17, 1 << 30] {
                let mut covered = 0;
                for (first, grid) in budget.dispatches(workgroups, each * workgroups as u64) {
                    let [columns, rows, _] = grid.workgroups;
                    assert!(first == covered && first < workgroups && columns <= MAX_WORKGROUPS);
                    assert!(grid.work <= budget.work + each || columns <= budget.fewest_workgroups);
                    covered += columns * rows;
                }
                assert!((workgroups..workgroups + 16).contains(&covered), "{workgroups} of {each}");
            }
        }
        assert_eq!(budget.dispatches(1000, budget.work).count(), 1);
    }
}
