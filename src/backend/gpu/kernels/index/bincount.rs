//! Counting integers. Sums of integers are exact, so atomics give the same bits in any order.

use crate::backend::gpu::kernels::common::{Call, clear};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};

/// The values that one workgroup counts.
const TILE: usize = 32 * THREADS;
/// Up to this many bins, it counts them in its own memory first.
const SHARED_BINS: usize = 2048;

params! {
    struct Params {
        offset: usize,
        row_len: usize,
        rows: usize,
        bins: usize,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Bincount {
    is_shared: bool,
}

impl Shader for Bincount {
    const NAME: &str = "bincount";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .constant("TILE", TILE)
            .constant("SHARED_BINS", SHARED_BINS)
            .flag("IS_SHARED", self.is_shared)
            .include(include_str!("bincount.wgsl"))
    }
}

pub fn bincount(encoder: &mut Encoder, call: Call) {
    let (buffer, layout) = call.inputs[0].view();
    let (row_len, counts) = (layout.inner_size(), call.targets[0].output.count());
    let rows = layout.count() / row_len;
    let params = Params { offset: layout.offset, row_len, rows, bins: counts / rows };
    clear(encoder, call.outputs[0], counts);
    let shader = Bincount { is_shared: params.bins <= SHARED_BINS };
    encoder.dispatch(shader, &[buffer], call.outputs, &params, rows * row_len.div_ceil(TILE));
}
