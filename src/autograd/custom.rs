//! Ops whose rules come from outside the crate.

use std::sync::Arc;

use super::multi::MultiOp;
use super::recording::Replay;
use super::{Derivatives, Saves, Tensor, VmapLevels, recording};
use crate::tensor::{Scope, Site};

/// An op on tensors, which needs no batching rule: under `vmap` the op and its rules run on batched
/// tensors. A rule returns a tensor for every input or output.
pub(crate) trait Custom: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// Everything or nothing. With nothing, `vjp` gets no inputs and no outputs.
    fn saves(&self) -> Saves {
        Saves::NOTHING
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor>;

    fn vjp(&self, inputs: &[Tensor], outputs: &[Tensor], grads: &Derivatives) -> Vec<Tensor>;

    fn jvp(&self, inputs: &[Tensor], outputs: &[Tensor], tangents: &Derivatives) -> Vec<Tensor>;
}

#[track_caller]
pub(crate) fn apply_custom(op: Arc<dyn Custom>, inputs: &[Tensor]) -> Vec<Tensor> {
    let _site = Site::of(op.name()).enter();
    // Under `Randomness::Different` the op may draw for each example, even if no input is batched.
    let first = inputs.first().map(|first| VmapLevels::of_draw(None).mark_shared(first.clone()));
    MultiOp::Custom(op).descend(&Vec::from_iter(first.iter().chain(inputs.iter().skip(1))))
}

/// Runs `function` as an op that refuses any derivative, with the message that `refusal` makes of the
/// name of the missing rule.
#[track_caller]
pub(crate) fn apply_without_rules(
    name: &'static str,
    inputs: &[Tensor],
    function: impl Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
    refusal: impl Fn(&str) -> String + Send + Sync + 'static,
) -> Vec<Tensor> {
    apply_custom(Arc::new(WithoutRules { name, function, refusal }), inputs)
}

struct WithoutRules<F, R> {
    name: &'static str,
    function: F,
    refusal: R,
}

impl<F, R> Custom for WithoutRules<F, R>
where
    F: Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
    R: Fn(&str) -> String + Send + Sync + 'static,
{
    fn name(&self) -> &'static str {
        self.name
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        (self.function)(inputs)
    }

    fn vjp(&self, _: &[Tensor], _: &[Tensor], _: &Derivatives) -> Vec<Tensor> {
        mistake!(Usage, "{}", (self.refusal)("backward"))
    }

    fn jvp(&self, _: &[Tensor], _: &[Tensor], _: &Derivatives) -> Vec<Tensor> {
        mistake!(Usage, "{}", (self.refusal)("jvp"))
    }
}

/// Runs `op` on plain tensors.
#[track_caller]
pub(super) fn run(op: &Arc<dyn Custom>, inputs: &[&Tensor]) -> Vec<Tensor> {
    let (outputs, reads) =
        Reads::during(|| op.run(&Vec::from_iter(inputs.iter().copied().cloned())));
    check_usage!(
        !outputs.iter().any(Tensor::is_traced),
        "{}: its result depends on a tensor that has history or is batched, and is not among \
         its inputs; pass that tensor as an input, or detach it",
        op.name()
    );
    if !reads.any {
        return outputs.iter().map(|output| output.plain().clone()).collect();
    }
    // The recorder cannot follow values through the host. New tensors hide the ops inside this one.
    let outputs = Vec::from_iter(outputs.iter().map(|output| output.whole_batch().clone().into()));
    recording::note(|| Replay::Opaque(op.clone()), inputs, &outputs);
    outputs
}

/// Whether a user's code has taken values out of tensors, where no derivative can follow them.
#[derive(Default)]
pub(crate) struct Reads {
    pub any: bool,
    /// Whether a derivative of such a tensor was being taken.
    pub with_history: bool,
}

pub(super) fn note_read(tensor: &Tensor) {
    for reads in Scope::<Reads>::all() {
        let mut reads = reads.borrow_mut();
        reads.any = true;
        reads.with_history |= tensor.is_traced();
    }
}

impl Reads {
    pub fn during<R>(body: impl FnOnce() -> R) -> (R, Self) {
        let scope = Scope::enter(Self::default());
        (body(), scope.exit())
    }
}
