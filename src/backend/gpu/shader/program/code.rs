//! What a program's WGSL depends on: the program, and how it reads each input.

use std::sync::Arc;

use crate::ir::{DType, Program};

/// The positions that a program runs on at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Width {
    One,
    /// Four, from a multiple of four.
    Vec4,
}

impl Width {
    pub fn lanes(self) -> usize {
        if self == Self::Vec4 { 4 } else { 1 }
    }
}

/// Where an input's values are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    /// In the words.
    Constant,
    /// They are their own addresses.
    Iota,
    /// In the buffer of this binding.
    Input(u8),
    /// In this output, until it is written.
    Output(u8),
}

/// How a position leads to an input's values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    /// One element, which serves a whole vec4 too.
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
pub struct Load {
    pub dtype: DType,
    pub origin: Origin,
    pub access: Access,
    pub rank: u8,
    /// Whether it depends on a matmul's column alone, which then stands for the position.
    pub by_column: bool,
    pub first_word: u16,
    /// Where its axes are read. Inputs with the same ones read the first's, and so divide only once.
    pub axes_word: u16,
}

/// A program, and how it reads the inputs of each of its parts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Code {
    pub program: Arc<Program>,
    pub width: Width,
    pub loads: Vec<Load>,
}

impl Code {
    /// The inputs of an epilogue that it reads in vectors: those that depend on the column alone, or
    /// else the others.
    pub fn vectors(&self, by_column: bool) -> impl Iterator<Item = usize> {
        let is_wanted =
            move |load: Load| load.access == Access::Vector && load.by_column == by_column;
        (0..self.loads.len()).filter(move |&input| is_wanted(self.loads[input]))
    }

    pub fn is_scattered(&self, input: usize) -> bool {
        let load = self.loads[input];
        load.access == Access::Scattered && load.rank > 1 && !matches!(load.origin, Origin::Iota)
    }
}
