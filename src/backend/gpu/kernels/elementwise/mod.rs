//! Elementwise programs.

use std::sync::Arc;

use super::common::Call;
use crate::backend::Input;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Array, Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, params,
};
use crate::ir::{DType, Layout, Program};

/// The width of a workgroup's tile, where an input is transposed.
const TILE_VEC4S: usize = 8;
const TILE_ROWS: usize = THREADS / TILE_VEC4S;
/// Where there are plenty of blocks for each multiprocessor, a workgroup takes this many, so that fewer
/// workgroups start.
const ROUNDS: usize = 4;
const MIN_BLOCKS_FOR_ROUNDS: usize = 128;

params! {
    struct Part {
        first_workgroup: usize,
        count: usize,
        /// Zero, or the distance between the rows of a tile.
        pitch: usize,
        /// The rounds that a workgroup makes, each over `THREADS` vec4s.
        rounds: usize,
    }

    struct Params {
        parts: Array<Part> [PARTS],
        words: ProgramWords,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Map {
    code: Code,
    parts: usize,
    may_tile: bool,
}

impl Shader for Map {
    const NAME: &str = "map";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .constant("PARTS", self.parts)
            .constant("TILE_VEC4S", TILE_VEC4S)
            .flag("MAY_TILE", self.may_tile)
            .include(include_str!("map.wgsl"))
            .map(&self.code, self.parts)
    }
}

pub(super) fn encode(encoder: &mut Encoder, program: &Arc<Program>, call: Call) {
    let counts = call.targets.iter().step_by(program.outputs.len());
    let counts = Vec::from_iter(counts.map(|target| target.output.count()));
    dispatch(encoder, program, call.inputs, call.outputs, &counts);
}

/// Writes a `view` of an input to `output`, row-major and as `dtype`.
pub(super) fn copy(
    encoder: &mut Encoder,
    input: &Input,
    view: &Layout,
    dtype: DType,
    output: &GpuBuffer,
) {
    let inputs = &[Input { source: input.source.clone(), layout: &view.merged(), ..*input }];
    dispatch(encoder, &Program::cast(input.dtype, dtype), inputs, &[output], &[view.count()]);
}

/// `counts` has the positions of each part.
fn dispatch(
    encoder: &mut Encoder,
    program: &Arc<Program>,
    inputs: &[Input],
    outputs: &[&GpuBuffer],
    counts: &[usize],
) {
    let mut args = ProgramArgs::new(0);
    let code = args.code(program, inputs, Width::Vec4, None);
    let parts = counts.len();
    let mut params = Params { parts: Array::new(), words: args.take_words() };
    let (mut workgroups, reads) = (0, inputs.len() / parts);
    for (part, &count) in counts.iter().enumerate() {
        let scattered =
            (part * reads..(part + 1) * reads).filter(|&input| code.is_scattered(input));
        let pitch = { scattered }.find_map(|input| transposed_pitch(inputs[input].layout));
        let blocks = match pitch {
            Some(pitch) => (count / pitch).div_ceil(TILE_ROWS) * pitch.div_ceil(4 * TILE_VEC4S),
            None => count.div_ceil(4 * THREADS),
        };
        let has_plenty = blocks >= MIN_BLOCKS_FOR_ROUNDS * encoder.capabilities().multiprocessors;
        // Tiles share what they fetch with their neighbours, which must run at the same time.
        let rounds = if has_plenty && pitch.is_none() { ROUNDS } else { 1 };
        let pitch = pitch.unwrap_or(0);
        params.parts.push(Part { first_workgroup: workgroups, count, pitch, rounds });
        workgroups += blocks.div_ceil(rounds);
    }
    let may_tile = (0..inputs.len()).any(|input| code.is_scattered(input));
    let shader = Map { code, parts, may_tile };
    encoder.dispatch(shader, &args.inputs_after(&[]), outputs, &params, workgroups);
}

/// How far apart the output holds values that are neighbours in this input, if that is wider
/// than a tile.
fn transposed_pitch(input: &Layout) -> Option<usize> {
    let moving = (0..input.shape.len()).filter(|&axis| input.strides[axis] != 0);
    let nearest = moving.min_by_key(|&axis| input.strides[axis].abs())?;
    let pitch = input.shape[nearest + 1..].iter().product();
    let is_wide = pitch > 4 * TILE_VEC4S && input.count() / pitch >= TILE_ROWS / 2;
    (input.inner_stride().abs() > 1 && is_wide).then_some(pitch)
}
