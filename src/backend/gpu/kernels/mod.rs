//! Turns each kind of kernel into dispatches of the shaders in `wgsl/`.

mod map;
mod matmul;
mod pad;
mod random;
mod reduce;
mod rows;
mod teams;

use super::Memory;
use super::pass::{GpuPass, Params};
use crate::Result;
use crate::backend::Input;
use crate::ir::{DType, Kernel, Output, Scalar, Walk};

/// As in `common.wgsl`.
const THREADS: usize = 256;

pub(super) fn encode(
    pass: &mut GpuPass,
    kernel: &Kernel,
    inputs: &[Input],
    first: &Output,
    outputs: &[&Memory],
) -> Result<()> {
    match kernel {
        Kernel::Map(program) => map::encode(pass, program, inputs, &first.shape, outputs),
        &Kernel::Reduce { reducer, axes } => {
            reduce::encode(pass, reducer, axes, &inputs[0], outputs[0])?
        }
        &Kernel::Matmul { precision, epilogue } => {
            matmul::encode(pass, precision, epilogue, inputs, outputs)?
        }
        Kernel::Pad { window } => pad::encode(pass, window, &inputs[0], first.count(), outputs[0]),
        &Kernel::Random { distribution, seed, counter } => {
            random::encode(pass, distribution, [seed, counter], first.count(), outputs[0]);
        }
        &Kernel::Rows(kernel) => rows::encode(pass, kernel, inputs, outputs),
    }
    Ok(())
}

impl Input<'_> {
    fn memory(&self) -> &Memory {
        super::memory(self.buffer())
    }
}

impl Params {
    /// The `axes` of `axes.wgsl`.
    fn axes(self, walk: &Walk) -> Self {
        walk.sizes.iter().enumerate().fold(self.align(), |params, (axis, &size)| {
            params.sizes([size]).strides(walk.strides.iter().map(|strides| strides[axis])).align()
        })
    }
}

/// Whether steps of these `strides` from `offset` stay on boundaries of four elements.
fn quad_aligned<'a>(offset: usize, strides: impl IntoIterator<Item = &'a isize>) -> bool {
    offset.is_multiple_of(4) && strides.into_iter().all(|stride| stride % 4 == 0)
}

/// The bits of `value` in the type that kernels compute `dtype` in.
fn register_bits(value: Scalar, dtype: DType) -> u32 {
    if dtype.is_float() { (value.to_f64() as f32).to_bits() } else { value.to_i32() as u32 }
}
