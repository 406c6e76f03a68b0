//! Connects programs to their inputs, for the kernels that run them: maps, reductions and matmuls.

mod text;

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Params, elements, quad_aligned};
use crate::backend::gpu::runtime::Memory;
use crate::backend::{Input, Source};
use crate::ir::{DType, Layout, Program};

/// As in `program.wgsl`.
const ZEROS: usize = 4;

/// The positions that a program runs on at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Width {
    One,
    /// Four, from a multiple of four.
    Quad,
}

impl Width {
    pub fn lanes(self) -> usize {
        if self == Self::Quad { 4 } else { 1 }
    }
}

/// Where an input's values are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// In the words.
    Constant,
    /// They are their own addresses.
    Addresses,
    /// In the buffer of this binding.
    Input(u8),
    /// In this output, until it is written.
    Output(u8),
}

/// How a position leads to an input's values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    /// One element, which serves a whole quad too.
    Single,
    /// Four elements that are one vector.
    Vector,
    /// Four separate elements.
    Scattered,
    /// One term of a reduction. This many axes lead to its run, and the others along it.
    Term(u8),
}

/// An input's words are a constant's bits, or else an offset and the axes of `view.wgsl`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Load {
    dtype: DType,
    origin: Origin,
    access: Access,
    rank: u8,
    /// Whether it depends on a matmul's column alone, which then stands for the position.
    by_column: bool,
    first_word: u16,
}

/// A program, and how it reads the inputs of each of its parts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Code {
    program: Arc<Program>,
    width: Width,
    loads: Vec<Load>,
}

impl Code {
    pub fn width(&self) -> Width {
        self.width
    }

    pub fn needs_checks(&self) -> bool {
        self.program.needs_checks()
    }

    /// The inputs of an epilogue that it reads in vectors: those that depend on the column alone, or
    /// else the others.
    fn vectors(&self, by_column: bool) -> impl Iterator<Item = usize> {
        let is_wanted =
            move |load: Load| load.access == Access::Vector && load.by_column == by_column;
        (0..self.loads.len()).filter(move |&input| is_wanted(self.loads[input]))
    }

    pub fn is_scattered(&self, input: usize) -> bool {
        let load = self.loads[input];
        load.access == Access::Scattered
            && load.rank > 1
            && !matches!(load.origin, Origin::Addresses)
    }
}

/// The buffers and the words of one dispatch, which its programs add to.
pub struct Wiring<'a> {
    pub buffers: SmallVec<[&'a Memory; 8]>,
    /// The first buffers are the kernel's own, bound as it sees fit.
    own: usize,
    words: Vec<u32>,
}

impl<'a> Wiring<'a> {
    pub fn new(own: &[&'a Memory]) -> Self {
        let mut words = Vec::with_capacity(64);
        words.extend([0; ZEROS]);
        Self { buffers: SmallVec::from_slice(own), own: own.len(), words }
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
            let is_table = program.is_table(index);
            let access = if width == Width::One {
                Access::Single
            } else {
                Access::of(input, layout, is_table)
            };
            Load { by_column, ..self.load(input, access, &[layout]) }
        };
        let mut loads = Vec::from_iter(inputs.iter().enumerate().map(load));
        // One slice that starts within a quad makes all go without vectors. Slices that move from
        // step to step would otherwise need a pipeline for each pattern of alignments.
        let moved = || inputs.iter().enumerate().filter(|(_, input)| input.layout.offset != 0);
        if moved().any(|(index, input)| {
            loads[index].access == Access::Vector && input.layout.offset % 4 != 0
        }) {
            for (index, _) in moved() {
                if loads[index].access == Access::Vector {
                    loads[index].access = Access::Scattered;
                }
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
        Code {
            program: program.clone(),
            width: Width::One,
            loads: inputs.iter().map(load).collect(),
        }
    }

    fn load(&mut self, input: &'a Input, access: Access, layouts: &[&Layout]) -> Load {
        let (dtype, first_word) = (input.dtype, self.words.len() as u16);
        let load = Load {
            dtype,
            origin: Origin::Constant,
            access: Access::Single,
            rank: 0,
            by_column: false,
            first_word,
        };
        let origin = match input.source {
            Source::Constant(value) => {
                self.words.extend(elements::words(value, dtype));
                return load;
            }
            Source::Addresses => Origin::Addresses,
            Source::Buffer(_) => Origin::Input(self.binding(input.memory())),
            Source::Overwritten(output) => Origin::Output(output as u8),
        };
        self.words.push(input.layout.offset as u32);
        let mut rank = 0;
        for (&size, &stride) in
            layouts.iter().flat_map(|layout| layout.shape.iter().zip(&layout.strides))
        {
            self.words.extend([size as u32, stride as u32]);
            rank += 1;
        }
        Load { origin, access, rank, ..load }
    }

    /// Views of one buffer share a binding, since bindings are few.
    fn binding(&mut self, memory: &'a Memory) -> u8 {
        let known =
            (self.own..self.buffers.len()).find(|&index| self.buffers[index].id == memory.id);
        if known.is_none() {
            self.buffers.push(memory);
        }
        known.map_or(self.buffers.len(), |index| index + 1) as u8
    }
}

impl Access {
    /// Whatever the offset.
    fn of(input: &Input, layout: &Layout, is_table: bool) -> Self {
        let outer = &layout.strides[..layout.strides.len() - 1];
        let rows_are_quads = outer.is_empty() || layout.inner_size().is_multiple_of(4);
        let reads_elements = !is_table && !matches!(input.source, Source::Addresses);
        match layout.inner_stride() {
            0 if rows_are_quads => Self::Single,
            1 if rows_are_quads && reads_elements && quad_aligned(0, outer) => Self::Vector,
            _ => Self::Scattered,
        }
    }
}

impl Params {
    /// The `words` of `program.wgsl`.
    pub fn words(self, wiring: &Wiring) -> Self {
        self.align().bits(wiring.words.iter().copied()).align()
    }
}
