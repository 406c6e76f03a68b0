//! The threads that the library starts.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::fork::Origin;

/// How long a thread waits for the others before it sleeps. Waking can take as long as a small kernel.
const PATIENCE: Duration = Duration::from_micros(200);
/// Shader compilers recurse.
const LARGE_STACK_BYTES: usize = 16 << 20;

/// 0 leaves the number to rayon.
static WORKER_COUNT: AtomicUsize = AtomicUsize::new(0);

/// `None` if no thread can be started.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).ok()
}

/// Sets the number of threads of [`parallel_for`], unless work has been spread already.
pub fn limit_workers(count: usize) {
    WORKER_COUNT.store(count, Ordering::Relaxed);
}

/// The threads to spread work over, if any. A forked child has none.
///
/// They are not rayon's global pool, whose workers might all be waiting for the pass that this
/// thread holds. And a rayon worker computes alone: while it waited for ours it would run its own
/// pool's other jobs, one of which could ask for that pass.
fn workers() -> Option<&'static ThreadPool> {
    static STARTED: Origin = Origin::new();
    static WORKERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        STARTED.set();
        let builder = ThreadPoolBuilder::new().num_threads(WORKER_COUNT.load(Ordering::Relaxed));
        let pool = builder.thread_name(|index| format!("tapegrad-{index}")).build();
        pool.ok().filter(|pool| pool.current_num_threads() > 1)
    });
    WORKERS.as_ref().filter(|_| rayon::current_thread_index().is_none() && !STARTED.is_a_parent())
}

/// Runs `work` on each of `0..count`. The calling thread takes part, so it starts while the others wake.
pub fn parallel_for(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let Some(workers) = workers().filter(|_| count > 1) else { return (0..count).for_each(work) };
    let (drain, others_are_done) = (draw_from(count, work), AtomicBool::new(false));
    workers.in_place_scope(|scope| {
        scope.spawn(|_| {
            (1..workers.current_num_threads().min(count)).into_par_iter().for_each(|_| drain());
            others_are_done.store(true, Ordering::Relaxed);
        });
        drain();
        let start = Instant::now();
        while !others_are_done.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
            thread::yield_now();
        }
    });
}

/// [`parallel_for`], on new threads with large stacks. Even one item gets a thread, since the caller's
/// stack may be small. If none can be started, nothing runs.
pub fn parallel_for_deep(count: usize, work: &(dyn Fn(usize) + Sync)) {
    let (drain, cores) = (draw_from(count, work), thread::available_parallelism());
    thread::scope(|scope| {
        let start =
            |_| thread::Builder::new().stack_size(LARGE_STACK_BYTES).spawn_scoped(scope, &drain);
        let threads = (0..count.min(cores.map_or(1, NonZero::get))).flat_map(start);
        // A scope does not wait for thread-local destructors, and NVIDIA's deadlock if a device
        // closes while they run.
        for thread in Vec::from_iter(threads) {
            thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
    });
}

/// What each of several threads calls, to share `0..count` among them.
fn draw_from(count: usize, work: &(dyn Fn(usize) + Sync)) -> impl Fn() + Sync {
    let next = AtomicUsize::new(0);
    move || {
        let drawn = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        drawn.take_while(|&index| index < count).for_each(work);
    }
}

/// Runs `wait`, which polls a device, on another thread if there is one. Outside a browser, wgpu makes
/// progress only while some thread polls it.
pub fn poll_elsewhere(wait: impl FnOnce() + Send + 'static) {
    static STARTED: Origin = Origin::new();
    // These never end, since NVIDIA's driver deadlocks if a thread that has used it ends while a device closes.
    static POLLERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        STARTED.set();
        let pool = ThreadPoolBuilder::new().num_threads(4).thread_name(|_| "tapegrad-poll".into());
        // A panic abandons its read, where the default would abort the process.
        pool.panic_handler(drop).build().ok()
    });
    match POLLERS.as_ref().filter(|_| !STARTED.is_a_parent()) {
        Some(pollers) => pollers.spawn(wait),
        None => wait(),
    }
}
