//! Random numbers from a counter.

use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Params, Shader, Source, THREADS};
use crate::ir::Distribution;

impl Shader for Distribution {
    const NAME: &str = "random";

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
    seed_and_counter: [u64; 2],
    count: usize,
    output: &GpuBuffer,
) {
    let words = seed_and_counter.into_iter().flat_map(|wide| [wide as u32, (wide >> 32) as u32]);
    let counters = distribution.counters(count);
    let params = Params::default().bits(words).sizes([counters]);
    encoder.dispatch(distribution, &[], &[output], &params, counters.div_ceil(THREADS));
}
