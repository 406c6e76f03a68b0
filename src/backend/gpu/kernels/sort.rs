//! Sorting rows: a dispatch for short runs, and one more each time they double.

use super::{GpuPass, Memory, Params, THREADS, View};
use crate::Result;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Layout};

/// Up to this length, comparing all pairs is quicker than more dispatches.
const FIRST_RUN: usize = 64;

#[derive(PartialEq, Eq, Hash)]
struct Sort {
    dtype: DType,
    merges: bool,
}

impl Shader for Sort {
    const NAME: &str = "sort";

    fn source(&self) -> Source {
        Source::new().values(self.dtype).flag("MERGES", self.merges).on_lines(wgsl!("sort"))
    }
}

/// Writes each sorted value's original position to `order`, and returns the sorted values.
pub(super) fn encode(
    pass: &mut GpuPass,
    dtype: DType,
    descending: bool,
    (input, layout): View,
    order: &Memory,
) -> Result<Memory> {
    let (axis, count, dense) =
        (layout.shape.len() - 1, layout.count(), Layout::dense(&layout.shape));
    let size = layout.shape[axis];
    let (mut run, mut so_far) = (FIRST_RUN, None::<[Memory; 2]>);
    loop {
        let sorted = pass.allocate(dtype.size() * count)?;
        let unfinished = (run < size).then(|| pass.allocate(4 * count)).transpose()?;
        let (inputs, layout) = match &so_far {
            Some([values, order]) => (&[values, order][..], &dense),
            None => (&[input][..], layout),
        };
        pass.dispatch(
            Sort { dtype, merges: so_far.is_some() },
            inputs,
            &[&sorted, unfinished.as_ref().unwrap_or(order)],
            &Params::default().sizes([size, run, descending.into()]).lines(axis, &[layout]),
            count.div_ceil(THREADS),
        );
        let Some(order) = unfinished else { return Ok(sorted) };
        (run, so_far) = (2 * run, Some([sorted, order]));
    }
}
