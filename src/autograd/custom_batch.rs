//! Custom ops under `vmap`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::apply::{Inputs, newest_level, shared_role, values_below};
use super::level::Level;
use super::multi::MultiOp;
use super::tensor::Trace;
use super::{Custom, Derivatives, Mapped, Mode, Role, Saves, Tensor, Transform, VmapLevels};

/// The outputs of `op` below `level`, which is a `vmap`'s, and their role there.
#[track_caller]
pub(super) fn batch(op: Arc<dyn Custom>, level: &Level, inputs: &[&Tensor]) -> (Vec<Tensor>, Role) {
    level.expect_running(op.name());
    let op = Arc::new(Vmapped::new(op, level, inputs));
    // The op opens a batch level of its own, in place of this one.
    let _running = VmapLevels::running().without(level).enter();
    let outputs = MultiOp::Custom(op.clone()).descend(&values_below(level, inputs));
    (outputs, if op.has_batch() { Role::Batch } else { Role::Shared { size: op.size } })
}

/// An op on a batch, which is the first axis of some inputs, and of all outputs or none.
struct Vmapped {
    op: Arc<dyn Custom>,
    /// `None` for an input that does not derive from an example.
    roles: Vec<Option<Role>>,
    size: usize,
    /// False for the basis vectors of a Jacobian, which share every random draw.
    is_user_vmap: bool,
    /// Whether the outputs have that axis. Without a batched input, only a random draw gives them one.
    has_batch: AtomicBool,
}

/// One run of a rule of [`Vmapped`].
struct Run<'a>(&'a Vmapped, Transform);

impl Vmapped {
    fn new(op: Arc<dyn Custom>, level: &Level, inputs: &[&Tensor]) -> Self {
        let traces = || inputs.iter().map(|input| input.trace_at(level));
        let size = match traces().flatten().next().expect("the level is an input's") {
            Trace { role: Role::Shared { size }, .. } => *size,
            Trace { value, .. } => value.shape()[0],
        };
        Self {
            op,
            roles: traces().map(|trace| Some(trace?.role.clone())).collect(),
            size,
            is_user_vmap: VmapLevels::running().has(level),
            has_batch: shared_role(level, inputs).is_none().into(),
        }
    }

    fn has_batch(&self) -> bool {
        self.has_batch.load(Ordering::Relaxed)
    }

    fn each_example(&self, rule: impl FnOnce(&Run) -> Vec<Tensor>) -> Vec<Tensor> {
        let examples = Run(self, Transform::begin(Mode::Batch));
        let _running =
            self.is_user_vmap.then(|| VmapLevels::running().with(&examples.1, self.size).enter());
        let whole = |result| match self.has_batch() {
            true => examples.1.stacked(result, self.size),
            false => examples.1.unwrap(result).0,
        };
        rule(&examples).iter().map(whole).collect()
    }
}

impl Run<'_> {
    fn input(&self, index: usize, value: &Tensor) -> Tensor {
        self.0.roles[index].clone().map_or_else(|| value.clone(), |role| self.1.wrap(value, role))
    }

    fn inputs(&self, values: &[Tensor]) -> Vec<Tensor> {
        (0..).zip(values).map(|(index, value)| self.input(index, value)).collect()
    }

    fn outputs(&self, values: &[Tensor]) -> Vec<Tensor> {
        values.iter().map(|value| self.1.wrap(value, Role::Batch)).collect()
    }
}

impl Custom for Vmapped {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn saves(&self) -> Saves {
        self.op.saves()
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.each_example(|each| {
            let outputs = self.op.run(&each.inputs(inputs));
            let has_batch = outputs.iter().any(|output| each.1.unwrap(output).1.is_some());
            self.has_batch.fetch_or(has_batch, Ordering::Relaxed);
            outputs
        })
    }

    /// The engine sums the gradient of a shared input over the batch, as for any broadcast.
    fn vjp(&self, inputs: &[Tensor], outputs: &[Tensor], grads: &Derivatives) -> Vec<Tensor> {
        if !self.has_batch() {
            return self.op.vjp(inputs, outputs, grads);
        }
        self.each_example(|each| {
            let grads = grads.iter().map(|grad| Some(each.1.wrap(grad.as_ref()?, Role::Batch)));
            self.op.vjp(&each.inputs(inputs), &each.outputs(outputs), &Vec::from_iter(grads))
        })
    }

    fn jvp(&self, inputs: &[Tensor], outputs: &[Tensor], tangents: &Derivatives) -> Vec<Tensor> {
        if !self.has_batch() {
            return self.op.jvp(inputs, outputs, tangents);
        }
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
    let active: Inputs = inputs.iter().map(Tensor::active).collect();
    let Some(level) = newest_level(&active).filter(|level| level.mode == Mode::Batch) else {
        return body(inputs, sizes);
    };
    if shared_role(level, &active).is_some() {
        let values = Vec::from_iter(values_below(level, &active).into_iter().cloned());
        return on_whole_batches(&values, sizes, body);
    }
    let _running = VmapLevels::running().without(level).enter();
    let batched = Mapped::all_batched(&Mapped::at(level, &active));
    let sizes = [&batched[0].shape()[..1], sizes].concat();
    let hide_batch = |result: &Tensor| {
        let result = result.active();
        check_usage!(
            result.newest_trace().is_none_or(|trace| trace.level.id < level.id),
            "a CustomOp that takes batches has captured a tensor from inside vmap; pass it as an input"
        );
        Tensor::traced(level, result.clone(), Role::Batch)
    };
    on_whole_batches(&batched, &sizes, body).iter().map(hide_batch).collect()
}
