//! The `Tensor` type, and its wrappers.

use std::fmt;
use std::sync::Arc;

use super::level::Level;
use super::node::Node;
use super::{Mode, Transform, custom};
use crate::PanicKind;
use crate::ir::{DType, Scalar};
use crate::tensor::{Array, Device};

/// Panics, with the kind of the mismatch, unless two tensors have one shape, dtype and device.
macro_rules! check_like {
    ($tensor:expr, $other:expr, $($message:tt)+) => {
        if let Some(kind) = $tensor.mismatch($other) {
            kind.raise(format_args!($($message)+))
        }
    };
}
pub(crate) use check_like;

/// An immutable array of any rank on one device, with its history. Cheap to clone.
///
/// Ops record work, which runs when a value is read or an optimizer steps. They broadcast and
/// promote dtypes as PyTorch's do, and panic on arguments that do not fit.
///
/// ```
/// use tapegrad::prelude::*;
///
/// let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::auto()?);
/// let y = (x.matmul(&x.t()) - &x).slice(s![.., 0]);
/// assert_eq!(y.to_vec::<f32>()?, [4.0, 8.0]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
///
/// | to | start from |
/// |---|---|
/// | make one | [`from_slice`](Self::from_slice), [`zeros`](Self::zeros), [`arange`](Self::arange), [`randn`](Self::randn) |
/// | read or convert it | [`to_vec`](Self::to_vec), [`item`](Self::item), [`to_dtype`](Self::to_dtype), [`to_device`](Self::to_device) |
/// | rearrange | [`reshape`](Self::reshape), [`permute`](Self::permute), [`cat`](Self::cat), [`pad`](Self::pad) |
/// | index | [`slice`](Self::slice), [`index`](Self::index), [`gather`](Self::gather), [`scatter`](Self::scatter), [`where_`](Self::where_) |
/// | reduce | [`sum`](Self::sum), [`max`](Self::max), [`cumsum`](Self::cumsum), [`sort`](Self::sort), [`softmax`](Self::softmax) |
/// | multiply | [`matmul`](Self::matmul), [`einsum`](Self::einsum), [`conv2d`](Self::conv2d), [`scaled_dot_product_attention`](Self::scaled_dot_product_attention) |
/// | differentiate | [`requires_grad`](Self::requires_grad), [`backward`](Self::backward), [`detach`](Self::detach), and the transforms in [`autograd`](crate::autograd) |
#[derive(Clone)]
#[must_use = "ops return new tensors, and change none"]
pub struct Tensor(Arc<Inner>);

enum Inner {
    Plain(Array),
    Traced(Trace),
}

/// One level's wrapper around a value, which varies with lower levels only.
pub(super) struct Trace {
    pub level: Level,
    pub value: Tensor,
    pub role: Role,
}

#[derive(Clone)]
pub(crate) enum Role {
    /// The value's place on a tape.
    Reverse(Arc<Node>),
    /// The value's tangent.
    Forward(Tensor),
    /// The value's first axis is the batch, which the wrapper hides.
    Batch,
    /// The value derives from a batch of `size` examples, but is the same for all, as `zeros_like` is.
    Shared { size: usize },
}

impl Trace {
    /// Whether ops ignore it.
    pub fn is_inactive(&self) -> bool {
        self.level.is_inactive() || self.role.is_shared() && self.level.has_ended()
    }
}

impl Role {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared { .. })
    }

    pub fn node(&self) -> Option<&Arc<Node>> {
        if let Self::Reverse(node) = self { Some(node) } else { None }
    }

    pub fn tangent(&self) -> Option<&Tensor> {
        if let Self::Forward(tangent) = self { Some(tangent) } else { None }
    }
}

