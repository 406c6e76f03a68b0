//! Custom ops under `vmap`.

use std::sync::Arc;

use super::apply::{Inputs, newest_level, shared_role, values_below};
use super::{Custom, Examples, Mapped, Mode, Role, Tensor, Transform};

/// An op on a batch, which is the first axis of all its outputs and of some inputs.
pub(super) struct Vmapped {
    pub op: Arc<dyn Custom>,
    pub is_batched: Vec<bool>,
    pub size: usize,
    /// False for the batch of a Jacobian, which no draw differs within.
    pub is_users: bool,
}

/// One run of a rule of [`Vmapped`].
struct Run<'a>(&'a Vmapped, Transform);

impl Vmapped {
    fn each_example(&self, rule: impl FnOnce(&Run) -> Vec<Tensor>) -> Vec<Tensor> {
        let examples = Run(self, Transform::begin(Mode::Batch));
        let _running =
            self.is_users.then(|| Examples::running().with(&examples.1, self.size).enter());
        rule(&examples).iter().map(|result| examples.1.stacked(result, self.size)).collect()
    }
}

impl Run<'_> {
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
    if shared_role(level, &awake).is_some() {
        let values = Vec::from_iter(values_below(level, &awake).into_iter().cloned());
        return on_whole_batches(&values, sizes, body);
    }
    let _running = Examples::running().without(level).enter();
    let batched = Mapped::all_batched(&Mapped::at(level, &awake));
    let sizes = [&batched[0].shape()[..1], sizes].concat();
    let hide_batch = |result: &Tensor| {
        let result = result.awake();
        assert!(
            result.newest_trace().is_none_or(|trace| trace.level.id < level.id),
            "a CustomOp that takes batches has captured a tensor from inside vmap; pass it as an input"
        );
        Tensor::traced(level, result.clone(), Role::Batch)
    };
    on_whole_batches(&batched, &sizes, body).iter().map(hide_batch).collect()
}
