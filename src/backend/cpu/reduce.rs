//! Reductions: of terms that a program computes block by block, and the amax of many vectors.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use num_traits::AsPrimitive;

use super::interpreter::{BLOCK, Interpreter, Present};
use super::loops::{unary, vectorized};
use super::term::{Term, Total};
use super::{Call, Cpu, TASK, elements, for_each_task};
use crate::Result;
use crate::backend::Input;
use crate::ir::{DType, Kernel, Layout, Program, Reducer, Reduction};

/// The most terms of one run that a task folds.
const CHUNK: usize = 1 << 16;
/// Independent accumulators, which let the loop over a run's terms vectorise.
const LANES: usize = 32;
/// Fewer runs than this are not worth accumulating side by side.
const MIN_COLUMNS: usize = 8;
/// Enough tasks for many cores, and the fewest rows of columns that are worth one.
const TASKS: usize = 32;
const MIN_ROWS: usize = 128;
/// Spans of an amax that are worth one task on another thread.
const SPANS_A_TASK: usize = 16;

/// How a term joins a total.
#[derive(Clone, Copy)]
enum Step {
    /// It is combined as it is.
    Plain(Reducer),
    /// It is multiplied by `factor`, perhaps squared, and added.
    Scaled { factor: f64, squares: bool },
}

pub(super) fn run(call: Call, reduction: Reduction, terms: &Program) -> Result<()> {
    let dtype = terms.instructions[terms.outputs[0]].dtype;
    match (dtype.register(), reduction.reducer.accumulator(dtype)) {
        (DType::F32, _) => fold::<f32, f32>(call, reduction, terms),
        (DType::F64, _) => fold::<f64, f64>(call, reduction, terms),
        (DType::I64, _) => fold::<i64, i64>(call, reduction, terms),
        (_, DType::I64) => fold::<i32, i64>(call, reduction, terms),
        _ => fold::<i32, i32>(call, reduction, terms),
    }
}

fn fold<T: Term, R: Pod>(call: Call, reduction: Reduction, terms: &Program) -> Result<()>
where
    T::Total: AsPrimitive<R>,
{
    let output: &mut [R] = cast_slice_mut(call.outputs[0]);
    let runs = output.len();
    let totals_by = |step| totals::<T>(call.cpu, (reduction, runs), step, terms, call.inputs);
    let Some(moment) = reduction.moment else {
        unary(output, &totals_by(Step::Plain(reduction.reducer))?, AsPrimitive::as_);
        return Ok(());
    };
    let sums_by = |factor| totals_by(Step::Scaled { factor, squares: moment.squares });
    let mut rescaled: Vec<(f64, Vec<T::Total>)> = Vec::new();
    for (run, sum) in sums_by(1.0)?.into_iter().enumerate() {
        let (mut value, better) = sum.finished(moment, 1.0);
        // Sums of f32 cannot leave the range of f64.
        if let Some(factor) = better.filter(|_| size_of::<T>() == size_of::<f64>()) {
            let sums = match rescaled.iter().position(|&(known, _)| known == factor) {
                Some(known) => &rescaled[known].1,
                None => &rescaled.push_mut((factor, sums_by(factor)?)).1,
            };
            value = sums[run].finished(moment, factor).0;
        }
        output[run] = value.as_();
    }
    Ok(())
}

fn totals<T: Term>(
    cpu: &Cpu,
    (Reduction { reducer, len, runs_are_adjacent, .. }, runs): (Reduction, usize),
    step: Step,
    terms: &Program,
    inputs: &[Input],
) -> Result<Vec<T::Total>> {
    let by_columns = runs_are_adjacent && runs >= MIN_COLUMNS;
    let layouts: Vec<_> = (inputs.iter())
        .map(|input| if by_columns { transposed(input.layout, len) } else { input.layout.clone() })
        .collect();
    let inputs: Vec<_> = (inputs.iter().zip(&layouts))
        .map(|(input, layout)| Input { source: input.source.clone(), layout, ..*input })
        .collect();
    let (interpreter, source) = (Interpreter::new(terms, &inputs), terms.outputs[0]);
    let identity = T::Total::identity(reducer, terms.instructions[source].dtype);

    // Factors are multiplied in order, since a group of them could overflow though the whole does not.
    let chunk_len = match reducer {
        Reducer::Product => len,
        // Few columns give few tasks, unless their rows are shared out too.
        _ if by_columns && runs < BLOCK * TASKS => len.div_ceil(TASKS).clamp(MIN_ROWS, CHUNK),
        _ => CHUNK,
    };
    let per_task = (TASK / len).max(if by_columns { BLOCK } else { 1 });
    let mut partials = cpu.scratch(len.div_ceil(chunk_len) * runs, identity)?;
    let tasks = partials.chunks_mut(runs).enumerate().flat_map(|(chunk, totals)| {
        let pieces = totals.chunks_mut(per_task).enumerate();
        pieces.map(move |(index, totals)| (chunk, index * per_task, totals))
    });
    for_each_task(tasks, |_, (chunk, first, totals)| {
        let own_runs = first..first + totals.len();
        let own_terms = chunk * chunk_len..len.min((chunk + 1) * chunk_len);
        let scratch = &mut interpreter.scratch(own_runs.len() * own_terms.len());
        let (rows, span, pitch) =
            if by_columns { (own_terms, own_runs, runs) } else { (own_runs, own_terms, len) };
        for (block, width) in blocks(rows, span, pitch) {
            let values =
                interpreter.evaluate(block.clone(), &Present::NOTHING, scratch).get::<T>(source);
            for (row, values) in (block.start / pitch..).zip(values.chunks(width)) {
                if by_columns {
                    absorb(step, &mut totals[block.start % pitch - first..], values);
                } else {
                    totals[row - first] = absorbed(step, totals[row - first], identity, values);
                }
            }
        }
    });
    let (totals, later) = partials.split_at_mut(runs);
    for partials in later.chunks(runs) {
        for (total, &partial) in totals.iter_mut().zip(partials) {
            *total = total.combine(reducer, partial);
        }
    }
    partials.truncate(runs);
    Ok(partials)
}

