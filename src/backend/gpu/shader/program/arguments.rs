//! Binds programs to their inputs.

use std::sync::Arc;

use smallvec::SmallVec;

use super::code::{Access, Code, Load, Origin, Width};
use crate::backend::gpu::shader::elements::{self, vec4_aligned};
use crate::backend::gpu::shader::params::ProgramWords;
use crate::backend::{Buffer, Input, Source};
use crate::ir::{Layout, Program};

/// As in `program.wgsl`.
const ZEROS: usize = 4;

/// The buffers and the words of one dispatch, which its programs add to.
pub struct ProgramArgs<'a> {
    pub buffers: SmallVec<[&'a Buffer; 8]>,
    /// The inputs that the kernel binds for itself, before these.
    reserved: usize,
    words: Vec<u32>,
}

impl<'a> ProgramArgs<'a> {
    pub fn new(reserved: usize) -> Self {
        let mut words = Vec::with_capacity(64);
        words.extend([0; ZEROS]);
        Self { buffers: SmallVec::new(), reserved, words }
    }

    /// `columns` is the width of the matrix that an epilogue stores, if it stores one.
    pub fn code(
        &mut self,
        program: &Arc<Program>,
        inputs: &'a [Input],
        width: Width,
        columns: Option<usize>,
    ) -> Code {
        let load = |(index, input): (usize, &'a Input)| {
            let mut layout = input.layout;
            let row;
            let by_column = layout.strides[..] == [0, layout.inner_stride()]
                && Some(layout.inner_size()) == columns;
            if by_column {
                row = layout.without(0);
                layout = &row;
            }
            let access = match width {
                Width::One => Access::Single,
                Width::Vec4 => Access::of(input, layout, program.is_table(index)),
            };
            Load { by_column, ..self.load(input, access, &[layout]) }
        };
        let mut loads = Vec::from_iter(inputs.iter().enumerate().map(load));
        // If one slice starts within a vec4, none is read in vectors. Slices that move from step to
        // step would otherwise need a pipeline for each pattern of alignments.
        let is_vector = |load: &Load| load.access == Access::Vector;
        let mut offsets = inputs.iter().map(|input| input.layout.offset).zip(&loads);
        if offsets.any(|(offset, load)| is_vector(load) && offset % 4 != 0) {
            for (input, load) in inputs.iter().zip(&mut loads) {
                if is_vector(load) && input.layout.offset != 0 {
                    load.access = Access::Scattered;
                }
            }
        }
        for part in loads.chunks_mut(program.input_count.max(1)) {
            let axes =
                |load: &Load| &self.words[load.axes_word.into()..][..2 * usize::from(load.rank)];
            for later in 0..part.len() {
                let own = part[later];
                let same =
                    part[..later].iter().find(|first| own.rank > 1 && axes(first) == axes(&own));
                part[later].axes_word = same.unwrap_or(&own).axes_word;
            }
        }
        Code { program: program.clone(), width, loads }
    }

    /// The code of a reduction's terms, whose runs have `len` of them.
    pub fn terms(&mut self, program: &Arc<Program>, inputs: &'a [Input], len: usize) -> Code {
        let load = |input: &'a Input| {
            let (starts, run) =
                input.layout.split(len).expect("the planner splits only what it can");
            self.load(input, Access::Term(starts.shape.len() as u8), &[&starts, &run])
        };
        let loads = inputs.iter().map(load).collect();
        Code { program: program.clone(), width: Width::One, loads }
    }

    pub fn take_words(&mut self) -> ProgramWords {
        self.words.resize(self.words.len().next_multiple_of(4), 0);
        ProgramWords(std::mem::take(&mut self.words))
    }

    fn load(&mut self, input: &'a Input, access: Access, layouts: &[&Layout]) -> Load {
        let (dtype, first_word) = (input.dtype, self.words.len() as u16);
        let (by_column, axes_word) = (false, first_word + 1);
        let load = |origin, access, rank| Load {
            dtype,
            origin,
            access,
            rank,
            by_column,
            first_word,
            axes_word,
        };
        let origin = match input.source {
            Source::Constant(value) => {
                self.words.extend(elements::words(value, dtype));
                return load(Origin::Constant, Access::Single, 0);
            }
            Source::Iota => Origin::Iota,
            Source::Buffer(_) => Origin::Input(self.binding(input.buffer())),
            Source::Overwritten(output) => Origin::Output(output as u8),
        };
        self.words.push(input.layout.offset as u32);
        let axes = || layouts.iter().flat_map(|layout| layout.shape.iter().zip(&layout.strides));
        self.words.extend(axes().flat_map(|(&size, &stride)| [size as u32, stride as u32]));
        load(origin, access, axes().count() as u8)
    }

    /// Views of one buffer share a binding, since bindings are few.
    fn binding(&mut self, buffer: &'a Buffer) -> u8 {
        let known = self.buffers.iter().position(|known| Arc::ptr_eq(known, buffer));
        if known.is_none() {
            self.buffers.push(buffer);
        }
        (self.reserved + known.map_or(self.buffers.len(), |index| index + 1)) as u8
    }
}

impl Access {
    /// Whatever the offset.
    fn of(input: &Input, layout: &Layout, is_table: bool) -> Self {
        let outer = &layout.strides[..layout.strides.len() - 1];
        let rows_are_vec4s = outer.is_empty() || layout.inner_size().is_multiple_of(4);
        let reads_elements = !is_table && !matches!(input.source, Source::Iota);
        match layout.inner_stride() {
            0 if rows_are_vec4s => Self::Single,
            1 if rows_are_vec4s && reads_elements && vec4_aligned(0, outer) => Self::Vector,
            _ => Self::Scattered,
        }
    }
}
