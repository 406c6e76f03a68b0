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
/// Nor if the copy, which the tape keeps, has more values than this.
const MAX_STACKED_COUNT: usize = 1 << 23;

/// A norm along the last axis, with its weight and, for a layer norm, its bias.
pub(crate) struct NormParts {
    pub norm: Norm,
    pub parameters: SmallVec<[Tensor; 2]>,
    pub eps: f64,
}

impl Tensor {
    /// [`Tensor::linear`] with each of `weights`, after any norm. All of them have `biases`, or none. `None` unless
    /// that is quicker than one at a time, which is also the way to have the arguments checked.
    #[track_caller]
    pub(crate) fn projected<const N: usize>(
        &self,
        norm: Option<&NormParts>,
        weights: &[Self],
        biases: &[Self],
    ) -> Option<[Self; N]> {
        let parameters = norm.map_or(&[][..], |norm| &norm.parameters);
        let inputs: SmallVec<[_; 6]> =
            [self].into_iter().chain(parameters).chain(weights).collect();
        let width = *self.shape().last()?;
        let mixes = |x: &Self| {
            (x.dtype() == self.dtype() || autocasts([self, x])) && x.device() == self.device()
        };
        let fits = |x: &&Self| mixes(x) && x.shape().last() == Some(&width);
        let are_matrices =
            weights.iter().all(|own| own.ndim() == 2 && own.dtype() == weights[0].dtype());
        let is_bias =
            |(bias, weight): (&Self, &Self)| mixes(bias) && bias.shape() == &weight.shape()[..1];
        let are_valid = self.dtype().is_float()
            && self.numel() > 0
            && are_matrices
            && inputs.iter().all(fits)
            && [0, N].contains(&biases.len())
            && biases.iter().zip(weights).all(is_bias);
        if !are_valid {
            return None;
        }
        let sizes: [_; N] = std::array::from_fn(|at| weights[at].shape()[0]);
        let (rows, outputs) = (self.numel() / width, sizes.iter().sum::<usize>());
        if rows >= MANY_ROWS {
            let gains = norm.is_none()
                && N > 1
                && outputs <= (MAX_STACKED_WIDTHS * width).min(MAX_STACKED_COUNT / width)
                && outputs
                    <= self.device().max_bytes() / self.dtype().register().size() / rows.max(width);
            let stacked = gains.then(|| Self::cat(weights, 0))?;
            let bias = (!biases.is_empty()).then(|| Self::cat(biases, 0));
            return self
                .linear(&stacked, bias.as_ref())
                .split_with_sizes(sizes, -1)
                .try_into()
                .ok();
        }
        let is_inference = !inputs.iter().copied().chain(biases).any(Self::is_traced);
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
        // A sum is rounded once, after its bias.
        let dtype = product_dtype(self);
        let op = Project {
            projections,
            outputs,
            dtype: if biases.is_empty() { dtype } else { dtype.register() },
        };
        let arrays: SmallVec<[_; 6]> = inputs.iter().map(|input| input.whole_batch()).collect();
        Array::support(&op.kernel(), &Vec::from_iter(&op.operands(&arrays)))?;
        let mut parts = apply_fused(op, &inputs).split_with_sizes(sizes, -1);
        for (part, bias) in parts.iter_mut().zip(biases) {
            *part = (&*part + bias).to_dtype(dtype);
        }
        parts.try_into().ok()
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
            .to_dtype(self.dtype)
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
