//! Linear layers that share their input, as the queries, keys and values do, and the norm before them.

use smallvec::SmallVec;

use super::by_rows::rows_of;
use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{DType, Dims, Kernel, Norm, Output, Program, Projections};
use crate::ops::autocast::{autocasts, product_dtype};
use crate::tensor::Array;

/// With this many rows, one wide matmul gains more than it costs to copy the weights side by side.
const MANY_ROWS: usize = 1024;
/// But not if each is this wide already, in multiples of the input's width.
const MAX_STACKED_WIDTHS: usize = 3;

/// A norm along the last axis, with its weight and, for a layer norm, its bias.
pub(crate) struct NormParts {
    pub norm: Norm,
    pub parameters: SmallVec<[Tensor; 2]>,
    pub eps: f64,
}

impl Tensor {
    /// [`Tensor::linear`] with each of `weights`, side by side, and after any norm. `None` unless that is quicker
    /// than one at a time, which is also the way to have the arguments checked.
    #[track_caller]
    pub(crate) fn projected(&self, norm: Option<&NormParts>, weights: &[Self]) -> Option<Self> {
        let parameters = norm.map_or(&[][..], |norm| &norm.parameters);
        let inputs: SmallVec<[_; 6]> =
            [self].into_iter().chain(parameters).chain(weights).collect();
        let width = *self.shape().last()?;
        let fits = |x: &&Self| {
            (x.dtype() == self.dtype() || autocasts([self, x]))
                && x.device() == self.device()
                && x.shape().last() == Some(&width)
        };
        let are_matrices =
            weights.iter().all(|own| own.ndim() == 2 && own.dtype() == weights[0].dtype());
        if !(self.dtype().is_float() && self.numel() > 0 && are_matrices && inputs.iter().all(fits))
        {
            return None;
        }
        let outputs = weights.iter().map(|weight| weight.shape()[0]).sum::<usize>();
        if self.numel() / width >= MANY_ROWS {
            let gains =
                norm.is_none() && weights.len() > 1 && outputs <= MAX_STACKED_WIDTHS * width;
            return gains.then(|| self.linear(&Self::cat(weights, 0), None));
        }
        let is_inference = !inputs.iter().any(|input| input.is_traced());
        if !is_inference
            || weights.len() > Projections::MAX_WEIGHTS
            || parameters.iter().any(|own| own.ndim() != 1)
        {
            return None;
        }
        let projections = Projections {
            norm: norm.map(|own| (own.norm, own.eps.into())),
            weights: weights.len(),
        };
        let op = Project { projections, outputs, dtype: product_dtype(self) };
        let arrays: SmallVec<[_; 6]> = inputs.iter().map(|input| input.whole_batch()).collect();
        Array::support(&op.kernel(), &Vec::from_iter(&op.operands(&arrays)))?;
        Some(apply_fused(op, &inputs))
    }
}

struct Project {
    projections: Projections,
    outputs: usize,
    dtype: DType,
}

impl Project {
    fn kernel(&self) -> Kernel {
        Kernel::Projections { projections: self.projections, epilogue: Program::result(DType::F32) }
    }

    fn operands(&self, inputs: &[&Array]) -> SmallVec<[Array; 6]> {
        inputs.iter().map(|&x| if x.shape().len() == 2 { x.clone() } else { rows_of(x) }).collect()
    }
}

impl Fused for Project {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (rows, weights) = self.projections.split(inputs);
        let x = match self.projections.norm {
            Some((Norm::Rms, eps)) => rows[0].rms_norm(rows.get(1), eps.to_f64()),
            Some((Norm::Layer, eps)) => rows[0].layer_norm(rows.get(1), rows.get(2), eps.to_f64()),
            None => rows[0].clone(),
        };
        Tensor::cat(&Vec::from_iter(weights.iter().map(|weight| x.linear(weight, None))), -1)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let (kernel, mut operands) = (self.kernel(), self.operands(inputs));
        let support = Array::support(&kernel, &Vec::from_iter(&operands))?;
        let rows = operands.len() - self.projections.weights;
        operands[..rows].iter_mut().for_each(|own| *own = own.converted_for(&support));
        let mut shape = Dims::from_slice(inputs[0].shape());
        *shape.last_mut().expect("it has axes") = self.outputs;
        let output = Output::new(DType::F32, &[operands[0].shape()[0], self.outputs]);
        let [sums] = Array::launch_converted(kernel, &support, operands, &[], [output]);
        Some((sums.cast(self.dtype).reshape(&shape), Residuals::new()))
    }

    fn backward(&self, _: &[&Array], _: &[Array], _: &Array) -> Option<Vec<Array>> {
        None
    }
}
