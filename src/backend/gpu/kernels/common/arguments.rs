//! What launchers are given.

use std::sync::Arc;

use crate::backend::Input;
use crate::backend::gpu::runtime::Memory;
use crate::ir::{Layout, Program};

/// A program that runs on each result before it is stored, and the buffers that it uses.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub program: &'a Arc<Program>,
    pub inputs: &'a [Input<'a>],
    pub outputs: &'a [&'a Memory],
}

pub type View<'a> = (&'a Memory, &'a Layout);

impl Input<'_> {
    pub(in crate::backend::gpu) fn view(&self) -> View<'_> {
        (self.memory(), self.layout)
    }
}
