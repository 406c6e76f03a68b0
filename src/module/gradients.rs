//! The parts of the backward pass's API that name parameters, modules or trees.

use rustc_hash::FxHashSet;

use super::{Module, ModuleExt, Param, Tree, Weights};
use crate::autograd::{
    BackwardOptions, GradientKey, Gradients, Key, Tensor, check_like, describe_tape, unused,
};

impl Gradients {
    /// Sets the gradient of `param`, which must have its shape, dtype and device.
    #[track_caller]
    pub fn insert(&mut self, param: &Param, gradient: Tensor) {
        let like = &param.array().into();
        check_like!(gradient, like, "Gradients::insert: {gradient:?} does not fit {param:?}");
        self.set(param.id(), gradient);
    }

    pub(crate) fn keep_only(&mut self, params: &[Param]) {
        let ids = FxHashSet::from_iter(params.iter().map(Param::id));
        self.retain(|id| ids.contains(&id));
    }
}

/// For an optimizer, the gradients that a transform found.
impl From<Weights> for Gradients {
    #[track_caller]
    fn from(weights: Weights) -> Self {
        weights.expect_fit("Gradients::from");
        Self::new(weights.by_param().map(|(param, value)| (param.id(), value.clone())))
    }
}

impl GradientKey for Param {}

impl Key for Param {
    fn node_id(&self) -> Option<u64> {
        Some(self.id())
    }

    fn explain_absence(&self) -> String {
        if self.is_frozen() { format!("{self:?} is frozen") } else { unused(self) }
    }
}

impl BackwardOptions {
    /// Also returns the gradients of these intermediate values: PyTorch's `retain_grad`.
    #[must_use]
    pub fn including(mut self, intermediates: &impl Tree) -> Self {
        intermediates.leaves().iter().for_each(|leaf| self.include(leaf));
        self
    }
}

/// The history of `output` as a Graphviz graph, for `dot -Tsvg`.
///
/// Each op shows its shape, your line, and what it saves for the backward pass. The parameters of
/// `module` show their names; pass `&()` if there is none. Inside `grad`, it is that transform's tape.
#[must_use]
#[track_caller]
pub fn to_dot(output: &Tensor, module: &(impl Module + ?Sized)) -> String {
    let names = module.named_parameters().into_iter().map(|(name, param)| (param.id(), name));
    describe_tape(output, &names.collect())
}
