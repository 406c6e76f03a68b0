//! The one path that every op takes.

use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;

use super::level::Level;
use super::node::{Node, Op};
use super::recording::Replay;
use super::{Form, Mode, Role, Saved, Saves, Tensor, recording};
use crate::ir::Dims;
use crate::tensor::{Array, Site};

/// An op that the engine knows the rules of. Rules are written in ordinary ops, so they compose.
pub(crate) trait Primitive: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    fn run(&self, inputs: &[&Array]) -> Array;

    fn on_complex(&self) -> OnComplex {
        OnComplex::Refuses
    }

    /// What [`Self::run`] becomes when `gradcheck` replays it with every float in f64 on the CPU.
    fn run_in_f64(&self, inputs: &[&Array]) -> Array {
        self.run(inputs)
    }

    /// The values that [`Self::vjp`] reads for `input`. Only these stay alive.
    fn saves(&self, _input: usize) -> Saves {
        Saves::NOTHING
    }

    /// The gradient of `input`. The engine sums it over the axes along which `input` was broadcast. That of a
    /// complex value is ∂L/∂re + i · ∂L/∂im, as in PyTorch.
    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor;

    /// The form of what [`Self::vjp`] gave, if that was a plain tensor. `grad` comes with its own form.
    fn form(&self, _input: usize, _grad: (&Array, Option<&Form>), _saved: &Saved) -> Option<Form> {
        None
    }

    /// What `input`'s tangent adds to the output's. The engine broadcasts it to the output's shape.
    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor;

    /// The output's tangent, from those of the inputs that have one.
    fn joint_jvp(&self, tangents: &[Option<&Tensor>], saved: &Saved) -> Tensor {
        let terms = tangents.iter().enumerate().filter_map(|(input, &tangent)| {
            Some(self.jvp(input, tangent?, saved).expanded(saved.output().shape()))
        });
        terms.reduce(|sum, term| sum.plus(&term)).expect("some input has a tangent")
    }

    /// The op on a batch of examples, with the batch as the output's first axis.
    fn batch(&self, inputs: &[Mapped]) -> Tensor;
}

/// How an op runs if an input is complex.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnComplex {
    Refuses,
    /// It is linear, with real coefficients, so it runs on the real parts and then on the imaginary ones.
    ByParts,
    /// It takes complex arrays itself.
    Whole,
}

impl OnComplex {
    /// The results of `run` on `inputs`, of which one is complex.
    #[track_caller]
    pub(super) fn run(
        self,
        op: &'static str,
        inputs: &[&Array],
        run: impl Fn(&[&Array]) -> Vec<Array>,
    ) -> Vec<Array> {
        let op = Site::of(op).op;
        check_dtype!(self != Self::Refuses, "{op}: {REAL_ONLY}");
        if self == Self::Whole {
            return run(inputs);
        }
        let parts = Vec::from_iter(inputs.iter().map(|input| input.parts()));
        let [re, im] = [0, 1].map(|part| run(&Vec::from_iter(parts.iter().map(|own| &own[part]))));
        re.into_iter().zip(im).map(|(re, im)| Array::complex(re, im)).collect()
    }
}

/// How every op that takes no complex values says so.
pub(crate) const REAL_ONLY: &str = "does not take complex values; use real, imag or abs";

/// The output of `op`, by its method `run`.
#[inline]
#[track_caller]
pub(super) fn output_of<P: Primitive + ?Sized>(
    op: &P,
    inputs: &[&Array],
    run: fn(&P, &[&Array]) -> Array,
) -> Array {
    if !inputs.iter().any(|input| input.is_complex()) {
        return run(op, inputs);
    }
    op.on_complex().run(op.name(), inputs, |inputs| vec![run(op, inputs)]).swap_remove(0)
}

/// An input of a batching rule.
pub(crate) struct Mapped<'a> {
    pub value: &'a Tensor,
    /// Whether the first axis is the batch. If not, all examples share the value.
    pub is_batched: bool,
}

