//! The greatest magnitude in each span of many vectors, as many to a dispatch as can be bound.

use crate::backend::Input;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Array, Shader, Source, params};
use crate::ir::Kernel;

params! {
    struct Part {
        first_group: usize,
        first_quad: usize,
        count: usize,
    }

    struct Params {
        first_output: usize,
        groups: usize,
        parts: Array<Part> [PARTS],
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Peaks {
    parts: usize,
}

impl Shader for Peaks {
    const NAME: &str = "peaks";
    type Params = Params;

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
    let mut first_output = 0;
    for parts in inputs.chunks(encoder.capabilities().usable_bindings() - 1) {
        let mut params = Params { first_output, groups: 0, parts: Array::new() };
        for part in parts {
            let (first_quad, count) = (part.layout.offset / 4, part.layout.count());
            params.parts.push(Part { first_group: params.groups, first_quad, count });
            params.groups += count.div_ceil(Kernel::AMAX_SPAN);
        }
        let buffers = Vec::from_iter(parts.iter().map(Input::gpu_buffer));
        encoder.dispatch(Peaks { parts: parts.len() }, &buffers, &[output], &params, params.groups);
        first_output += params.groups;
    }
}
