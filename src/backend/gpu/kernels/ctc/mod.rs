//! The lattice of connectionist temporal classification. A workgroup takes one example through all its steps.

use super::common::Call;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};
use crate::backend::{Input, Operand, Support};

/// Two steps of these fill the 16 KiB that every workgroup may have.
const MAX_STATES: usize = 2048;
/// Lavapipe cuts a thread's loops short after 65,535 passes in all.
const MAX_SOFTWARE_PASSES: usize = 1 << 15;

params! {
    struct Params {
        steps: usize,
        batch: usize,
        classes: usize,
        states: usize,
        /// Where the first four inputs start.
        offsets: [usize; 4],
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Ctc {
    is_backward: bool,
    /// The states of each thread.
    items: usize,
}

impl Shader for Ctc {
    const NAME: &str = "ctc";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .flag("IS_BACKWARD", self.is_backward)
            .flag("HAS_TOTALS", !self.is_backward)
            .constant("ITEMS", self.items)
            .include(include_str!("ctc.wgsl"))
    }
}

pub(super) fn support(inputs: &[Operand], capabilities: &Capabilities) -> Option<Support> {
    let (steps, states) = (inputs[0].layout.shape[0], inputs[1].layout.inner_size());
    let is_too_long = capabilities.is_software && steps > MAX_SOFTWARE_PASSES;
    (states <= MAX_STATES && !is_too_long).then_some(Support::PLAIN)
}

pub(super) fn encode(encoder: &mut Encoder, is_backward: bool, call: Call) {
    let &[steps, batch, classes] = &call.inputs[0].layout.shape[..] else {
        unreachable!("it has three axes")
    };
    let states = call.inputs[1].layout.inner_size();
    let offsets = std::array::from_fn(|input| call.inputs[input].layout.offset);
    let buffers = Vec::from_iter(call.inputs.iter().map(Input::gpu_buffer));
    let shader = Ctc { is_backward, items: states.div_ceil(THREADS).next_power_of_two() };
    encoder.dispatch(
        shader,
        &buffers,
        call.outputs,
        &Params { steps, batch, classes, states, offsets },
        batch,
    );
}
