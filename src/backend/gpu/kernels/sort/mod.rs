//! Sorting rows: by merging if they are short, by digits if they are long, and by selection if only their first
//! few are wanted.

mod keys;
pub(super) mod kth_value;
mod merge;
mod radix;
mod select;

use std::sync::Arc;

use self::keys::Keys;
use super::common::Call;
use super::elementwise;
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::{self, Input};
use crate::ir::{DType, Layout, Order};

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