impl<'a> Mapped<'a> {
    /// What lies inside the wrappers of `level`, a `vmap`'s.
    pub(super) fn at(level: &Level, inputs: &[&'a Tensor]) -> SmallVec<[Self; 3]> {
        let mapped =
            |(input, value): (&&Tensor, _)| Self { value, is_batched: input.is_batched_at(level) };
        inputs.iter().zip(values_below(level, inputs)).map(mapped).collect()
    }

    /// The inputs, shaped so that broadcasting lines up their batch axes.
    pub fn aligned(inputs: &[Self]) -> SmallVec<[Tensor; 3]> {
        let rank = |input: &Self| input.value.ndim() - usize::from(input.is_batched);
        let highest = inputs.iter().map(rank).max().unwrap_or(0);
        let align = |input: &Self| {
            let mut shape = Dims::from_slice(input.value.shape());
            if input.is_batched {
                shape.insert_many(1, std::iter::repeat_n(1, highest - rank(input)));
            }
            input.value.with_shape(&shape)
        };
        inputs.iter().map(align).collect()
    }

    /// The inputs, each with the batch as its first axis.
    pub fn all_batched(inputs: &[Self]) -> Vec<Tensor> {
        let leader = inputs.iter().find(|input| input.is_batched).expect("a batched input");
        let batched = |input: &Self| match input.is_batched {
            true => input.value.clone(),
            false => input.value.expanded(&leader.shape_for(input.value.shape())),
        };
        inputs.iter().map(batched).collect()
    }

    /// `example`, behind this input's batch axis.
    pub fn shape_for(&self, example: &[usize]) -> Dims {
        self.value.shape()[..1].iter().chain(example).copied().collect()
    }
}

pub(super) type Inputs<'a> = SmallVec<[&'a Tensor; 3]>;

/// Applies `op` to inputs that its caller has checked.
#[track_caller]
pub(crate) fn apply(op: impl Primitive, inputs: &[&Tensor]) -> Tensor {
    let _site = Site::of(op.name()).enter();
    // Most ops of a backward pass go no further, and need no handle on `op`.
    if inputs.iter().all(|input| input.newest_trace().is_none()) && !recording::is_active() {
        return output_of(&op, &arrays(inputs), Primitive::run).into();
    }
    descend(&(Arc::new(op) as Arc<dyn Primitive>), inputs)
}

/// Handles the newest level among the inputs, and recurses for the older ones.
#[track_caller]
fn descend(op: &Arc<dyn Primitive>, inputs: &[&Tensor]) -> Tensor {
    let inputs: Inputs = each(inputs, Tensor::active);
    let Some(level) = newest_level(&inputs) else {
        let output = Tensor::from(output_of(&**op, &arrays(&inputs), Primitive::run));
        recording::note(|| Replay::Primitive(op.clone()), &inputs, slice::from_ref(&output));
        return output;
    };
    if let Some(role) = shared_role(level, &inputs) {
        return Tensor::traced(level, descend(op, &values_below(level, &inputs)), role);
    }
    if level.mode == Mode::Batch {
        level.expect_running(op.name());
        return Tensor::traced(level, op.batch(&Mapped::at(level, &inputs)), Role::Batch);
    }
    let values = values_below(level, &inputs);
    let output = descend(op, &values);
    if !output.dtype().is_inexact() {
        return output;
    }
    let role = if level.mode == Mode::Reverse {
        let saves = Saves::of_tracked(level, &inputs, |input| op.saves(input));
        let saved = Saved::new(saves, &values, slice::from_ref(&output));
        Role::Reverse(Node::of_op(Op::Primitive(op.clone()), level, &inputs, output.shape(), saved))
    } else {
        let saved = Saved::new(Saves::EVERYTHING, &values, slice::from_ref(&output));
        let tangents = inputs.iter().map(|input| input.trace_at(level)?.role.tangent());
        Role::Forward(op.joint_jvp(&tangents.collect::<SmallVec<[_; 3]>>(), &saved))
    };
    Tensor::traced(level, output, role)
}

pub(super) fn newest_level<'a>(inputs: &[&'a Tensor]) -> Option<&'a Level> {
    let traces = inputs.iter().filter_map(|input| input.newest_trace());
    traces.map(|trace| &trace.level).max_by_key(|level| level.id)
}

/// The role of a result at `level`, if that is a `vmap`'s whose examples share all the inputs.
pub(super) fn shared_role(level: &Level, inputs: &[&Tensor]) -> Option<Role> {
    if level.mode != Mode::Batch || inputs.iter().any(|input| input.is_batched_at(level)) {
        return None;
    }
    inputs.iter().find_map(|input| Some(input.trace_at(level)?.role.clone()))
}

pub(super) fn values_below<'a>(level: &Level, inputs: &[&'a Tensor]) -> Inputs<'a> {
    each(inputs, |input| input.trace_at(level).map_or(input, |trace| trace.value.active()))
}

pub(super) fn arrays<'a>(plain: &[&'a Tensor]) -> SmallVec<[&'a Array; 3]> {
    each(plain, Tensor::array)
}

/// What `part` finds in each input. For so few, `collect` takes several times as long.
#[inline]
pub(super) fn each<'a, T, const N: usize>(
    inputs: &[&'a Tensor],
    mut part: impl FnMut(&'a Tensor) -> T,
) -> SmallVec<[T; N]> {
    let mut parts = SmallVec::new();
    inputs.iter().for_each(|input| parts.push(part(input)));
    parts
}
