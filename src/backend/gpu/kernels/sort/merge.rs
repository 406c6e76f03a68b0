//! The merge sort: a dispatch for short runs, and one more each time they double.

use super::keys::{Keys, Params, in_passes, source};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS};
use crate::ir::DType;

/// Up to this length, comparing all pairs is quicker than more dispatches.
const FIRST_RUN: usize = 32;

#[derive(PartialEq, Eq, Hash)]
struct Merge {
    dtype: DType,
    merges: bool,
}

impl Shader for Merge {
    const NAME: &str = "sort";
    type Params = Params;

    fn source(&self) -> Source {
        source(self.dtype, include_str!("merge.wgsl")).flag("MERGES", self.merges)
    }
}

pub(super) fn encode(encoder: &mut Encoder, keys: Keys, outputs: &[&GpuBuffer]) -> Result<()> {
    let passes = 1 + keys.size().div_ceil(FIRST_RUN).next_power_of_two().ilog2() as usize;
    in_passes(encoder, keys, passes, outputs, |encoder, pass, keys, order, outputs| {
        let (shader, (buffer, layout)) =
            (Merge { dtype: keys.dtype, merges: order.is_some() }, keys.view);
        let inputs = Vec::from_iter([buffer].into_iter().chain(order));
        encoder.dispatch(
            shader,
            &inputs,
            &outputs,
            &keys.params(FIRST_RUN << pass),
            layout.count().div_ceil(THREADS),
        );
        Ok(())
    })
}
