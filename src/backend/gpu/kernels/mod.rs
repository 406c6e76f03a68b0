//! Turns each kind of kernel into dispatches of the shaders in `wgsl/`.

mod attention;
mod custom;
mod elements;
mod folding;
mod fragments;
mod lines;
mod map;
mod matmul;
mod peaks;
mod place;
mod program;
mod random;
mod reduce;
mod rows;
mod sort;
mod teams;
#[cfg(test)]
pub(super) mod testing;

use std::sync::Arc;

use smallvec::SmallVec;

use self::folding::Folding;
use super::Memory;
use super::params::Params;
use super::pass::GpuPass;
use crate::Result;
use crate::backend::{Input, Target};
use crate::ir::{Kernel, Layout, Program, Walk};

/// As in `common.wgsl`.
const THREADS: usize = 256;

pub(super) fn encode(
    pass: &mut GpuPass,
    kernel: &Kernel,
    inputs: &[Input],
    targets: &[Target],
) -> Result<()> {
    let outputs: &[_] =
        &targets.iter().map(|target| super::memory(&target.buffer)).collect::<SmallVec<[_; 4]>>();
    let (first, output) = (targets[0].output, outputs[0]);
    let dtype = first.dtype;
    match *kernel {
        Kernel::Map(ref program) => map::encode(pass, program, inputs, targets, outputs),
        Kernel::Reduce { reduction, ref terms, epilogue: ref program } => {
            let (own, inputs) = inputs.split_at(terms.input_count);
            let (reducer, dtype) = (reduction.reducer, terms.instructions[terms.outputs[0]].dtype);
            let folding = Folding::new(reducer, dtype, reducer.accumulator(dtype))
                .with_moment(reduction.moment);
            let epilogue = Epilogue { program, inputs, outputs };
            reduce::encode(pass, folding, (reduction, first.count()), (terms, own), epilogue)?
        }
        Kernel::Matmul { precision, epilogue: ref program } => {
            let epilogue = Epilogue { program, inputs: &inputs[2..], outputs };
            matmul::encode(pass, precision, [&inputs[0], &inputs[1]], epilogue)?
        }
        Kernel::Place { ref windows } => place::encode(pass, windows, inputs, output),
        Kernel::Update(ref destination) => {
            place::update(pass, destination, inputs, (targets, output))
        }
        Kernel::Fold { axis, spacing } => {
            lines::fold(pass, axis, spacing, &inputs[0], (output, first.shape[axis]))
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
        Kernel::Random(distribution) => {
            let seed_and_counter = [0, 1].map(|input| inputs[input].constant().to_i64() as u64);
            random::encode(pass, distribution, seed_and_counter, first.count(), output)
        }
        Kernel::Attention(attention) => attention::encode(pass, attention, inputs, outputs)?,
        Kernel::Amax => peaks::encode(pass, inputs, output),
        Kernel::Rows(kernel) => rows::encode(pass, kernel, inputs, (outputs, dtype)),
        Kernel::Custom { ref entry, workgroups } => {
            custom::encode(pass, (entry, workgroups), inputs, targets, outputs)?
        }
    }
    Ok(())
}

/// An epilogue, and the buffers that it uses.
#[derive(Clone, Copy)]
struct Epilogue<'a> {
    program: &'a Arc<Program>,
    inputs: &'a [Input<'a>],
    outputs: &'a [&'a Memory],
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
