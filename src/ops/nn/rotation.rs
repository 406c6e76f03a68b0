//! Turning pairs of values by angles, as rotary position embeddings do.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, Saves, apply_fused};
use crate::ir::Dims;
use crate::tensor::Array;

impl Tensor {
    /// Splits the last axis as the last two of `cos` and `sin` are, and gives `x · cos + partner · sin`. A pair
    /// lies along the very last if it `is_interleaved`, and otherwise along the other. The tables broadcast, and
    /// have the register type. A partner's angle is the negative of a value's own.
    #[track_caller]
    pub(crate) fn rotated(&self, [cos, sin]: &[Self; 2], is_interleaved: bool) -> Self {
        let op = Rotate { is_interleaved };
        if cos.is_traced() || sin.is_traced() {
            return op.define(&[self.clone(), cos.clone(), sin.clone()]);
        }
        apply_fused(op, &[self, cos, sin])
    }
}

struct Rotate {
    is_interleaved: bool,
}

impl Rotate {
    /// The shape in pairs, and the axis of a pair.
    fn paired(&self, x: &[usize], table: &[usize]) -> (Dims, usize) {
        let shape: Dims =
            x[..x.len() - 1].iter().chain(&table[table.len() - 2..]).copied().collect();
        (shape, x.len() - usize::from(!self.is_interleaved))
    }

    fn run(&self, x: &Array, [cos, sin]: [&Array; 2], is_inverse: bool) -> Array {
        let (shape, axis) = self.paired(x.shape(), cos.shape());
        let own = x.reshape(&shape);
        let partner = own.view(own.layout().flip(axis));
        let [turned] = Array::map([&own, &partner, cos, sin], |[own, partner, cos, sin]| {
            let (kept, taken) = (own.widened() * cos, partner.widened() * sin);
            [if is_inverse { kept - taken } else { kept + taken }.cast_like(own)]
        });
        turned.reshape(x.shape())
    }
}

impl Fused for Rotate {
    fn name(&self) -> &'static str {
        "Rope"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (x, cos, sin) = (&inputs[0], &inputs[1], &inputs[2]);
        let (shape, axis) = self.paired(x.shape(), cos.shape());
        let own = x.widened().with_shape(&shape);
        (&own * cos + own.flip(axis) * sin).with_shape(x.shape()).to_dtype(x.dtype())
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::input(1).and(Saves::input(2))
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        Some((self.run(inputs[0], [inputs[1], inputs[2]], false), Residuals::new()))
    }

    fn backward(&self, inputs: &[&Array], _: &[Array], grad: &Array) -> Option<Vec<Array>> {
        Some(vec![self.run(grad, [inputs[1], inputs[2]], true)])
    }
}
