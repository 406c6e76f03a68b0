//! Reductions.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use half::{bf16, f16};

use super::scalar::unary;
use super::term::{Term, Total};
use super::{TASK, elements, for_each_task, zip_strided};
use crate::backend::Input;
use crate::ir::{DType, Layout, Reducer, Walk};

/// Outputs that are accumulated side by side when they, not their terms, are adjacent in memory.
const COLUMNS: usize = 256;
/// The most terms of one output that a task folds.
const CHUNK: usize = 1 << 16;
/// Independent accumulators, which let the loop over adjacent terms vectorise.
const LANES: usize = 32;

/// Combines each total with one term: the first at a position, and the others a stride apart.
type Absorb<'a, A> = dyn Fn(&mut [A], usize, isize) + Sync + 'a;

pub(super) fn run(reducer: Reducer, axes: usize, input: &Input, output: &mut [u8]) {
    let accumulator = reducer.accumulator(input.dtype);
    if input.dtype.is_float() {
        let totals = match input.dtype {
            DType::F16 => fold::<f16>(reducer, axes, input),
            DType::BF16 => fold::<bf16>(reducer, axes, input),
            DType::F32 => fold::<f32>(reducer, axes, input),
            _ => fold::<f64>(reducer, axes, input),
        };
        match accumulator {
            DType::F32 => unary(cast_slice_mut(output), &totals, |total| total as f32),
            _ => cast_slice_mut(output).copy_from_slice(&totals),
        }
    } else {
        let totals = match input.dtype {
            DType::I64 => fold::<i64>(reducer, axes, input),
            DType::I32 => fold::<i32>(reducer, axes, input),
            _ => fold::<u8>(reducer, axes, input),
        };
        match accumulator {
            DType::I32 => unary(cast_slice_mut(output), &totals, |total| total as i32),
            _ => cast_slice_mut(output).copy_from_slice(&totals),
        }
    }
}

/// Only the innermost loop is compiled for each dtype and reducer.
fn fold<T: Term>(reducer: Reducer, axes: usize, input: &Input) -> Vec<T::Total> {
    let data = elements::<T>(input.buffer());
    macro_rules! absorbing {
        ($reducer:ident) => {
            &|totals, start, stride| {
                zip_strided(totals, data, start, stride, |total: &mut T::Total, term| {
                    *total = total.combine(Reducer::$reducer, term.into());
                })
            }
        };
    }
    let absorb: &Absorb<T::Total> = match reducer {
        Reducer::Sum => absorbing!(Sum),
        Reducer::Product => absorbing!(Product),
        Reducer::Max => absorbing!(Max),
        Reducer::Min => absorbing!(Min),
    };
    visit(reducer, axes, input.layout, T::Total::identity(reducer, input.dtype), absorb)
}

fn visit<A: Total>(
    reducer: Reducer,
    axes: usize,
    layout: &Layout,
    start: A,
    absorb: &Absorb<A>,
) -> Vec<A> {
    let split = layout.shape.len() - axes;
    let kept = Walk::new(&layout.shape[..split], [&layout.strides[..split]]);
    let folded = Walk::new(&layout.shape[split..], [&layout.strides[split..]]);
    let (outputs, terms) = (kept.count(), folded.count());
    let (output_stride, term_stride) = (kept.inner_stride(0), folded.inner_stride(0));
    let at = |distance: isize| layout.offset.wrapping_add_signed(distance);
    let combine = |total: A, term: &A| total.combine(reducer, *term);

    // Factors are multiplied in order, since a group of them could overflow though the whole does not.
    let (lanes, chunk_len) = if reducer == Reducer::Product { (1, terms) } else { (LANES, CHUNK) };

    let fold_row = |base: isize, span: Range<usize>| {
        let totals = &mut [start; LANES][..lanes.min(folded.inner_size())];
        for (distance, run) in folded.runs(0, span) {
            for first in (0..run.len()).step_by(lanes) {
                let first_term = at(base + distance + first as isize * term_stride);
                absorb(&mut totals[..lanes.min(run.len() - first)], first_term, term_stride);
            }
        }
        totals.iter().fold(start, combine)
    };

    let by_columns = kept.inner_size() > folded.inner_size().min(LANES / 4)
        && (output_stride.abs() < term_stride.abs() || folded.inner_size() < LANES / 4);
    let per_task = (TASK / terms).max(if by_columns { COLUMNS } else { 1 });
    let mut partials = vec![start; terms.div_ceil(chunk_len) * outputs];
    let tasks = partials.chunks_mut(outputs).enumerate().flat_map(|(chunk, totals)| {
        totals
            .chunks_mut(per_task)
            .enumerate()
            .map(move |(index, totals)| (chunk, index * per_task, totals))
    });
    for_each_task(tasks, |_, (chunk, first, totals)| {
        let span = chunk * chunk_len..terms.min((chunk + 1) * chunk_len);
        if by_columns {
            for (base, run) in kept.runs(0, first..first + totals.len()) {
                for term in span.clone() {
                    absorb(
                        &mut totals[run.clone()],
                        at(base + folded.distance(0, term)),
                        output_stride,
                    );
                }
            }
        } else {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = fold_row(kept.distance(0, first + index), span.clone());
            }
        }
    });
    (0..outputs)
        .map(|index| partials[index..].iter().step_by(outputs).fold(start, combine))
        .collect()
}
