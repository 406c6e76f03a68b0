//! Writes the WGSL of an elementwise program, around `map.wgsl`.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{GpuPass, Memory, Params, THREADS, elements, quad_aligned};
use crate::backend::gpu::pipelines::{FIRST_OUTPUT_BINDING, Shader};
use crate::backend::gpu::source::{Source, wgsl};
use crate::backend::{self, Input};
use crate::ir::{DType, Instruction, Op, Program, Walk};

/// The width of a workgroup's tile, where an input is transposed.
const TILE_QUADS: usize = 8;
const TILE_ROWS: usize = THREADS / TILE_QUADS;

/// How a thread gets its four values of one input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    /// From the parameters.
    Constant,
    /// They are their own addresses.
    Addresses,
    /// The program adds to four addresses, and reads there.
    Table,
    /// The input has one element.
    Single,
    /// One quad, from an input laid out like the output.
    Dense,
    /// One quad, from wherever the strides lead.
    Quad,
    /// One element for all four.
    Repeated,
    /// Four separate elements.
    Scattered,
}

impl Access {
    fn of(input: &Input, rank: usize, walk: &Walk, index: usize) -> Self {
        let (offset, strides) = (input.layout.offset, &walk.strides[index]);
        let rows_are_quads = walk.inner_size().is_multiple_of(4);
        match (&input.source, walk.inner_stride(index)) {
            (backend::Source::Constant(_), _) => Self::Constant,
            (backend::Source::Addresses, _) => Self::Addresses,
            _ if input.layout.shape.len() > rank => Self::Table,
            _ if strides.iter().all(|&stride| stride == 0) => Self::Single,
            _ if offset.is_multiple_of(4) && input.layout.is_contiguous() => Self::Dense,
            (_, 1) if rows_are_quads && quad_aligned(offset, &strides[..walk.rank() - 1]) => {
                Self::Quad
            }
            (_, 0) if rows_are_quads => Self::Repeated,
            _ => Self::Scattered,
        }
    }

    fn reads_quads(self) -> bool {
        matches!(self, Self::Dense | Self::Quad)
    }

    fn uses_strides(self) -> bool {
        !matches!(self, Self::Constant | Self::Single | Self::Dense)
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
    let access = |(index, input)| Access::of(input, shape.len(), &walk, index);
    let accesses: SmallVec<[_; 12]> = inputs.iter().enumerate().map(access).collect();
    let rank = if accesses.iter().any(|access| access.uses_strides()) { walk.rank() } else { 0 };
    let pitch = transposed_pitch(&walk, &accesses);

    let mut params = Params::default()
        .sizes([walk.count(), pitch.unwrap_or(0)])
        .sizes(walk.sizes[..rank].iter().copied());
    let mut bound = SmallVec::<[(&Memory, bool); 8]>::new();
    let mut loads = SmallVec::new();
    for ((input, access), strides) in inputs.iter().zip(accesses).zip(&walk.strides) {
        let table_stride = input.layout.strides.get(shape.len()).copied().unwrap_or(0);
        let (mut header, mut binding) = ([input.layout.offset as u32, table_stride as u32], 0);
        match input.source {
            backend::Source::Constant(value) => header = elements::words(value, input.dtype),
            backend::Source::Addresses => {}
            backend::Source::Buffer(_) => {
                let wanted = (input.memory(), access.reads_quads());
                let same =
                    |&(memory, quads): &(&Memory, _)| (memory.id, quads) == (wanted.0.id, wanted.1);
                binding = 1 + bound.iter().position(same).unwrap_or_else(|| {
                    bound.push(wanted);
                    bound.len() - 1
                });
            }
        }
        params = params.bits(header).strides(strides[..rank].iter().copied());
        loads.push(Load { dtype: input.dtype, access, binding });
    }
    let groups = match pitch {
        Some(pitch) => (walk.count() / pitch).div_ceil(TILE_ROWS) * pitch.div_ceil(4 * TILE_QUADS),
        None => walk.count().div_ceil(4 * THREADS),
    };
    let buffers: SmallVec<[_; 8]> = bound.iter().map(|&(memory, _)| memory).collect();
    pass.dispatch(
        Map { program: program.clone(), loads, rank },
        &buffers,
        outputs,
        &params,
        groups,
    );
}

/// How far apart the output holds values that are neighbours in some input, if that is wider
/// than a tile.
fn transposed_pitch(walk: &Walk, accesses: &[Access]) -> Option<usize> {
    let scattered = (0..accesses.len()).filter(|&input| accesses[input] == Access::Scattered);
    scattered.filter(|&input| walk.inner_stride(input).abs() > 1).find_map(|input| {
        let strides = &walk.strides[input];
        let nearest = (0..walk.rank())
            .filter(|&axis| strides[axis] != 0)
            .min_by_key(|&axis| strides[axis].abs())?;
        let pitch = walk.sizes[nearest + 1..].iter().product();
        (pitch > 4 * TILE_QUADS && walk.count() / pitch >= TILE_ROWS / 2).then_some(pitch)
    })
}

impl Shader for Map {
    const NAME: &str = "map";

