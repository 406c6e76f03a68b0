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
    let biases: SmallVec<[_; 3]> =
        layers.iter().filter_map(|layer| Some(layer.bias.as_ref()?.value())).collect();
    let parts = norm.parts(x).filter(|_| !is_captured(norm));
    if let (Some(weights), Some(parts)) = (&weights, &parts)
        && let Some(all) = x.projected(Some(parts), weights, &biases)
    {
        return all;
    }
    let normed = norm.normalize(x);
    if let Some(all) =
        weights.filter(|_| N > 1).and_then(|own| normed.projected(None, &own, &biases))
    {
        return all;
    }
    let mut outputs = Vec::with_capacity(N);
    for layer in layers {
        outputs.push(layer.forward(&normed));
    }
    outputs.try_into().expect("one for each")
}
