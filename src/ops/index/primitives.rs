//! Gathering and scattering along one axis. Each is the other's derivative.
//!
//! Positions are i32 and in range. They have the values' rank, and broadcast along the other axes.

use smallvec::SmallVec;

use super::gather::region;
use crate::Tensor;
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, Saves, apply};
use crate::ir::Reducer;
use crate::ops::checks::expect_indexable;
use crate::tensor::Array;

const POSITIONS: Saves = Saves::input(1);

impl Tensor {
    #[track_caller]
    pub(crate) fn gathered(&self, axis: usize, positions: &Self) -> Self {
        apply(Gather { axis }, &[self, positions])
    }

    /// [`Self::gathered`] with one list of positions for all rows.
    #[track_caller]
    pub(in crate::ops) fn selected(&self, axis: usize, positions: &Self) -> Self {
        self.gathered(axis, &positions.along(axis, self.ndim()))
    }

    /// At each of `size` places along `axis`, the sum, maximum or minimum of the values sent there.
    #[track_caller]
    pub(crate) fn scattered(
        &self,
        reducer: Reducer,
        axis: usize,
        positions: &Self,
        size: usize,
    ) -> Self {
        apply(Scatter { reducer, axis, size }, &[self, positions])
    }

    /// This tensor, with `values` at `positions` along `axis`. Those are distinct, but a negative one drops
    /// its value. Along the other axes the values may be fewer, and go to the first places.
    #[track_caller]
    pub(super) fn put(&self, axis: usize, positions: &Self, values: &Self) -> Self {
        expect_indexable("index_put", self.numel());
        apply(Put { axis }, &[self, positions, values])
    }
}

/// The inputs with the batch as their first axis, of size one where they share a value.
pub(super) fn with_batch_axis(inputs: &[Mapped]) -> SmallVec<[Tensor; 2]> {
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

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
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

    fn on_complex(&self) -> OnComplex {
        if self.reducer == Reducer::Sum { OnComplex::ByParts } else { OnComplex::Refuses }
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

struct Put {
    axis: usize,
}

impl Put {
    /// The op with `value` as one input, and zeros as the other.
    fn with_only(&self, input: usize, value: &Tensor, saved: &Saved) -> Tensor {
        let zeros = &value.zeros_of(saved.input_shape(2 - input));
        let [target, values] = if input == 0 { [value, zeros] } else { [zeros, value] };
        target.put(self.axis, saved.input(1), values)
    }
}

impl Primitive for Put {
    fn name(&self) -> &'static str {
        "index_put"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].put(self.axis, inputs[1], inputs[2])
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn saves(&self, _: usize) -> Saves {
        POSITIONS
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        if input == 0 {
            return self.with_only(0, grad, saved);
        }
        let positions = saved.input(1);
        let reached = grad.viewed(region(saved.input_shape(2), self.axis));
        positions.lt(0).where_(0, reached.gathered(self.axis, &positions.clamp_min(0)))
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.with_only(input, tangent, saved)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let batched = Mapped::all_batched(inputs);
        batched[0].put(self.axis + 1, &batched[1], &batched[2])
    }
}
