//! Random numbers from a counter.

use super::common::Call;
use crate::backend::gpu::runtime::Encoder;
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

pub(super) fn encode(encoder: &mut Encoder, distribution: Distribution, call: Call) {
    let [seed, counter] = [0, 1].map(|input| call.inputs[input].constant().to_i64() as u64);
    let counters = distribution.counters(call.targets[0].output.count());
    let params = Params { seed, counter, counters };
    encoder.dispatch(distribution, &[], call.outputs, &params, counters.div_ceil(THREADS));
}
