//! Sharing a kernel's work among threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use smallvec::SmallVec;

use crate::Result;

/// How long a thread waits for the others before it sleeps. Waking can take as long as a small kernel.
const PATIENCE: Duration = Duration::from_micros(200);

/// 0 leaves the number to rayon.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Sets the number of threads, unless work has been spread already.
pub(crate) fn limit_threads(count: usize) {
    THREADS.store(count, Ordering::Relaxed);
}

/// The threads to spread work over, if any.
///
/// They are not rayon's global pool, whose workers might all be waiting for the pass that this
/// thread holds. And a rayon worker computes alone: while it waited for ours it would run its own
/// pool's other jobs, one of which could ask for that pass.
fn workers() -> Option<&'static ThreadPool> {
    static WORKERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let builder = ThreadPoolBuilder::new().num_threads(THREADS.load(Ordering::Relaxed));
        let pool = builder.thread_name(|index| format!("tapegrad-{index}")).build();
        pool.ok().filter(|pool| pool.current_num_threads() > 1)
    });
    WORKERS.as_ref().filter(|_| rayon::current_thread_index().is_none())
}

/// Runs `work` on each numbered task. Tasks never depend on the number of threads, so nor do results.
pub(super) fn for_each_task<T: Send>(
    tasks: impl Iterator<Item = T>,
    work: impl Fn(usize, T) + Sync,
) {
    let tasks = Vec::from_iter(tasks.map(|task| Mutex::new(Some(task))));
    run_on_pool(tasks.len(), &|index| {
        let task = tasks[index].lock().take();
        work(index, task.expect("each index is drawn once"));
    });
}

/// [`for_each_task`], which starts no task once one has failed.
pub(super) fn try_for_each_task<T: Send>(
    tasks: impl Iterator<Item = T>,
    work: impl Fn(usize, T) -> Result<()> + Sync,
) -> Result<()> {
    let failure = OnceLock::new();
    for_each_task(tasks, |index, task| {
        if failure.get().is_none()
            && let Err(error) = work(index, task)
        {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// The calling thread takes part, so the work starts while the others wake.
fn run_on_pool(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let Some(workers) = workers().filter(|_| count > 1) else { return (0..count).for_each(work) };
    let (next, others_are_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let drain = || {
        let drawn = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        drawn.take_while(|&index| index < count).for_each(work);
    };
    workers.in_place_scope(|scope| {
        scope.spawn(|_| {
            (1..workers.current_num_threads().min(count)).into_par_iter().for_each(|_| drain());
            others_are_done.store(true, Ordering::Relaxed);
        });
        drain();
        let start = Instant::now();
        while !others_are_done.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    });
}

/// Cuts outputs of `units` equal parts into tasks of `per_task` parts: each task's share of each.
pub(super) fn split_outputs<'a>(
    outputs: &'a mut [&mut [u8]],
    units: usize,
    per_task: usize,
) -> impl Iterator<Item = SmallVec<[&'a mut [u8]; 3]>> {
    let cut = |output: &'a mut &mut [u8]| {
        let unit = output.len() / units;
        output.chunks_mut(unit * per_task)
    };
    let mut pieces: SmallVec<[_; 3]> = outputs.iter_mut().map(cut).collect();
    std::iter::from_fn(move || pieces.iter_mut().map(Iterator::next).collect())
}
