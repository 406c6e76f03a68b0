//! The CPU back end. A kernel runs, on all cores, as soon as it joins a pass.

mod gamma;
mod lines;
mod map;
mod matmul;
mod place;
mod random;
mod reduce;
mod rows;
mod scalar;
mod sort;
mod term;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use smallvec::SmallVec;

use super::pool::{Lease, Pool};
use super::{Backend, Buffer, Buffers, Input, OnDownload, Pass, Stats};
use crate::Result;
use crate::ir::{DType, Kernel, Output};

/// Elements that are worth one task on another thread.
const TASK: usize = 1 << 14;

/// Words, so that every dtype is aligned.
type Memory = Lease<Vec<u64>>;

pub(crate) struct Cpu {
    pool: Pool<Vec<u64>>,
    turn: Mutex<()>,
    dispatches: AtomicU64,
}

impl Cpu {
    pub fn new() -> Self {
        Self { pool: Pool::new(isize::MAX as u64), turn: Mutex::new(()), dispatches: 0.into() }
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let create = |capacity| bytemuck::try_zeroed_vec(capacity as usize / 8).ok();
        self.pool.lease(bytes, create).or_else(|_| {
            self.pool.clear();
            self.pool.lease(bytes, create)
        })
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "CPU"
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn max_bytes(&self) -> usize {
        self.pool.limit() as usize
    }

    fn stats(&self) -> Stats {
        Stats { dispatches: self.dispatches.load(Ordering::Relaxed), ..self.pool.stats() }
    }

    fn reset_peak(&self) {
        self.pool.reset_peak();
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut memory = self.allocate(bytes.len())?;
        bytemuck::cast_slice_mut(&mut memory)[..bytes.len()].copy_from_slice(bytes);
        Ok(Arc::new(memory))
    }

    fn download(&self, buffer: &Buffer, range: Range<usize>, done: OnDownload) {
        done(Ok(&elements(buffer)[range]));
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn begin(&self) -> Box<dyn Pass + '_> {
        Box::new(CpuPass { cpu: self, _turn: self.turn.lock() })
    }
}

struct CpuPass<'a> {
    cpu: &'a Cpu,
    _turn: MutexGuard<'a, ()>,
}

impl Pass for CpuPass<'_> {
    fn run(&mut self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<Buffers> {
        let memories = outputs.iter().map(|output| self.cpu.allocate(output.bytes()));
        let mut memories = memories.collect::<Result<SmallVec<[_; 3]>>>()?;
        let bytes = memories.iter_mut().zip(outputs);
        let bytes =
            bytes.map(|(memory, output)| &mut bytemuck::cast_slice_mut(memory)[..output.bytes()]);
        execute(kernel, inputs, &outputs[0], &mut bytes.collect::<Vec<_>>());
        self.cpu.dispatches.fetch_add(1, Ordering::Relaxed);
        Ok(memories.into_iter().map(|memory| Arc::new(memory) as Buffer).collect())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Calls a generic function with the Rust type of a register dtype.
macro_rules! by_register {
    ($dtype:expr, $($function:ident)::+($($argument:expr),*)) => {
        match $dtype {
            DType::F32 => $($function)::+::<f32>($($argument),*),
            DType::F64 => $($function)::+::<f64>($($argument),*),
            DType::I32 => $($function)::+::<i32>($($argument),*),
            DType::I64 => $($function)::+::<i64>($($argument),*),
            narrow => unreachable!("{narrow} is not a register type"),
        }
    };
}

fn execute(kernel: &Kernel, inputs: &[Input], first: &Output, outputs: &mut [&mut [u8]]) {
    match *kernel {
        Kernel::Map(ref program) => map::run(program, inputs, &first.shape, outputs),
        Kernel::Reduce { reducer, axes } => reduce::run(reducer, axes, &inputs[0], outputs[0]),
        Kernel::Matmul { ref epilogue, .. } if first.dtype == DType::F64 => {
            matmul::run::<f64>(epilogue, inputs, outputs)
        }
        Kernel::Matmul { ref epilogue, .. } => matmul::run::<f32>(epilogue, inputs, outputs),
        Kernel::Place { ref windows } => place::run(windows, inputs, outputs[0]),
        Kernel::Fold { axis, spacing } => {
            by_register!(first.dtype, lines::fold(axis, spacing, &inputs[0], outputs[0]))
        }
        Kernel::Scatter { reducer, axis } => {
            by_register!(first.dtype, lines::scatter(reducer, axis, inputs, outputs[0]))
        }
        Kernel::Scan { reducer, axis } => {
            by_register!(first.dtype, lines::scan(reducer, axis, &inputs[0], outputs[0]))
        }
        Kernel::Sort { descending } => {
            by_register!(inputs[0].dtype, sort::run(descending, &inputs[0], outputs[0]))
        }
        Kernel::Random { distribution, seed, counter } => {
            random::run(distribution, seed, counter, outputs[0])
        }
        Kernel::Rows(kernel) => rows::run(kernel, inputs, outputs),
    }
}

fn elements<T: Pod>(buffer: &Buffer) -> &[T] {
    bytemuck::cast_slice(buffer.downcast_ref::<Memory>().expect("a CPU buffer"))
}

/// Passes each slot of `slots` to `update`, with the elements of `data` from `start`, `stride` apart.
#[inline]
fn zip_strided<S, T: Copy>(
    slots: &mut [S],
    data: &[T],
    start: usize,
    stride: isize,
    update: impl Fn(&mut S, T),
) {
    match stride {
        0 => slots.iter_mut().for_each(|slot| update(slot, data[start])),
        1 => slots.iter_mut().zip(&data[start..]).for_each(|(slot, &value)| update(slot, value)),
        _ => slots.iter_mut().enumerate().for_each(|(i, slot)| {
            update(slot, data[start.wrapping_add_signed(i as isize * stride)]);
        }),
    }
}

/// The threads to spread work over, if any.
///
/// They are not rayon's global pool, whose workers might all be waiting for the pass that this
/// thread holds. And a rayon worker computes alone: while it waited for ours it would run its own
/// pool's other jobs, one of which could ask for that pass.
fn workers() -> Option<&'static ThreadPool> {
    static WORKERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let pool =
            ThreadPoolBuilder::new().thread_name(|index| format!("tapegrad-{index}")).build();
        pool.ok().filter(|pool| pool.current_num_threads() > 1)
    });
    WORKERS.as_ref().filter(|_| rayon::current_thread_index().is_none())
}

/// Runs `work` on each numbered task. Tasks never depend on the number of threads, so nor do results.
fn for_each_task<T: Send>(tasks: impl Iterator<Item = T>, work: impl Fn(usize, T) + Sync) {
    let tasks: Vec<_> = tasks.enumerate().collect();
    match workers().filter(|_| tasks.len() > 1) {
        Some(workers) => {
            workers.install(|| tasks.into_par_iter().for_each(|(index, task)| work(index, task)))
        }
        None => tasks.into_iter().for_each(|(index, task)| work(index, task)),
    }
}

/// Cuts outputs of `units` equal parts into tasks of `per_task` parts: each task's share of each.
fn split_outputs<'a>(
    outputs: &'a mut [&mut [u8]],
    units: usize,
    per_task: usize,
) -> impl Iterator<Item = SmallVec<[&'a mut [u8]; 3]>> {
    let cut = |output: &'a mut &mut [u8]| {
        let unit = output.len() / units;
        output.chunks_mut(unit * per_task)
    };
    let mut shares: SmallVec<[_; 3]> = outputs.iter_mut().map(cut).collect();
    std::iter::from_fn(move || shares.iter_mut().map(Iterator::next).collect())
}
