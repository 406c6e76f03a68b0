//! Gathering and scattering along one axis. Each is the other's derivative.
//!
//! Positions are i32 and in range. They have the values' rank, and broadcast along the other axes.

use smallvec::SmallVec;

use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::Reducer;
use crate::tensor::Array;

const POSITIONS: Saves = Saves::input(1);

impl Tensor {
    #[track_caller]
    pub(in crate::ops) fn gathered(&self, axis: usize, positions: &Self) -> Self {
        apply(Gather { axis }, &[self, positions])
    }

    /// [`Self::gathered`] with one list of positions for every line.
    #[track_caller]
    pub(in crate::ops) fn selected(&self, axis: usize, positions: &Self) -> Self {
        self.gathered(axis, &positions.along(axis, self.ndim()))
    }

    /// At each of `size` places along `axis`, the sum, maximum or minimum of the values sent there.
    #[track_caller]
    pub(super) fn scattered(
        &self,
        reducer: Reducer,
        axis: usize,
        positions: &Self,
        size: usize,
    ) -> Self {
        apply(Scatter { reducer, axis, size }, &[self, positions])
    }
}

/// The inputs with the batch as their first axis, of size one where they share a value.
fn with_batch_axis(inputs: &[Mapped]) -> SmallVec<[Tensor; 2]> {
    let raised = |input: &Mapped| {
        if input.is_batched { input.value.clone() } else { input.value.unsqueeze(0) }
    };
    inputs.iter().map(raised).collect()
}

struct Gather {
    axis: usize,
}

impl Primitive for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].gather(self.axis, inputs[1])
    }

    fn saves(&self, _: usize) -> Saves {
        POSITIONS
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad.scattered(Reducer::Sum, self.axis, saved.input(1), saved.input_shape(0)[self.axis])
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        tangent.gathered(self.axis, saved.input(1))
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let axis = self.axis;
        if inputs[0].is_batched {
            let batched = with_batch_axis(inputs);
            return batched[0].gathered(axis + 1, &batched[1]);
        }
        // One longer list of positions, so that a shared table has one gradient, not one an example.
        let positions = inputs[1].value.movedim(0, axis);
        let gathered = inputs[0].value.gathered(axis, &positions.flatten(axis, axis + 1));
        let shape = gathered.shape();
        let split =
            [&shape[..axis], &positions.shape()[axis..axis + 2], &shape[axis + 1..]].concat();
        gathered.with_shape(&split).movedim(axis, 0)
    }
}

#[derive(Clone, Copy)]
struct Scatter {
    reducer: Reducer,
    axis: usize,
    size: usize,
}

impl Scatter {
    fn sum(&self, values: &Tensor, saved: &Saved) -> Tensor {
        values.scattered(Reducer::Sum, self.axis, saved.input(1), self.size)
    }

    /// `change` times each value's share of its place. Those that attain an extreme share it equally.
    fn weighted(&self, change: Tensor, saved: &Saved) -> Tensor {
        if self.reducer == Reducer::Sum {
            return change;
        }
        let (values, positions) = (saved.input(0), saved.input(1));
        let attains = values.eq(saved.output().gathered(self.axis, positions));
        let attains = attains.to_dtype(values.dtype().register());
        let shares = &attains / self.sum(&attains, saved).gathered(self.axis, positions);
        change * shares.to_dtype(values.dtype())
    }
}

impl Primitive for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].scatter(self.reducer, self.axis, inputs[1], self.size)
    }

    fn saves(&self, _: usize) -> Saves {
        if self.reducer == Reducer::Sum { POSITIONS } else { Saves::EVERYTHING }
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        self.weighted(grad.gathered(self.axis, saved.input(1)), saved)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.sum(&self.weighted(tangent.clone(), saved), saved)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let batched = with_batch_axis(inputs);
        apply(Self { axis: self.axis + 1, ..*self }, &[&batched[0], &batched[1]])
    }
}
