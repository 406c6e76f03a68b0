//! What launchers are given.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::gpu::runtime::{GpuBuffer, gpu_buffer};
use crate::backend::gpu::shader::ProgramArgs;
use crate::backend::{Input, Target};
use crate::ir::{DType, Layout, Program};

/// What a kernel reads and writes.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub inputs: &'a [Input<'a>],
    pub targets: &'a [Target<'a>],
    /// The buffers to write: those of `targets`, or temporaries in their place.
    pub outputs: &'a [&'a GpuBuffer],
}

/// A program that runs on each result before it is stored, and the buffers that it uses.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub program: &'a Arc<Program>,
    pub inputs: &'a [Input<'a>],
    pub outputs: &'a [&'a GpuBuffer],
}

pub type View<'a> = (&'a GpuBuffer, &'a Layout);

impl<'a> ProgramArgs<'a> {
    /// The inputs of a dispatch: the kernel's own, and then those of its programs.
    pub fn inputs_after(&self, own: &[&'a GpuBuffer]) -> SmallVec<[&'a GpuBuffer; 8]> {
        own.iter().copied().chain(self.buffers.iter().map(|buffer| gpu_buffer(buffer))).collect()
    }
}

impl Input<'_> {
    pub(in crate::backend::gpu) fn view(&self) -> View<'_> {
        (self.gpu_buffer(), self.layout)
    }

    /// As a matmul takes it.
    pub(in crate::backend::gpu) fn operand(&self) -> (&GpuBuffer, &Layout, DType) {
        (self.gpu_buffer(), self.layout, self.dtype)
    }
}
