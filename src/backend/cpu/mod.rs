//! The CPU back end. A kernel runs, on all cores, as soon as it joins a pass.

mod along_axis;
mod attention;
mod conv;
mod ctc;
mod exponential;
mod fft;
mod grid_sample;
mod interpreter;
mod linalg;
mod loops;
mod map;
mod matmul;
mod matrix;
mod place;
mod pool;
mod prefetch;
mod random;
mod recurrence;
mod reduce;
mod rows;
mod scalar;
mod scatter;
mod sort;
mod special;
mod statistics;
mod tasks;
mod term;
mod transpose;
mod variates;
mod words;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};

use self::tasks::{for_each_task, split_outputs, try_for_each_task};
use self::words::Words;
use super::pool::{Pool, PooledBuffer};
use super::{
    Backend, Buffer, Input, Limits, MAX_BINDINGS, OnDownload, Operand, Pass, Stats, StepCache,
    Support, Target, Timing,
};
use crate::ir::{DType, Kernel, Output, Program};
use crate::platform::Instant;
use crate::{Error, Result};

/// Elements that are worth one task on another thread.
const TASK: usize = 1 << 14;

type Memory = PooledBuffer<Words>;

pub(crate) struct Cpu {
    pool: Pool<Words>,
    turn: Mutex<()>,
    dispatches: AtomicU64,
}

impl Cpu {
    pub fn new() -> Self {
        Self { pool: Pool::new(isize::MAX as u64), turn: Mutex::new(()), dispatches: 0.into() }
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        let create = |capacity| Words::try_zeros(capacity as usize / 8);
        self.pool.allocate(bytes, create).or_else(|_| self.pool.clear_and_allocate(bytes, create))
    }

    /// `len` copies of `value`. A kernel takes from here whatever grows with its inputs, since a plain
    /// allocation that is refused ends the process.
    fn scratch<T: Clone>(&self, len: usize, value: T) -> Result<Vec<T>> {
        let mut scratch = Vec::new();
        if scratch.try_reserve_exact(len).is_err() {
            self.pool.clear();
            scratch.try_reserve_exact(len).map_err(|_| Error::OutOfMemory {
                requested: len.saturating_mul(size_of::<T>()) as u64,
                in_use: self.pool.stats().live_bytes,
                budget: None,
            })?;
        }
        scratch.resize(len, value);
        Ok(scratch)
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "CPU"
    }

    fn limits(&self) -> Limits {
        let (max_bytes, bindings) = (self.pool.limit as usize, MAX_BINDINGS);
        Limits {
            max_bytes,
            bindings,
            launch_bound: 256,
            has_f64: true,
            is_asynchronous: false,
            reads_halves: false,
            long_work: 1 << 33,
        }
    }

    fn stats(&self) -> Stats {
        Stats { dispatches: self.dispatches.load(Ordering::Relaxed), ..self.pool.stats() }
    }

    fn reset_peak(&self) {
        self.pool.reset_peak();
    }

    fn set_budget(&self, bytes: Option<u64>) {
        self.pool.set_budget(bytes);
    }

    fn support(&self, kernel: &Kernel, inputs: &[Operand]) -> Option<Support> {
        match kernel {
            Kernel::Matmul { .. } => {
                Some(Support { writes: Support::ALL_NARROW, ..Support::PLAIN })
            }
            Kernel::Amax => Some(Support { row_alignment: Some(1), ..Support::PLAIN }),
            Kernel::Rows(_) => rows::support(inputs),
            Kernel::Linalg(kernel) => linalg::support(*kernel, inputs),
            Kernel::Fft(_) | Kernel::GridSample(..) => Some(Support::PLAIN),
            Kernel::Attention(attention) => attention::support(attention, inputs),
            Kernel::Conv { .. }
            | Kernel::Pool { .. }
            | Kernel::Statistics(_)
            | Kernel::Ctc { .. }
            | Kernel::Recurrence { .. } => {
                let support = Support {
                    writes: Support::ALL_NARROW,
                    reorders_weight: true,
                    ..Support::PLAIN
                };
                (inputs[0].dtype != DType::F64).then_some(support)
            }
            _ => kernel.is_core().then_some(Support::PLAIN),
        }
    }