    fn source(&self) -> Source {
        let (mut bindings, mut before, mut each_lane, mut after) = (vec![], vec![], vec![], vec![]);
        for (index, input @ &Load { dtype, access, binding }) in self.loads.iter().enumerate() {
            if binding > bindings.len() {
                let slot = if access.reads_quads() {
                    elements::quad_type(dtype)
                } else {
                    elements::stored_type(dtype)
                };
                bindings.push(format!(
                    "@group(0) @binding({binding}) var<storage, read> input{binding}: array<{slot}>;"
                ));
            }
            before.push(format!("let in{index} = {};", input.for_quad(index)));
        }
        for (position, instruction) in self.program.instructions.iter().enumerate() {
            each_lane.push(format!("let v{position} = {};", self.expression(instruction)));
        }
        for (index, (source, dtype)) in
            self.program.outputs.iter().zip(self.program.output_dtypes()).enumerate()
        {
            let (binding, slot) = (FIRST_OUTPUT_BINDING + index, elements::quad_type(dtype));
            bindings.push(format!(
                "@group(0) @binding({binding}) var<storage, read_write> output{index}: array<{slot}>;"
            ));
            before.push(format!("var out{index}: {slot};"));
            each_lane.push(elements::write(
                dtype,
                &format!("out{index}"),
                "lane",
                &format!("v{source}"),
            ));
            after.push(format!("output{index}[quad] = out{index};"));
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
            .constant("TILE_QUADS", TILE_QUADS)
            .include(wgsl!("map"))
            .include(&bindings.join("\n"))
            .include(&compute)
    }
}

impl Map {
    fn expression(&self, &Instruction { ref op, dtype }: &Instruction) -> String {
        let dtype_of = |position: usize| self.program.instructions[position].dtype;
        match *op {
            Op::Input(index) => self.loads[index].for_lane(index),
            Op::Gather { table, position } => self.loads[table]
                .read(&format!("in{table}[lane] + u32(v{position}) * header({table}u).y")),
            Op::Literal(value) => elements::literal(value, dtype),
            Op::Cast(source) => elements::cast(dtype_of(source), dtype, format!("v{source}")),
            Op::Call(func, ref arguments) => {
                let names: Vec<_> =
                    arguments.iter().map(|argument| format!("v{argument}")).collect();
                let variant = dtype_of(arguments[arguments.len() - 1]).register();
                elements::narrowed(
                    dtype,
                    format!("{}_{variant}({})", func.name(), names.join(", ")),
                )
            }
        }
    }
}

impl Load {
    /// What the thread finds once, as `in{index}`: a value, a quad or four addresses.
    fn for_quad(self, index: usize) -> String {
        let (header, first) =
            (format!("header({index}u)"), format!("address({index}u, 4u * quad)"));
        match self.access {
            Access::Constant => elements::from_words(self.dtype, &header),
            Access::Single => self.read(&format!("{header}.x")),
            Access::Repeated => self.read(&first),
            Access::Dense => format!("input{}[{header}.x / 4u + quad]", self.binding),
            Access::Quad => format!("input{}[{first} / 4u]", self.binding),
            Access::Addresses | Access::Table | Access::Scattered => {
                format!("addresses({index}u, quad)")
            }
        }
    }

    fn for_lane(self, index: usize) -> String {
        match self.access {
            Access::Constant | Access::Single | Access::Repeated => format!("in{index}"),
            Access::Dense | Access::Quad => {
                elements::read(self.dtype, &format!("in{index}"), "lane")
            }
            Access::Addresses => format!("i32(in{index}[lane])"),
            Access::Table | Access::Scattered => self.read(&format!("in{index}[lane]")),
        }
    }

    fn read(self, at: &str) -> String {
        elements::read(self.dtype, &format!("input{}", self.binding), at)
    }
}
