//! Ops that are one node of the tape, with a fast path on arrays and a plain definition for all else.

use std::slice;
use std::sync::Arc;

use smallvec::SmallVec;

use super::apply::{Inputs, arrays, newest_level, values_below};
use super::backward_pass::Grads;
use super::node::{Node, Op};
use super::recording::Replay;
use super::{Form, History, Mode, REAL_ONLY, Role, Saved, Saves, Tape, Tensor, recording};
use crate::DType;
use crate::tensor::{Array, Site};

/// What a forward kernel leaves for its backward kernel, beside the inputs.
pub(crate) type Residuals = Vec<Array>;

/// The kernels serve inputs that are not empty, under at most one reverse level, where the back end has
/// them. The definition serves the rest: higher orders, `jvp`, `vmap`, and f64, which is the reference
/// that kernels are tested against. So a fast path cannot lose a derivative.
///
/// Halves come as they are, so that no wider copy is saved. Sums are in f32 either way.
pub(crate) trait Fused: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// The op in plain ops. Its result has the shape and dtype of [`Self::forward`]'s.
    fn define(&self, inputs: &[Tensor]) -> Tensor;

    /// The inputs that the gradient of `input` depends on, by the kernels or by the definition.
    /// The others are not kept, and a backward pass sees zeros in their place.
    fn saves(&self, _input: usize) -> Saves {
        Saves::INPUTS
    }

    /// The output and the residuals. Those are dropped unwritten if no backward pass can follow.
    /// `None` if the back end has no kernel for these inputs: see [`Array::try_launch`].
    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)>;

    /// The gradients of the first inputs, in their dtypes; any others have none. Work for those that
    /// nobody wants is dropped unrun. `None` has the definition differentiated instead.
    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>>;

    /// The form of an input's gradient, if that was a plain tensor.
    fn form(&self, _input: usize, _grad: &Array, _saved: &Saved) -> Option<Form> {
        None
    }
}

#[track_caller]
pub(crate) fn apply_fused(op: impl Fused, inputs: &[&Tensor]) -> Tensor {
    let _site = Site::of(op.name()).enter();
    let inputs: Inputs = inputs.iter().map(|input| input.active()).collect();
    check_dtype!(
        !inputs.iter().any(|input| input.dtype().is_complex()),
        "{}: {REAL_ONLY}",
        Site::of(op.name()).op
    );
    let level = newest_level(&inputs);
    let values = level.map_or_else(|| inputs.clone(), |level| values_below(level, &inputs));
    let may_launch = level.is_none_or(|level| level.mode == Mode::Reverse)
        && values.iter().all(|value| value.newest_trace().is_none() && value.numel() > 0)
        && values[0].dtype() != DType::F64;
    let Some((output, residuals)) = may_launch.then(|| op.forward(&arrays(&values))).flatten()
    else {
        return op.define(&inputs.into_iter().cloned().collect::<SmallVec<[_; 3]>>());
    };
    let (op, output) = (Arc::new(op), Tensor::from(output));
    recording::note(|| Replay::Fused(op.clone()), &values, slice::from_ref(&output));
    let Some(level) = level else { return output };
    let saves = Saves::of_tracked(level, &inputs, |input| op.saves(input));
    let mut saved = Saved::new(saves, &values, slice::from_ref(&output));
    saved.residuals = residuals;
    let node = Node::of_op(Op::Fused(op), level, &inputs, output.shape(), saved);
    Tensor::traced(level, output, Role::Reverse(node))
}

pub(super) fn pull_back(op: &dyn Fused, grad: &Tensor, saved: &Saved, wanted: &[bool]) -> Grads {
    let inputs: SmallVec<[_; 3]> =
        (0..wanted.len()).map(|index| saved.input_or_zeros(index, grad)).collect();
    let (active, grad): (Inputs, _) = (inputs.iter().map(Tensor::active).collect(), grad.active());
    // Someone is differentiating, batching or recording this very pass, which a kernel would hide.
    let is_watched =
        grad.newest_trace().is_some() || newest_level(&active).is_some() || recording::is_active();
    if !is_watched
        && let Some(gradients) = op.backward(&arrays(&active), &saved.residuals, grad.array())
    {
        return gradients.into_iter().map(|gradient| Some(gradient.into())).collect();
    }
    let (_, tape) = Tape::record(&inputs, |input| wanted[input], |inputs| vec![op.define(&inputs)]);
    tape.pull(Site::of(op.name()), vec![grad.clone()], History::Release).into()
}
