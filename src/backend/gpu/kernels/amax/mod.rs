//! The greatest magnitude in each span of many vectors, as many to a dispatch as can be bound.

use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Array, Shader, Source, params};
use crate::backend::{Input, Support};
use crate::ir::Kernel;

pub(super) const SUPPORT: Support = Support { row_alignment: Some(4), ..Support::PLAIN };

params! {
    struct Part {
        first_workgroup: usize,
        first_vec4: usize,
        count: usize,
    }

    struct Params {
        first_output: usize,
        workgroups: usize,
        parts: Array<Part> [PARTS],
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Amax {
    parts: usize,
}

impl Shader for Amax {
    const NAME: &str = "amax";
    type Params = Params;

    fn source(&self) -> Source {
        let for_each_part = |code: &str| {
            String::from_iter((0..self.parts).map(|part| code.replace("INDEX", &part.to_string())))
        };
        let cases = for_each_part("case INDEXu { return amax_in_INDEX(span); }\n");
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
        let mut params = Params { first_output, workgroups: 0, parts: Array::new() };
        for part in parts {
            let (first_vec4, count) = (part.layout.offset / 4, part.layout.count());
            params.parts.push(Part { first_workgroup: params.workgroups, first_vec4, count });
            params.workgroups += count.div_ceil(Kernel::AMAX_SPAN);
        }
        let buffers = Vec::from_iter(parts.iter().map(Input::gpu_buffer));
        let shader = Amax { parts: parts.len() };
        encoder.dispatch(shader, &buffers, &[output], &params, params.workgroups);
        first_output += params.workgroups;
    }
}