/// With the runs as its inner axes.
fn transposed(layout: &Layout, len: usize) -> Layout {
    let (starts, mut run) = layout.split(len).expect("the planner splits only what it can");
    run.shape.extend(starts.shape);
    run.strides.extend(starts.strides);
    Layout { offset: starts.offset, ..run }
}

/// Covers `span` of each of some `rows`, which start `pitch` positions apart, with blocks: whole
/// rows or a piece of one. Each comes with the length of its rows.
fn blocks(
    rows: Range<usize>,
    span: Range<usize>,
    pitch: usize,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let together = if span.len() == pitch { (BLOCK / pitch).max(1) } else { 1 };
    rows.clone().step_by(together).flat_map(move |row| {
        span.clone().step_by(BLOCK).map(move |start| {
            let (first, width) = (row * pitch + start, BLOCK.min(span.end - start));
            (first..first + width * together.min(rows.end - row), width)
        })
    })
}

impl Step {
    #[inline(always)]
    fn take<T: Term>(self, total: T::Total, value: T) -> T::Total {
        match self {
            Self::Plain(reducer) => total.combine(reducer, value.into()),
            Self::Scaled { factor, squares } => {
                total.combine(Reducer::Sum, value.into().scaled(factor, squares))
            }
        }
    }
}

/// Deals the values out to the totals in turn, in a loop that is compiled for its step.
fn absorb<T: Term>(step: Step, totals: &mut [T::Total], values: &[T]) {
    macro_rules! with {
        ($step:expr) => {
            vectorized(
                #[inline(always)]
                move || {
                    for values in values.chunks(totals.len()) {
                        for (total, &value) in totals.iter_mut().zip(values) {
                            *total = $step.take(*total, value);
                        }
                    }
                },
            )
        };
    }
    match step {
        Step::Plain(Reducer::Sum) => with!(Step::Plain(Reducer::Sum)),
        Step::Plain(Reducer::Product) => with!(Step::Plain(Reducer::Product)),
        Step::Plain(Reducer::Max) => with!(Step::Plain(Reducer::Max)),
        Step::Plain(Reducer::Min) => with!(Step::Plain(Reducer::Min)),
        Step::Plain(Reducer::LogSumExp) => unreachable!("only scans have it"),
        Step::Scaled { factor, squares: false } => with!(Step::Scaled { factor, squares: false }),
        Step::Scaled { factor, squares: true } => with!(Step::Scaled { factor, squares: true }),
    }
}

/// `total` combined with all the values.
fn absorbed<T: Term>(step: Step, total: T::Total, identity: T::Total, values: &[T]) -> T::Total {
    let reducer = if let Step::Plain(reducer) = step { reducer } else { Reducer::Sum };
    if reducer == Reducer::Product || values.len() <= LANES {
        return values.iter().fold(total, |total, &value| step.take(total, value));
    }
    let mut lanes = [identity; LANES];
    absorb(step, &mut lanes, values);
    lanes.into_iter().fold(total, |total, lane| total.combine(reducer, lane))
}

/// Runs [`Kernel::Amax`].
pub(super) fn amax(inputs: &[Input], output: &mut [u8]) {
    let spans = Vec::from_iter(inputs.iter().flat_map(|input| {
        let values = &elements::<u32>(input.buffer())[input.layout.offset..];
        values[..input.layout.count()].chunks(Kernel::AMAX_SPAN)
    }));
    for_each_task(cast_slice_mut::<_, u32>(output).chunks_mut(SPANS_A_TASK), |task, maxima| {
        for (amax, span) in maxima.iter_mut().zip(&spans[task * SPANS_A_TASK..]) {
            // Without their signs, floats are in the order of their bits, with NaN last.
            *amax = span.iter().fold(0, |amax, bits| amax.max(bits & (u32::MAX >> 1)));
        }
    });
}