    fn empty_cache(&self) {
        self.pool.clear();
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut memory = self.allocate(bytes.len())?;
        bytemuck::cast_slice_mut(&mut memory)[..bytes.len()].copy_from_slice(bytes);
        Ok(Arc::new(memory))
    }

    fn download(&self, buffer: &Buffer, range: Range<usize>, done: OnDownload) {
        done(Ok(&elements(buffer)[range]));
    }

    fn begin(&self, is_timed: bool) -> Box<dyn Pass + '_> {
        Box::new(CpuPass { cpu: self, timings: is_timed.then(Vec::new), _turn: self.turn.lock() })
    }
}

struct CpuPass<'a> {
    cpu: &'a Cpu,
    timings: Option<Vec<Timing>>,
    _turn: MutexGuard<'a, ()>,
}

impl Pass for CpuPass<'_> {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Arc::new(self.cpu.allocate(bytes)?))
    }

    fn run(
        &mut self,
        kernel: &Kernel,
        inputs: &[Input],
        targets: &mut [Target],
        _: &mut StepCache,
    ) -> Result<()> {
        let start = self.timings.is_some().then(Instant::now);
        let first = targets[0].output;
        let outputs = targets.iter_mut().map(|Target { buffer, output }| {
            let memory = Arc::get_mut(buffer).and_then(|memory| memory.downcast_mut::<Memory>());
            &mut bytemuck::cast_slice_mut(memory.expect("a CPU buffer, unshared"))[..output.bytes()]
        });
        let outputs = &mut outputs.collect::<Vec<_>>();
        let outcome = Call { cpu: self.cpu, inputs, outputs }.execute(kernel, first);
        self.cpu.dispatches.fetch_add(1, Ordering::Relaxed);
        if let Some((timings, start)) = self.timings.as_mut().zip(start) {
            let (call, duration) = (timings.len(), start.elapsed());
            timings.push(Timing { call, shader: None, start, duration });
        }
        outcome
    }

    fn submissions(&self) -> usize {
        self.cpu.dispatches.load(Ordering::Relaxed) as usize
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn timings(&mut self) -> Vec<Timing> {
        self.timings.take().unwrap_or_default()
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

/// What a kernel reads and writes, and the back end that lends it scratch memory.
struct Call<'a, 'b> {
    cpu: &'a Cpu,
    inputs: &'a [Input<'a>],
    outputs: &'a mut [&'b mut [u8]],
}

