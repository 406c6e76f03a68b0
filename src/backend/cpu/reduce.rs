//! Reductions. Floats accumulate in f64, so that long sums keep their accuracy.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use num_traits::AsPrimitive;

use super::scalar::{maximum, minimum};
use super::{TASK, elements, for_each_task, zip_strided};
use crate::backend::Input;
use crate::ir::{DType, Reducer, Walk};

/// Outputs that are accumulated side by side when they, not their terms, are adjacent in memory.
const COLUMNS: usize = 256;
/// The most terms of one output that a task folds.
const CHUNK: usize = 1 << 16;
/// Independent accumulators, which let the loop over adjacent terms vectorise.
const LANES: usize = 8;

pub(super) fn run(reducer: Reducer, axes: usize, input: &Input, output: &mut [u8]) {
    fn floats<T>(reducer: Reducer, axes: usize, input: &Input, output: &mut [T])
    where
        T: Pod + Sync + AsPrimitive<f64>,
        f64: AsPrimitive<T>,
    {
        let start = reducer.identity().to_f64();
        match reducer {
            Reducer::Sum => fold(axes, input, output, start, |a, b| a + b),
            Reducer::Max => fold(axes, input, output, start, maximum),
            Reducer::Min => fold(axes, input, output, start, minimum),
        }
    }
    let start = reducer.identity().to_i32();
    match (input.dtype, reducer) {
        (DType::F32, _) => floats::<f32>(reducer, axes, input, cast_slice_mut(output)),
        (DType::F64, _) => floats::<f64>(reducer, axes, input, cast_slice_mut(output)),
        (_, Reducer::Sum) => {
            fold::<i32, _>(axes, input, cast_slice_mut(output), start, i32::wrapping_add)
        }
        (_, Reducer::Max) => fold::<i32, _>(axes, input, cast_slice_mut(output), start, i32::max),
        (_, Reducer::Min) => fold::<i32, _>(axes, input, cast_slice_mut(output), start, i32::min),
    }
}

fn fold<T, A>(
    axes: usize,
    input: &Input,
    output: &mut [T],
    start: A,
    combine: impl Fn(A, A) -> A + Sync,
) where
    T: Pod + Sync + AsPrimitive<A>,
    A: Send + Sync + AsPrimitive<T>,
{
    let (layout, data) = (input.layout, elements::<T>(input.buffer()));
    let split = layout.shape.len() - axes;
    let kept = Walk::new(&layout.shape[..split], [&layout.strides[..split]]);
    let folded = Walk::new(&layout.shape[split..], [&layout.strides[split..]]);
    let (outputs, terms) = (output.len(), folded.count());
    let (output_stride, term_stride) = (kept.inner_stride(0), folded.inner_stride(0));
    let at = |distance: isize| layout.offset.wrapping_add_signed(distance);
    let add = |total: &mut A, term: T| *total = combine(*total, term.as_());

    let fold_row = |base: isize, span: Range<usize>| {
        let mut lanes = [start; LANES];
        for (distance, run) in folded.runs(0, span) {
            for first in (0..run.len()).step_by(LANES) {
                let first_term = at(base + distance + first as isize * term_stride);
                match lanes.get_mut(..run.len() - first) {
                    Some(tail) => zip_strided(tail, data, first_term, term_stride, add),
                    None => zip_strided(&mut lanes, data, first_term, term_stride, add),
                }
            }
        }
        lanes.into_iter().fold(start, &combine)
    };

    let by_columns = kept.inner_size() >= LANES && output_stride.abs() < term_stride.abs();
    let per_task = (TASK / terms).max(if by_columns { COLUMNS } else { 1 });
    let mut partials = vec![start; terms.div_ceil(CHUNK) * outputs];
    let tasks = partials.chunks_mut(outputs).enumerate().flat_map(|(chunk, totals)| {
        totals
            .chunks_mut(per_task)
            .enumerate()
            .map(move |(index, totals)| (chunk, index * per_task, totals))
    });
    for_each_task(tasks, |_, (chunk, first, totals)| {
        let span = chunk * CHUNK..terms.min((chunk + 1) * CHUNK);
        if by_columns {
            for (base, run) in kept.runs(0, first..first + totals.len()) {
                for term in span.clone() {
                    let first_term = at(base + folded.distance(0, term));
                    zip_strided(&mut totals[run.clone()], data, first_term, output_stride, add);
                }
            }
        } else {
            for (index, total) in totals.iter_mut().enumerate() {
                *total = fold_row(kept.distance(0, first + index), span.clone());
            }
        }
    });
    for (index, slot) in output.iter_mut().enumerate() {
        *slot = partials[index..].iter().step_by(outputs).copied().fold(start, &combine).as_();
    }
}
