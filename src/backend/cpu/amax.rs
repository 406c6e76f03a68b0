//! The greatest magnitude in each span of many vectors.

use bytemuck::cast_slice_mut;

use super::{elements, for_each_task};
use crate::backend::Input;
use crate::ir::Kernel;

/// Spans that are worth one task on another thread.
const SPANS_A_TASK: usize = 16;

pub(super) fn run(inputs: &[Input], output: &mut [u8]) {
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