impl Call<'_, '_> {
    /// `first` describes the first output.
    fn execute(self, kernel: &Kernel, first: &Output) -> Result<()> {
        let inputs = self.inputs;
        match *kernel {
            Kernel::Map(ref program) => map::run(program, inputs, self.outputs),
            Kernel::Reduce { reduction, ref terms, ref epilogue } => {
                let term = &terms.instructions[terms.outputs[0]];
                let fold = |call: Call| reduce::run(call, reduction, terms);
                let totals = Output::new(reduction.reducer.accumulator(term.dtype), &first.shape);
                self.with_epilogue(fold, terms.input_count, totals, epilogue)?;
            }
            Kernel::Matmul { ref epilogue, .. } => {
                let dtype = inputs[0].dtype;
                let run = if dtype == DType::F64 { matmul::run::<f64> } else { matmul::run::<f32> };
                self.with_epilogue(run, 2, Output::new(dtype, &first.shape), epilogue)?;
            }
            Kernel::Place { ref windows } => place::run(windows, inputs, self.outputs[0]),
            Kernel::Update(ref destination) => place::update(destination, inputs, self.outputs[0]),
            Kernel::Fold { axis, spacing } => {
                by_register!(first.dtype, along_axis::fold(self, axis, spacing))?
            }
            Kernel::Scatter { reducer, axis, ref terms, ref epilogue } => {
                let totals = Output::new(terms.instructions[terms.outputs[0]].dtype, &first.shape);
                let dtype = totals.dtype;
                let fold =
                    |call: Call| by_register!(dtype, scatter::run(call, reducer, axis, terms));
                self.with_epilogue(fold, 2 + terms.input_count, totals, epilogue)?;
            }
            Kernel::Scan { reducer, axis } => {
                by_register!(first.dtype, along_axis::scan(self, reducer, axis))?
            }
            Kernel::Sort(order) => by_register!(inputs[0].dtype, sort::run(self, order))?,
            Kernel::Random(distribution) => random::run(distribution, inputs, self.outputs[0]),
            Kernel::Projections { .. } => unreachable!("`support` declines it"),
            Kernel::Ctc { is_backward } => ctc::run(self, is_backward),
            Kernel::GridSample(sampling, pass) => grid_sample::run(self, sampling, pass),
            Kernel::Amax => reduce::amax(inputs, self.outputs[0]),
            Kernel::Rows(kernel) => rows::run(self, kernel)?,
            Kernel::Attention(ref attention) => {
                attention::run(attention, inputs, first, self.outputs)
            }
            Kernel::Conv { ref conv, ref epilogue, .. } => {
                let sums = Output::new(DType::F32, &first.shape);
                self.with_epilogue(|call| conv::run(call, conv), 2, sums, epilogue)?;
            }
            Kernel::Pool { ref pool, is_backward, ref epilogue } => {
                let run = if is_backward { pool::backward } else { pool::forward };
                let (operands, results) =
                    (inputs.len() - epilogue.input_count, Output::new(DType::F32, &first.shape));
                self.with_epilogue(|call| run(call, pool), operands, results, epilogue)?;
            }
            Kernel::Statistics(statistics) => statistics::run(self, statistics)?,
            Kernel::Recurrence { recurrence, .. } => recurrence::run(self, recurrence)?,
            Kernel::Linalg(kernel) if first.dtype == DType::F64 => {
                linalg::run::<f64>(self, kernel)?
            }
            Kernel::Linalg(kernel) => linalg::run::<f32>(self, kernel)?,
            Kernel::Fft(fft) if first.dtype == DType::F64 => fft::run::<f64>(self, fft)?,
            Kernel::Fft(fft) => fft::run::<f32>(self, fft)?,
            _ => unreachable!("the CPU has no {} kernel", kernel.name()),
        }
        Ok(())
    }

    /// Runs `compute` on the first `operands` inputs, and then `epilogue` on its `results`. Those go into
    /// an output where one fits.
    fn with_epilogue(
        self,
        compute: impl FnOnce(Call) -> Result<()>,
        operands: usize,
        results: Output,
        epilogue: &Program,
    ) -> Result<()> {
        let (own, others) = self.inputs.split_at(operands);
        let mut spare;
        let mut outputs = Vec::from_iter(self.outputs.iter_mut().map(|output| &mut **output));
        let host = outputs.iter().position(|output| output.len() == results.bytes());
        let host = host.unwrap_or(outputs.len());
        if host == outputs.len() {
            spare = self.cpu.allocate(results.bytes())?;
            outputs.push(&mut bytemuck::cast_slice_mut(&mut spare)[..results.bytes()]);
        }
        compute(Call { cpu: self.cpu, inputs: own, outputs: &mut outputs[host..=host] })?;
        if *epilogue != *Program::result(results.dtype) {
            map::run_part(epilogue, others, &mut outputs, 0, Some(host));
        }
        Ok(())
    }
}

fn elements<T: Pod>(buffer: &Buffer) -> &[T] {
    bytemuck::cast_slice(buffer.downcast_ref::<Memory>().expect("a CPU buffer"))
}

/// The elements of an input that is row-major and has no gaps.
fn dense<'a, T: Pod>(input: &'a Input) -> &'a [T] {
    &elements(input.buffer())[input.layout.offset..][..input.layout.count()]
}

/// Passes each slot of `slots` to `update`, with the elements of `data` from `start`, `stride` apart.
#[inline(always)]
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
