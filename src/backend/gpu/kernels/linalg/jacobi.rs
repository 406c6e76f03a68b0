//! Eigenvalues and singular values, by Jacobi's method on a matrix in workgroup memory.

use super::common::{MAX_WIDTH, Params, source, threads_for};
use crate::backend::gpu::kernels::common::Call;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::gpu::shader::{Shader, Source};
use crate::ir::Linalg;

#[derive(PartialEq, Eq, Hash)]
struct Jacobi {
    /// Of the matrix, padded to an even one.
    size: usize,
    is_symmetric: bool,
    bases: usize,
}

impl Jacobi {
    fn new(kernel: Linalg, size: usize) -> Self {
        let is_symmetric = matches!(kernel, Linalg::Eigh { .. });
        Self { size: size.next_multiple_of(2), is_symmetric, bases: kernel.bases() }
    }
}

pub fn fits(kernel: Linalg, size: usize, capabilities: &Capabilities) -> bool {
    const SMALL_ARRAYS_BYTES: usize = 1024;
    let shader = Jacobi::new(kernel, size);
    let bytes = || (1 + shader.bases) * shader.size * (shader.size + 1) * size_of::<f32>();
    size <= MAX_WIDTH && bytes() + SMALL_ARRAYS_BYTES <= capabilities.workgroup_bytes
}

impl Shader for Jacobi {
    const NAME: &str = "jacobi";
    type Params = Params;

    fn source(&self) -> Source {
        source(threads_for((self.size / 2).pow(2)))
            .constant("SIZE", self.size)
            .constant("BASES", self.bases)
            .flag("IS_SYMMETRIC", self.is_symmetric)
            .flag("HAS_LEFT", self.bases > 0)
            .flag("HAS_RIGHT", self.bases > 1)
            .include(include_str!("jacobi.wgsl"))
    }
}

pub fn encode(encoder: &mut Encoder, kernel: Linalg, call: Call) {
    let (buffer, layout) = call.inputs[0].view();
    let (shader, params) = (Jacobi::new(kernel, layout.inner_size()), Params::new([layout; 2], 1));
    encoder.dispatch(shader, &[buffer], call.outputs, &params, params.workgroups());
}
