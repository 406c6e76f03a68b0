//! Turns each kind of kernel into dispatches of the shaders in `wgsl/`.

mod elements;
mod folding;
mod lines;
mod map;
mod matmul;
mod place;
mod random;
mod reduce;
mod rows;
mod sort;
mod teams;

use self::folding::Folding;
use super::Memory;
use super::pass::{GpuPass, Params};
use crate::Result;
use crate::backend::Input;
use crate::ir::{Kernel, Layout, Output, Walk};

/// As in `common.wgsl`.
const THREADS: usize = 256;

pub(super) fn encode(
    pass: &mut GpuPass,
    kernel: &Kernel,
    inputs: &[Input],
    first: &Output,
    outputs: &[&Memory],
) -> Result<()> {
    let (dtype, output) = (first.dtype, outputs[0]);
    match *kernel {
        Kernel::Map(ref program) => map::encode(pass, program, inputs, &first.shape, outputs),
        Kernel::Reduce { reducer, axes } => reduce::encode(
            pass,
            Folding::new(reducer, inputs[0].dtype, dtype),
            axes,
            inputs[0].view(),
            output,
        )?,
        Kernel::Matmul { precision, epilogue } => {
            matmul::encode(pass, precision, epilogue, inputs, outputs)?
        }
        Kernel::Place { ref windows } => place::encode(pass, windows, inputs, output),
        Kernel::Fold { axis, spacing } => {
            lines::fold(pass, axis, spacing, inputs[0].view(), (output, first.shape[axis]))
        }
        Kernel::Scatter { reducer, axis } => {
            lines::scatter(pass, reducer, axis, inputs, (output, first.shape[axis]))?
        }
        Kernel::Scan { reducer, axis } => {
            lines::scan(pass, Folding::new(reducer, dtype, dtype), axis, inputs[0].view(), output)?
        }
        Kernel::Sort { descending } => {
            drop(sort::encode(pass, inputs[0].dtype, descending, inputs[0].view(), output)?)
        }
        Kernel::Random { distribution, seed, counter } => {
            random::encode(pass, distribution, [seed, counter], first.count(), output)
        }
        Kernel::Rows(kernel) => rows::encode(pass, kernel, inputs, outputs),
    }
    Ok(())
}

type View<'a> = (&'a Memory, &'a Layout);

impl Input<'_> {
    fn memory(&self) -> &Memory {
        super::memory(self.buffer())
    }

    fn view(&self) -> View<'_> {
        (self.memory(), self.layout)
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
