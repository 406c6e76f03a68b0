//! A norm and the linear layers that read it, in as few kernels as will pay.

use smallvec::SmallVec;

use super::Linear;
use crate::module::is_captured;
use crate::ops::NormParts;
use crate::{Module, Tensor};

pub(crate) trait LastAxisNorm: Module {
    fn normalize(&self, x: &Tensor) -> Tensor;

    /// For `x`, if it has all its parameters.
    fn parts(&self, x: &Tensor) -> Option<NormParts>;
}

/// What each of `layers` makes of `x` after `norm`.
#[track_caller]
pub(crate) fn project<const N: usize>(
    x: &Tensor,
    norm: &impl LastAxisNorm,
    layers: [&Linear; N],
) -> [Tensor; N] {
    let weights: Option<SmallVec<[_; 3]>> =
        layers.iter().map(|layer| layer.plain_weight()).collect();
    let parts = norm.parts(x).filter(|_| !is_captured(norm));
    if let (Some(weights), Some(parts)) = (&weights, &parts)
        && let Some(all) = x.projected(Some(parts), weights)
    {
        return divided(&all, weights, layers);
    }
    let normed = norm.normalize(x);
    match weights.filter(|_| N > 1).and_then(|own| Some((normed.projected(None, &own)?, own))) {
        Some((all, weights)) => divided(&all, &weights, layers),
        None => {
            let mut outputs = Vec::with_capacity(N);
            for layer in layers {
                outputs.push(layer.forward(&normed));
            }
            outputs.try_into().expect("one for each")
        }
    }
}

/// Each layer's part of `all`, with its bias.
fn divided<const N: usize>(all: &Tensor, weights: &[Tensor], layers: [&Linear; N]) -> [Tensor; N] {
    let parts =
        all.split_with_sizes(std::array::from_fn::<_, N, _>(|at| weights[at].shape()[0]), -1);
    std::array::from_fn(|at| match &layers[at].bias {
        Some(bias) => (&parts[at] + bias.value()).to_dtype(all.dtype()),
        None => parts[at].clone(),
    })
}
