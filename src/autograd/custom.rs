//! Ops whose rules come from outside the crate, and which may have several outputs.

use std::sync::Arc;

use super::apply::{Inputs, newest_level, values_below};
use super::custom_batch::Vmapped;
use super::node::{Node, Op};
use super::{Examples, Mode, Reads, Role, Saved, Saves, Tensor, recording};
use crate::tensor::Site;

/// In a list of gradients or tangents, `None` and all beyond its end stand for zeros. A rule returns
/// a tensor for every place. Under `vmap`, all three run on batched tensors.
pub(crate) trait Custom: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// If not, `vjp` gets no inputs and no outputs.
    fn saves(&self) -> bool;

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor>;

    fn vjp(&self, inputs: &[Tensor], outputs: &[Tensor], grads: &[Option<Tensor>]) -> Vec<Tensor>;

    fn jvp(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        tangents: &[Option<Tensor>],
    ) -> Vec<Tensor>;
}

#[track_caller]
pub(crate) fn apply_custom(op: Arc<dyn Custom>, inputs: &[Tensor]) -> Vec<Tensor> {
    let _site = Site::of(op.name()).enter();
    // Where every draw differs, the op may draw for examples that its inputs know nothing of.
    let first = inputs.first().map(|first| Examples::of_draw(None).sharing(first.clone()));
    descend(op, &Vec::from_iter(first.iter().chain(inputs.iter().skip(1))))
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

    fn saves(&self) -> bool {
        false
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        (self.function)(inputs)
    }

    fn vjp(&self, _: &[Tensor], _: &[Tensor], _: &[Option<Tensor>]) -> Vec<Tensor> {
        panic!("{}", (self.refusal)("backward"))
    }

    fn jvp(&self, _: &[Tensor], _: &[Tensor], _: &[Option<Tensor>]) -> Vec<Tensor> {
        panic!("{}", (self.refusal)("jvp"))
    }
}

/// As for a primitive: handles the newest level among the inputs, and recurses for the older ones.
#[track_caller]
fn descend(op: Arc<dyn Custom>, inputs: &[&Tensor]) -> Vec<Tensor> {
    let inputs: Inputs = inputs.iter().map(|input| input.awake()).collect();
    let owned = |values: &[&Tensor]| Vec::from_iter(values.iter().copied().cloned());
    let Some(level) = newest_level(&inputs) else {
        let (outputs, reads) = Reads::during(|| op.run(&owned(&inputs)));
        assert!(
            !outputs.iter().any(Tensor::is_traced),
            "{}: its result depends on a tensor that has history or is batched, and is not among \
             its inputs; pass that tensor as an input, or detach it",
            op.name()
        );
        let outputs = Vec::from_iter(outputs.iter().map(|output| output.core().clone()));
        return if reads.any { recording::note_opaque(&op, &inputs, &outputs) } else { outputs };
    };
    let values = values_below(level, &inputs);
    match level.mode {
        Mode::Batch => {
            level.expect_running(op.name());
            let op = Arc::new(Vmapped::new(op, level, &inputs));
            // The op's own run over the examples stands in for this level.
            let _running = Examples::running().without(level).enter();
            let outputs = descend(op.clone(), &values);
            outputs.into_iter().map(|output| Tensor::traced(level, output, op.role())).collect()
        }
        Mode::Reverse => {
            let outputs = descend(op.clone(), &values);
            let saves = if op.saves() { Saves::EVERYTHING } else { Saves::NOTHING };
            let saved = Saved::new(saves, &values, &outputs);
            let node = Node::of_op(Op::Custom(op, Default::default()), level, &inputs, &[], saved);
            (0..).zip(outputs).map(|(index, output)| node.output(level, index, output)).collect()
        }
        Mode::Forward => {
            let outputs = descend(op.clone(), &values);
            let tangents = Vec::from_iter(
                inputs.iter().map(|own| own.trace_at(level)?.role.tangent().cloned()),
            );
            let tangents = op.jvp(&owned(&values), &outputs, &tangents);
            let traced = |(output, tangent): (Tensor, Tensor)| match output.dtype().is_float() {
                true => Tensor::traced(level, output, Role::Forward(tangent)),
                false => output,
            };
            outputs.into_iter().zip(tangents).map(traced).collect()
        }
    }
}
