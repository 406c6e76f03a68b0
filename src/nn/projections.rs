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
    if let Some(parts) = norm.parts(x).filter(|_| !is_captured(norm))
        && let Some(all) = together(x, Some(&parts), layers)
    {
        return all;
    }
    project_plain(&norm.normalize(x), layers)
}

/// What each of `layers` makes of `x`.
#[track_caller]
pub(crate) fn project_plain<const N: usize>(x: &Tensor, layers: [&Linear; N]) -> [Tensor; N] {
    if N > 1
        && let Some(all) = together(x, None, layers)
    {
        return all;
    }
    let mut outputs = Vec::with_capacity(N);
    for layer in layers {
        outputs.push(layer.forward(x));
    }
    outputs.try_into().expect("one for each")
}

#[track_caller]
fn together<const N: usize>(
    x: &Tensor,
    norm: Option<&NormParts>,
    layers: [&Linear; N],
) -> Option<[Tensor; N]> {
    let weights: SmallVec<[_; 3]> =
        layers.iter().map(|layer| layer.plain_weight()).collect::<Option<_>>()?;
    let biases: SmallVec<[_; 3]> =
        layers.iter().filter_map(|layer| Some(layer.bias.as_ref()?.value())).collect();
    x.projected(norm, &weights, &biases)
}
