//! Random numbers from a counter.

use super::common::Call;
use crate::backend::Input;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};
use crate::ir::Distribution;

params! {
    pub struct Params {
        seed: u64,
        /// The first counter, and how many there are.
        counter: u64,
        counters: usize,
        threshold: u32,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Random {
    distribution: Distribution,
    has_u64: bool,
}

impl Shader for Random {
    const NAME: &str = "random";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .flag("NORMAL", self.distribution == Distribution::Normal)
            .flag("INTEGERS", self.distribution == Distribution::Integers)
            .flag("IS_MASK", self.distribution == Distribution::Kept)
            .philox(self.has_u64)
            .include(include_str!("random.wgsl"))
    }
}

impl Source {
    pub(super) fn philox(self, has_u64: bool) -> Self {
        self.flag("HAS_U64", has_u64).include(include_str!("philox.wgsl"))
    }
}

pub(super) fn encode(encoder: &mut Encoder, distribution: Distribution, call: Call) {
    let constant =
        |index| call.inputs.get(index).map_or(0, |own: &Input| own.constant().to_i64() as u64);
    let [seed, counter, threshold] = [0, 1, 2].map(constant);
    let counters = distribution.counters(call.targets[0].output.count());
    let params = Params { seed, counter, counters, threshold: threshold as u32 };
    let shader = Random { distribution, has_u64: encoder.capabilities().has_u64 };
    encoder.dispatch(shader, &[], call.outputs, &params, counters.div_ceil(THREADS));
}
