//! Writes the WGSL of an elementwise program, around `map.wgsl`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{GpuPass, Memory, Params, THREADS, quad_aligned};
use crate::backend::gpu::pipelines::{FIRST_OUTPUT_BINDING, Shader};
use crate::backend::gpu::source::{Source, wgsl};
use crate::backend::{self, Input};
use crate::ir::{DType, Instruction, Op, Program, Walk};

/// How a thread gets its four values of one input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    /// From the parameters.
    Constant,
    /// The input has one element.
    Single,
    /// One vector, from an input laid out like the output.
    Dense,
    /// One vector, from wherever the strides lead.
    Vector,
    /// One element for all four.
    Repeated,
    /// Four separate elements.
    Scattered,
}

impl Access {
    fn of(input: &Input, walk: &Walk, index: usize) -> Self {
        let (offset, strides) = (input.layout.offset, &walk.strides[index]);
        let rows_are_quads = walk.inner_size().is_multiple_of(4);
        match walk.inner_stride(index) {
            _ if matches!(input.source, backend::Source::Constant(_)) => Self::Constant,
            _ if strides.iter().all(|&stride| stride == 0) => Self::Single,
            _ if offset.is_multiple_of(4) && input.layout.is_contiguous() => Self::Dense,
            1 if rows_are_quads && quad_aligned(offset, &strides[..walk.rank() - 1]) => {
                Self::Vector
            }
            0 if rows_are_quads => Self::Repeated,
            _ => Self::Scattered,
        }
    }

    fn reads_vectors(self) -> bool {
        matches!(self, Self::Dense | Self::Vector)
    }

