//! Sorting rows: a dispatch for short runs, and one more each time they double.

use super::common::{AxisRows, View};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::ir::{DType, Layout};

/// Up to this length, comparing all pairs is quicker than more dispatches.
const FIRST_RUN: usize = 32;

params! {
    struct Params {
        size: usize,
        /// The length of the runs that this dispatch leaves sorted.
        run: usize,
        /// All ones to invert the keys, which puts the greatest first.
        inversion: u32,
        rows: AxisRows,
        axes: Axes,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Sort {
    dtype: DType,
    merges: bool,
}

impl Shader for Sort {
    const NAME: &str = "sort";
    type Params = Params;

    fn source(&self) -> Source {
        let key_of = if self.dtype.is_float() { "sort_key" } else { "" };
        Source::new()
            .combine(key_dtype(self.dtype))
            .include(&format!("alias Stored = register_{};", self.dtype))
            .include(&format!("fn key_of(x: Stored) -> Value {{ return {key_of}(x); }}"))
            .flag("MERGES", self.merges)
            .with_axis_rows(include_str!("sort.wgsl"))
    }
}

fn key_dtype(dtype: DType) -> DType {
    if dtype.is_float() { DType::I32 } else { dtype }
}

/// Writes each sorted value's original position to `order`, and returns the sorted keys. Integers
/// in ascending order are their own keys.
pub(super) fn encode(
    encoder: &mut Encoder,
    dtype: DType,
    descending: bool,
    (input, layout): View,
    order: &GpuBuffer,
) -> Result<GpuBuffer> {
    let (axis, count, dense) =
        (layout.shape.len() - 1, layout.count(), Layout::dense(&layout.shape));
    let size = layout.shape[axis];
    let (mut run, mut so_far) = (FIRST_RUN, None::<[GpuBuffer; 2]>);
    loop {
        let sorted = encoder.allocate(dtype.size() * count)?;
        let unfinished = (run < size).then(|| encoder.allocate(4 * count)).transpose()?;
        let (shader, inputs, layout, inverts) = match &so_far {
            Some([keys, order]) => {
                (Sort { dtype: key_dtype(dtype), merges: true }, &[keys, order][..], &dense, false)
            }
            None => (Sort { dtype, merges: false }, &[input][..], layout, descending),
        };
        let (rows, axes) = AxisRows::new(axis, &[layout]);
        let params = Params { size, run, inversion: if inverts { !0 } else { 0 }, rows, axes };
        let outputs = [&sorted, unfinished.as_ref().unwrap_or(order)];
        encoder.dispatch(shader, inputs, &outputs, &params, count.div_ceil(THREADS));
        let Some(order) = unfinished else { return Ok(sorted) };
        (run, so_far) = (2 * run, Some([sorted, order]));
    }
}