impl Tensor {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        match &*self.0 {
            Inner::Plain(array) => array.shape(),
            Inner::Traced(Trace { value, role: Role::Batch, .. }) => &value.shape()[1..],
            Inner::Traced(Trace { value, .. }) => value.shape(),
        }
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.shape().iter().product()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.plain().array().dtype()
    }

    /// Where the elements are.
    pub fn device(&self) -> &Device {
        self.plain().array().device()
    }

    /// The same values, as a constant to every derivative.
    pub fn detach(&self) -> Self {
        match self.newest_trace() {
            None => self.clone(),
            Some(Trace { level, value, role }) if level.mode == Mode::Batch => {
                Self::traced(level, value.detach(), role.clone())
            }
            Some(trace) => trace.value.detach(),
        }
    }

    /// Whether [`backward`](Self::backward) can reach a parameter or a marked tensor from here.
    pub fn is_tracked(&self) -> bool {
        self.wrappers().any(|trace| trace.level.id == Level::TAPE.id)
    }

    pub(crate) fn constant(value: Scalar, dtype: DType, shape: &[usize], device: &Device) -> Self {
        Array::constant(value, dtype, shape, device).into()
    }

    /// Zeros of another shape.
    pub(crate) fn zeros_of(&self, shape: &[usize]) -> Self {
        Self::constant(0.into(), self.dtype(), shape, self.device())
    }

    /// Whether the shapes, dtypes and devices are the same.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.mismatch(other).is_none()
    }

    /// What keeps it from being [like](Self::is_like) `other`, if anything.
    pub(crate) fn mismatch(&self, other: &Self) -> Option<PanicKind> {
        let shape = (self.shape() != other.shape()).then_some(PanicKind::Shape);
        let dtype = (self.dtype() != other.dtype()).then_some(PanicKind::DType);
        shape.or(dtype).or((self.device() != other.device()).then_some(PanicKind::Device))
    }

    /// Whether the tape or any transform tracks the ops on it.
    pub(crate) fn is_traced(&self) -> bool {
        self.wrappers().any(|trace| !trace.is_inactive() && !trace.role.is_shared())
    }

    /// Whether a derivative of it is being taken, by the tape or by a transform.
    pub(crate) fn has_history(&self) -> bool {
        self.wrappers().any(|trace| !trace.is_inactive() && trace.level.mode != Mode::Batch)
    }

    /// Whether it has a value for each example of an enclosing `vmap`.
    pub(crate) fn is_batched(&self) -> bool {
        self.wrappers().any(|trace| matches!(trace.role, Role::Batch))
    }

    /// Whether it varies with the newest level that any of `variables` has.
    pub(crate) fn varies_with(&self, variables: &[Self]) -> bool {
        let newest =
            variables.iter().filter_map(|variable| Some(variable.newest_trace()?.level.id)).max();
        self.wrappers().any(|trace| Some(trace.level.id) == newest)
    }

    /// The array inside every wrapper, which must not hide a batch axis.
    #[track_caller]
    pub(crate) fn values(&self, op: &str) -> &Array {
        check_usage!(
            !self.is_batched(),
            "{op}: a tensor from inside vmap or a Jacobian has a value for each example; return it \
             from there first, or read it in a CustomOp that takes_batches"
        );
        custom::note_read(self);
        self.plain().array()
    }

    /// The array inside every wrapper, with the batch axis of each enclosing `vmap` in front.
    pub(crate) fn whole_batch(&self) -> &Array {
        self.plain().array()
    }

    pub(super) fn traced(level: &Level, value: Self, role: Role) -> Self {
        Self(Arc::new(Inner::Traced(Trace { level: level.clone(), value, role })))
    }

    /// The same wrappers and tangents, around what `replace` makes of each array.
    pub(super) fn with_arrays(&self, replace: &mut dyn FnMut(&Array) -> Array) -> Self {
        let Some(Trace { level, value, role }) = self.newest_trace() else {
            return self.array().map_parts(replace).into();
        };
        let tangent = role.tangent().map(|tangent| Role::Forward(tangent.with_arrays(replace)));
        Self::traced(level, value.with_arrays(replace), tangent.unwrap_or_else(|| role.clone()))
    }

    pub(super) fn newest_trace(&self) -> Option<&Trace> {
        match &*self.0 {
            Inner::Plain(_) => None,
            Inner::Traced(trace) => Some(trace),
        }
    }

    pub(super) fn trace_at(&self, level: &Level) -> Option<&Trace> {
        self.newest_trace().filter(|trace| trace.level.id == level.id)
    }

    /// Whether it has a value for each example of `level`.
    pub(super) fn is_batched_at(&self, level: &Level) -> bool {
        self.trace_at(level).is_some_and(|trace| matches!(trace.role, Role::Batch))
    }

    pub(super) fn wrappers(&self) -> impl Iterator<Item = &Trace> {
        std::iter::successors(self.newest_trace(), |trace| trace.value.newest_trace())
    }

    /// This tensor without the outer wrappers that ops ignore, such as those under `no_grad`.
    pub(super) fn active(&self) -> &Self {
        self.unwrapped_while(Trace::is_inactive)
    }

    /// The plain tensor inside every wrapper.
    pub(super) fn plain(&self) -> &Self {
        self.unwrapped_while(|_| true)
    }

    fn unwrapped_while(&self, strips: impl Fn(&Trace) -> bool) -> &Self {
        self.wrappers().take_while(|trace| strips(trace)).last().map_or(self, |trace| &trace.value)
    }

    /// The array of a plain tensor.
    pub(super) fn array(&self) -> &Array {
        match &*self.0 {
            Inner::Plain(array) => array,
            Inner::Traced(_) => {
                unreachable!("the engine unwraps a tensor before it takes its array")
            }
        }
    }

    /// The same for clones, and for no other tensor that is alive.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Transform {
    pub fn wrap(&self, value: &Tensor, role: Role) -> Tensor {
        Tensor::traced(&self.0, value.active().clone(), role)
    }

    /// The value inside this transform's wrapper, and its role if it varies with the transform.
    pub fn unwrap(&self, tensor: &Tensor) -> (Tensor, Option<Role>) {
        let ended = |trace: &Trace| !matches!(trace.role, Role::Batch) && trace.level.has_ended();
        let tensor = tensor.unwrapped_while(ended);
        let Some(trace) = tensor.trace_at(&self.0) else { return (tensor.clone(), None) };
        (trace.value.clone(), Some(trace.role.clone()).filter(|role| !role.is_shared()))
    }

    /// Each of the `size` examples of this `vmap`, along the first axis.
    pub fn stacked(&self, tensor: &Tensor, size: usize) -> Tensor {
        match self.unwrap(tensor) {
            (examples, Some(_)) => examples,
            (shared, None) => shared.expanded(&[&[size], shared.shape()].concat()),
        }
    }
}

impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        Self(Arc::new(Inner::Plain(array)))
    }
}

/// Shows the dtype, shape and device. It reads no values, so it never waits.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?} on {})", self.dtype(), self.shape(), self.device())
    }
}
