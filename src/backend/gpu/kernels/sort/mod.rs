//! Sorting rows: by merging if they are short, by digits if they are long, and by selection if only their first
//! few are wanted.

mod merge;
mod radix;
mod select;

use std::sync::Arc;

use super::common::{AxisRows, Call, View};
use super::elementwise;
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Source, params};
use crate::backend::{self, Input};
use crate::ir::{DType, Layout, Order};

params! {
    struct Params {
        size: usize,
        /// The length of the runs that a merge leaves sorted, the lowest bit of a digit, or how many to select.
        stage: usize,
        /// All ones to invert the keys, which puts the greatest first.
        inversion: u32,
        rows: AxisRows,
        axes: Axes,
    }
}

/// What a dispatch makes its keys of.
#[derive(Clone, Copy)]
struct Keys<'a> {
    view: View<'a>,
    dtype: DType,
    inverts: bool,
}

impl<'a> Keys<'a> {
    fn size(self) -> usize {
        self.view.1.inner_size()
    }

    fn rows(self) -> usize {
        self.view.1.count() / self.size()
    }

    fn params(self, stage: usize) -> Params {
        let (rows, axes) = AxisRows::new(self.view.1.shape.len() - 1, &[self.view.1]);
        Params {
            size: self.size(),
            stage,
            inversion: if self.inverts { !0 } else { 0 },
            rows,
            axes,
        }
    }

    /// These keys, once a dispatch has written them to `view`.
    fn stored(self, view: View<'a>) -> Self {
        Self { view, dtype: key_dtype(self.dtype), inverts: false }
    }
}

fn key_dtype(dtype: DType) -> DType {
    if dtype.is_float() { DType::I32 } else { dtype }
}

/// Includes `keys.wgsl`, for an input of `dtype`, and `kernel`.
fn source(dtype: DType, kernel: &str) -> Source {
    let key_of = if dtype.is_float() { "sort_key_f32" } else { "" };
    Source::new()
        .combine(key_dtype(dtype))
        .include(&format!("alias Stored = register_{dtype};"))
        .include(&format!("fn key_of(x: Stored) -> Value {{ return {key_of}(x); }}"))
        .include(include_str!("keys.wgsl"))
        .with_axis_rows(kernel)
}

/// Runs `passes`, each of which reads the keys and the order that the last one wrote.
fn in_passes(
    encoder: &mut Encoder,
    keys: Keys,
    passes: usize,
    outputs: &[&GpuBuffer],
    mut pass: impl FnMut(&mut Encoder, usize, Keys, Option<&GpuBuffer>, [&GpuBuffer; 2]) -> Result<()>,
) -> Result<()> {
    let (dense, count) = (Layout::dense(&keys.view.1.shape), keys.view.1.count());
    let mut so_far = None::<[GpuBuffer; 2]>;
    for index in 0..passes {
        let written = [encoder.allocate(4 * count)?, encoder.allocate(keys.dtype.size() * count)?];
        let last = |which: usize| outputs.get(which).copied().filter(|_| index + 1 == passes);
        let [order, sorted] = [0, 1].map(|which| last(which).unwrap_or(&written[which]));
        match &so_far {
            Some([earlier, stored]) => {
                pass(encoder, index, keys.stored((stored, &dense)), Some(earlier), [sorted, order])?
            }
            None => pass(encoder, index, keys, None, [sorted, order])?,
        }
        so_far = Some(written);
    }
    Ok(())
}

pub(super) fn encode(encoder: &mut Encoder, order: Order, call: Call) -> Result<()> {
    let (input, shape) = (&call.inputs[0], &call.targets[0].output.shape);
    let keys = Keys { view: input.view(), dtype: input.dtype, inverts: order == Order::Descending };
    let (axis, bits) = (
        shape.len() - 1,
        match order {
            Order::Below(bound) => bound.next_power_of_two().ilog2() as usize,
            _ => 8 * input.dtype.size(),
        },
    );
    let sort = |encoder: &mut Encoder, outputs: &[&GpuBuffer]| match keys.size() > radix::TILE {
        true => radix::encode(encoder, keys, bits, outputs),
        false => merge::encode(encoder, keys, outputs),
    };
    if shape[axis] == keys.size() {
        return sort(encoder, call.outputs);
    }
    if select::suits(keys, shape[axis]) {
        return select::encode(encoder, keys, shape[axis], call.outputs[0]);
    }
    let whole = encoder.allocate(4 * input.layout.count())?;
    sort(encoder, &[&whole])?;
    let layout = &Layout::dense(&input.layout.shape).slice(axis, 0, shape[axis], 1);
    let whole =
        Input { source: backend::Source::Buffer(Arc::new(whole)), dtype: DType::I32, layout };
    elementwise::copy(encoder, &whole, layout, DType::I32, call.outputs[0]);
    Ok(())
}
