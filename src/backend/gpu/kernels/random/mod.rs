//! Random numbers from a counter.

use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};
use crate::ir::Distribution;

params! {
    pub struct Params {
        seed: u64,
        /// The first counter, and how many there are.
        counter: u64,
        counters: usize,
    }
}

impl Shader for Distribution {
    const NAME: &str = "random";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .flag("NORMAL", *self == Self::Normal)
            .flag("INTEGERS", *self == Self::Integers)
            .include(include_str!("random.wgsl"))
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    distribution: Distribution,
    [seed, counter]: [u64; 2],
    count: usize,
    output: &GpuBuffer,
) {
    let counters = distribution.counters(count);
    let params = Params { seed, counter, counters };
    encoder.dispatch(distribution, &[], &[output], &params, counters.div_ceil(THREADS));
}
