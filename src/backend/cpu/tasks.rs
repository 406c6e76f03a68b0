//! Sharing a kernel's work among threads.

use std::sync::OnceLock;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::Result;
use crate::platform::threads;

/// Runs `work` on each numbered task. Tasks never depend on the number of threads, so nor do results.
pub(super) fn for_each_task<T: Send>(
    tasks: impl Iterator<Item = T>,
    work: impl Fn(usize, T) + Sync,
) {
    let tasks = Vec::from_iter(tasks.map(|task| Mutex::new(Some(task))));
    threads::parallel_for(tasks.len(), &|index| {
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
