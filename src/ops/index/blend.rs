//! Weighted sums of a few gathered values, which is what resampling is. Its rules gather again, so the tape holds no tap.

use super::primitives::with_batch_axis;
use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::Reducer;
use crate::tensor::Array;

/// Up to this many taps are added in one elementwise kernel, and more by a reduction.
const MAX_UNROLLED: usize = 16;

impl Tensor {
    /// For each result along `axis`, the sum of its taps: the values at its i32 `positions`, times its `weights`. A
    /// negative position adds nothing.
    ///
    /// Those two have the taps along `axis`, and then the results along one more axis. They broadcast along the others.
    #[track_caller]
    pub(in crate::ops) fn blended(&self, axis: usize, positions: &Self, weights: &Self) -> Self {
        apply(Blend { axis }, &[self, positions, weights])
    }
}

struct Blend {
    axis: usize,
}

impl Blend {
    /// The value of each tap.
    fn taps(&self, x: &Tensor, positions: &Tensor) -> Tensor {
        let listed = positions.clamp_min(0).flatten(self.axis, self.axis + 1);
        let values = x
            .gathered(self.axis, &listed)
            .unflatten(self.axis, &positions.shape()[self.axis..][..2]);
        positions.lt(0).where_(0, values)
    }
}

impl Primitive for Blend {
    fn name(&self) -> &'static str {
        "blend"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let (axis, &[x, positions, weights]) = (self.axis, inputs) else {
            unreachable!("it has three inputs")
        };
        let [x, positions, weights] =
            [x, positions, weights].map(|input| Tensor::from(input.clone()));
        let terms = |start, len| {
            self.taps(&x, &positions.narrow(axis, start, len)) * weights.narrow(axis, start, len)
        };
        let sum = match positions.shape()[axis] {
            count @ ..=MAX_UNROLLED => (1..count).fold(terms(0, 1), |sum, tap| sum + terms(tap, 1)),
            count => terms(0, count).sum_keepdim(axis),
        };
        sum.without_axes(&[axis]).whole_batch().clone()
    }

    fn saves(&self, input: usize) -> Saves {
        Saves::input(1).and(Saves::input(2 - input))
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let (axis, positions, grad) = (self.axis, saved.input(1), grad.unsqueeze(self.axis));
        if input == 2 {
            return self.taps(saved.input(0), positions) * grad;
        }
        let shares = positions.lt(0).where_(0, grad * saved.input(2)).flatten(axis, axis + 1);
        let listed = positions.clamp_min(0).flatten(axis, axis + 1);
        shares.scattered(Reducer::Sum, axis, &listed, saved.input_shape(0)[axis])
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        match input {
            0 => tangent.blended(self.axis, saved.input(1), saved.input(2)),
            _ => saved.input(0).blended(self.axis, saved.input(1), tangent),
        }
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let batched = with_batch_axis(inputs);
        batched[0].blended(self.axis + 1, &batched[1], &batched[2])
    }
}
