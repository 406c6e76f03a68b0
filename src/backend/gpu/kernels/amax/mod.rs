//! The greatest magnitude in each span of many vectors, as many to a dispatch as can be bound.

use crate::backend::Input;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Params, Shader, Source};
use crate::ir::Kernel;

#[derive(PartialEq, Eq, Hash)]
struct Peaks {
    parts: usize,
}

impl Shader for Peaks {
    const NAME: &str = "peaks";

    fn source(&self) -> Source {
        let for_each_part = |code: &str| {
            String::from_iter((0..self.parts).map(|part| code.replace("INDEX", &part.to_string())))
        };
        let cases = for_each_part("case INDEXu { return peak_in_INDEX(span); }\n");
        Source::new()
            .constant("PARTS", self.parts)
            .constant("SPAN", Kernel::AMAX_SPAN)
            .include(&include_str!("amax.wgsl").replace("CASES", &cases))
            .include(&for_each_part(include_str!("part.wgsl")))
    }
}

pub(super) fn encode(encoder: &mut Encoder, inputs: &[Input], output: &GpuBuffer) {
    let spans = |input: &Input| input.layout.count().div_ceil(Kernel::AMAX_SPAN);
    let mut first_output = 0;
    for parts in inputs.chunks(encoder.capabilities().usable_bindings() - 1) {
        let groups = parts.iter().map(spans).sum();
        let (mut params, mut first_group) = (Params::default().sizes([first_output, groups]), 0);
        for part in parts {
            params =
                params.align().sizes([first_group, part.layout.offset / 4, part.layout.count()]);
            first_group += spans(part);
        }
        let buffers = Vec::from_iter(parts.iter().map(Input::gpu_buffer));
        encoder.dispatch(
            Peaks { parts: parts.len() },
            &buffers,
            &[output],
            &params.align(),
            groups,
        );
        first_output += groups;
    }
}
