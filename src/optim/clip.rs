//! Clipping gradients.

use crate::tensor::Site;
use crate::{DType, Gradients, Module, ModuleExt, Tensor};

/// Scales the gradients of `module` so that their joint L2 norm is at most `max_norm`, and returns the
/// norm that they had. Nothing is read back, so the host does not wait.
///
/// As in PyTorch, a norm that is NaN makes every gradient NaN.
#[track_caller]
pub fn clip_grad_norm(
    module: &(impl Module + ?Sized),
    gradients: &mut Gradients,
    max_norm: f64,
) -> Tensor {
    const OP: &str = "clip_grad_norm";
    let _site = Site::of(OP).enter();
    check_value!(max_norm >= 0.0, "{OP}: max_norm must not be negative, but is {max_norm}");
    let found = Vec::from_iter(module.parameters().into_iter().filter_map(|param| {
        gradients.get(&param).cloned().filter(|_| !param.is_frozen()).map(|own| (param, own))
    }));
    check_usage!(!found.is_empty(), "{OP}: no parameter of this module has a gradient");
    let device = found[0].1.device().clone();
    let all_wide = found.iter().all(|(_, gradient)| gradient.dtype().to_real() == DType::F64);
    let dtype = if all_wide { DType::F64 } else { DType::F32 };
    let own_norm = |(_, gradient): &(_, Tensor)| {
        gradient.widened().norm(2.0, ..).to_dtype(dtype).to_device(&device)
    };
    let norm = Tensor::stack(&Vec::from_iter(found.iter().map(own_norm)), 0).norm(2.0, ..);
    let scale = ((&norm + 1e-6).reciprocal() * max_norm).clamp_max(1.0);
    for (param, gradient) in found {
        let clipped = gradient.widened() * scale.to_device(gradient.device());
        gradients.insert(&param, clipped.to_dtype(gradient.dtype()));
    }
    norm
}