    fn uses_strides(self) -> bool {
        matches!(self, Self::Vector | Self::Repeated | Self::Scattered)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Load {
    dtype: DType,
    access: Access,
    /// Which bound buffer it reads, from 1. Views of one buffer share it, since bindings are few.
    binding: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct Map {
    program: Arc<Program>,
    loads: SmallVec<[Load; 12]>,
    /// Zero where no input uses strides, so that such shapes share one pipeline.
    rank: usize,
}

pub(super) fn encode(
    pass: &mut GpuPass,
    program: &Arc<Program>,
    inputs: &[Input],
    shape: &[usize],
    outputs: &[&Memory],
) {
    let walk = Walk::new(shape, inputs.iter().map(|input| &input.layout.strides[..]));
    let accesses = inputs.iter().enumerate().map(|(index, input)| Access::of(input, &walk, index));
    let accesses: SmallVec<[_; 12]> = accesses.collect();
    let rank = if accesses.iter().any(|access| access.uses_strides()) { walk.rank() } else { 0 };

    let mut params =
        Params::default().sizes([walk.count()]).sizes(walk.sizes[..rank].iter().copied());
    let mut bound = SmallVec::<[(&Memory, bool); 8]>::new();
    let mut loads = SmallVec::new();
    for ((input, access), strides) in inputs.iter().zip(accesses).zip(&walk.strides) {
        let (first_word, binding) = match input.source {
            backend::Source::Constant(value) => (super::register_bits(value, input.dtype), 0),
            backend::Source::Buffer(_) => {
                let wanted = (input.memory(), access.reads_vectors());
                let same = |&(memory, vectors): &(&Memory, _)| {
                    (memory.id, vectors) == (wanted.0.id, wanted.1)
                };
                let index = bound.iter().position(same).unwrap_or_else(|| {
                    bound.push(wanted);
                    bound.len() - 1
                });
                (input.layout.offset as u32, index + 1)
            }
        };
        params = params.bits([first_word]).strides(strides[..rank].iter().copied());
        loads.push(Load { dtype: input.dtype, access, binding });
    }
    let buffers: SmallVec<[_; 8]> = bound.iter().map(|&(memory, _)| memory).collect();
    let shader = Map { program: program.clone(), loads, rank };
    pass.dispatch(shader, &buffers, outputs, &params, walk.count().div_ceil(4 * THREADS));
}

impl Shader for Map {
    const NAME: &str = "map";

    fn source(&self) -> Source {
        let (mut bindings, mut before, mut each_lane, mut after) = (vec![], vec![], vec![], vec![]);
        for (index, &input) in self.loads.iter().enumerate() {
            if input.binding > bindings.len() {
                let (binding, slot) =
                    (input.binding, stored_type(input.dtype, input.access.reads_vectors()));
                bindings.push(format!(
                    "@group(0) @binding({binding}) var<storage, read> input{binding}: array<{slot}>;"
                ));
            }
            before.push(format!("let in{index} = {};", load(index, input)));
        }
        for (position, instruction) in self.program.instructions.iter().enumerate() {
            each_lane
                .push(format!("let v{position} = {};", expression(&self.program, instruction)));
        }
        for (index, (source, dtype)) in
            self.program.outputs.iter().zip(self.program.output_dtypes()).enumerate()
        {
            let (binding, slot) = (FIRST_OUTPUT_BINDING + index, stored_type(dtype, true));
            bindings.push(format!(
                "@group(0) @binding({binding}) var<storage, read_write> output{index}: array<{slot}>;"
            ));
            before.push(format!("var out{index}: vec4<{}>;", dtype.register()));
            each_lane.push(format!("out{index}[lane] = v{source};"));
            let pack = if dtype.size() == 1 { "pack_bytes" } else { "" };
            after.push(format!("output{index}[quad] = {pack}(out{index});"));
        }
        let compute = format!(
            "fn compute(quad: u32) {{\n{}\n@unroll for (var lane = 0u; lane < 4u; lane++) {{\n{}\n}}\n{}\n}}",
            before.join("\n"),
            each_lane.join("\n"),
            after.join("\n"),
        );
        Source::new()
            .constant("INPUTS", self.loads.len())
            .constant("RANK", self.rank)
            .include(wgsl!("scalar"))
            .include(wgsl!("map"))
            .include(&bindings.join("\n"))
            .include(&compute)
    }
}

/// WGSL has no bytes, so four share a word.
fn stored_type(dtype: DType, as_quads: bool) -> String {
    match (dtype.size(), as_quads) {
        (1, _) => "u32".into(),
        (_, true) => format!("vec4<{dtype}>"),
        (_, false) => dtype.to_string(),
    }
}

/// An expression for the thread's four values of an input.
fn load(index: usize, Load { dtype, access, binding }: Load) -> String {
    let element = |at: String| match dtype.size() {
        1 => format!("byte_of(input{binding}[{at} / 4u], {at})"),
        _ => format!("input{binding}[{at}]"),
    };
    let vector = |slot: String| match dtype.size() {
        1 => format!("unpack_bytes(input{binding}[{slot}])"),
        _ => format!("input{binding}[{slot}]"),
    };
    let address = |lane: usize| format!("address({index}u, 4u * quad + {lane}u)");
    match access {
        Access::Constant => format!("vec4(bitcast<{}>(offset({index}u)))", dtype.register()),
        Access::Single => format!("vec4({})", element(format!("offset({index}u)"))),
        Access::Dense => vector(format!("offset({index}u) / 4u + quad")),
        Access::Vector => vector(format!("{} / 4u", address(0))),
        Access::Repeated => format!("vec4({})", element(address(0))),
        Access::Scattered => format!("vec4({})", [0, 1, 2, 3].map(address).map(element).join(", ")),
    }
}

fn expression(program: &Program, Instruction { op, dtype }: &Instruction) -> String {
    let register_of = |position: usize| program.instructions[position].dtype.register();
    let value = match op {
        Op::Input(index) => return format!("in{index}[lane]"),
        Op::Literal(value) => format!("{}({value})", dtype.register()),
        &Op::Cast(source) => match (register_of(source), dtype) {
            (DType::F32, DType::Bool) => format!("ne_f32(v{source}, 0.0)"),
            (DType::F32, DType::I32 | DType::U8) => format!("to_i32(v{source})"),
            _ => format!("{}(v{source})", dtype.register()),
        },
        Op::Call(func, arguments) => {
            let names: Vec<_> = arguments.iter().map(|argument| format!("v{argument}")).collect();
            let variant = register_of(arguments[arguments.len() - 1]);
            format!("{}_{variant}({})", func.name(), names.join(", "))
        }
    };
    match dtype {
        DType::U8 => format!("{value} & 0xff"),
        DType::Bool => format!("i32({value} != 0)"),
        DType::F32 | DType::F64 | DType::I32 => value,
    }
}
