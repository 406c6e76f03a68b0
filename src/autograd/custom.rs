//! Ops whose rules come from outside the crate, and which may have several outputs.

use std::sync::Arc;

use super::apply::{Inputs, newest_level, values_below};
use super::node::{Node, Op};
use super::{Mapped, Mode, Role, Saved, Saves, Tensor, Transform};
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
    descend(op, &Vec::from_iter(inputs))
}

/// As for a primitive: handles the newest level among the inputs, and recurses for the older ones.
#[track_caller]
fn descend(op: Arc<dyn Custom>, inputs: &[&Tensor]) -> Vec<Tensor> {
    let inputs: Inputs = inputs.iter().map(|input| input.awake()).collect();
    let owned = |values: &[&Tensor]| Vec::from_iter(values.iter().copied().cloned());
    let Some(level) = newest_level(&inputs) else {
        let outputs = Vec::from_iter(op.run(&owned(&inputs)).iter().map(|y| y.awake().clone()));
        assert!(
            outputs.iter().all(|output| output.trace().is_none()),
            "{}: its result depends on a tensor that has history or is batched, and is not among \
             its inputs; pass that tensor as an input, or detach it",
            op.name()
        );
        return outputs;
    };
    let values = values_below(level, &inputs);
    let roles = inputs.iter().map(|input| input.trace_at(level).map(|trace| &trace.role));
    match level.mode {
        Mode::Batch => {
            level.expect_running(op.name());
            let is_batched = Vec::from_iter(roles.map(|role| role.is_some()));
            let leader = is_batched.iter().position(|&is| is).expect("an input has this level");
            let size = values[leader].shape()[0];
            let outputs = descend(Arc::new(Vmapped { op, is_batched, size }), &values);
            outputs.into_iter().map(|output| Tensor::traced(level, output, Role::Batch)).collect()
        }
        Mode::Reverse => {
            let outputs = descend(op.clone(), &values);
            let saves = if op.saves() { Saves::EVERYTHING } else { Saves::NOTHING };
            let saved = Saved::new(saves, &values, &outputs);
            let node = Node::of_op(Op::Custom(op), level, &inputs, &[], saved);
            (0..).zip(outputs).map(|(index, output)| node.output(level, index, output)).collect()
        }
        Mode::Forward => {
            let outputs = descend(op.clone(), &values);
            let tangents = Vec::from_iter(roles.map(|role| role?.tangent().cloned()));
            let tangents = op.jvp(&owned(&values), &outputs, &tangents);
            let traced = |(output, tangent): (Tensor, Tensor)| match output.dtype().is_float() {
                true => Tensor::traced(level, output, Role::Forward(tangent)),
                false => output,
            };
            outputs.into_iter().zip(tangents).map(traced).collect()
        }
    }
}

/// An op on a batch, which is the first axis of all its outputs and of some inputs.
struct Vmapped {
    op: Arc<dyn Custom>,
    is_batched: Vec<bool>,
    size: usize,
}

/// One run of a rule of [`Vmapped`].
struct Examples<'a>(&'a Vmapped, Transform);

impl Vmapped {
    fn each_example(&self, rule: impl FnOnce(&Examples) -> Vec<Tensor>) -> Vec<Tensor> {
        let examples = Examples(self, Transform::begin(Mode::Batch));
        rule(&examples).iter().map(|result| examples.1.stacked(result, self.size)).collect()
    }
}

impl Examples<'_> {
    fn input(&self, index: usize, value: &Tensor) -> Tensor {
        if self.0.is_batched[index] { self.output(value) } else { value.clone() }
    }

    fn inputs(&self, values: &[Tensor]) -> Vec<Tensor> {
        (0..).zip(values).map(|(index, value)| self.input(index, value)).collect()
    }

    fn output(&self, value: &Tensor) -> Tensor {
        self.1.wrap(value, Role::Batch)
    }

    fn outputs(&self, values: &[Tensor]) -> Vec<Tensor> {
        values.iter().map(|value| self.output(value)).collect()
    }
}

impl Custom for Vmapped {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn saves(&self) -> bool {
        self.op.saves()
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.each_example(|each| self.op.run(&each.inputs(inputs)))
    }

    /// The engine sums the gradient of a shared input over the batch, as for any broadcast.
    fn vjp(&self, inputs: &[Tensor], outputs: &[Tensor], grads: &[Option<Tensor>]) -> Vec<Tensor> {
        self.each_example(|each| {
            let grads = Vec::from_iter(grads.iter().map(|grad| Some(each.output(grad.as_ref()?))));
            self.op.vjp(&each.inputs(inputs), &each.outputs(outputs), &grads)
        })
    }

    fn jvp(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        tangents: &[Option<Tensor>],
    ) -> Vec<Tensor> {
        self.each_example(|each| {
            let tangent = |(index, own): (_, &Option<_>)| Some(each.input(index, own.as_ref()?));
            let tangents = Vec::from_iter((0..).zip(tangents).map(tangent));
            self.op.jvp(&each.inputs(inputs), &each.outputs(outputs), &tangents)
        })
    }
}

/// Runs `body` on `inputs` with the batch axes of their outermost wrappers in front, all of them
/// broadcast, and hides those axes again in its results. `body` is told the sizes of those axes.
pub(crate) fn on_whole_batches(
    inputs: &[Tensor],
    sizes: &[usize],
    body: impl FnOnce(&[Tensor], &[usize]) -> Vec<Tensor>,
) -> Vec<Tensor> {
    let awake: Inputs = inputs.iter().map(Tensor::awake).collect();
    let Some(level) = newest_level(&awake).filter(|level| level.mode == Mode::Batch) else {
        return body(inputs, sizes);
    };
    let batched = Mapped::all_batched(&Mapped::at(level, &awake));
    let sizes = [&batched[0].shape()[..1], sizes].concat();
    let results = on_whole_batches(&batched, &sizes, body);
    results
        .iter()
        .map(|result| Tensor::traced(level, result.awake().clone(), Role::Batch))
        .collect()
}
