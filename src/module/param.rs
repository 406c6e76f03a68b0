//! The values that a module holds: parameters, which are trained, and buffers, which are not.

use std::borrow::Borrow;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::replace::{Locks, State};
use super::{Setting, copy, weights};
use crate::autograd::{Leaf, Tensor, check_like};
use crate::ir::DType;
use crate::tensor::{Array, Device, Scope};

/// A trainable value with an identity, which keys its gradient.
///
/// A clone is the same parameter: that is how weights are tied. A forward pass takes the current
/// [`value`](Self::value), which `&param` stands for in arithmetic, and an optimizer step or a load replaces it.
///
/// ```
/// use tapegrad::prelude::*;
///
/// let gain = Param::new(Tensor::ones([2], &Device::auto()?));
/// let grads = (&gain * 3).sum(..).backward();
/// assert_eq!(grads[&gain].to_vec::<f32>()?, [3.0, 3.0]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub struct Param(Arc<Shared>);

struct Shared {
    leaf: Leaf,
    state: RwLock<State>,
    is_frozen: AtomicBool,
    /// The optimizer steps that a fault on the host skipped, since the last broadcast. Replicas compare them.
    missed_steps: AtomicU32,
    /// A setting that is saved with this parameter, even without its layer.
    setting: OnceLock<Setting>,
}

impl Param {
    /// A new parameter that starts at the values of `initial`, without their history.
    #[track_caller]
    pub fn new(initial: impl Borrow<Tensor>) -> Self {
        let array = initial.borrow().values("Param::new").clone();
        check_dtype!(array.dtype().is_inexact(), "Param::new: needs floats, not {}", array.dtype());
        Self::holding(array)
    }

    pub(super) fn holding(array: Array) -> Self {
        let leaf = Leaf::new(array.shape());
        let state = RwLock::new(State::new(array, &leaf));
        let (is_frozen, missed_steps, setting) = Default::default();
        Self(Arc::new(Shared { state, leaf, is_frozen, missed_steps, setting }))
    }

    /// The current value. Gradients of what is computed from it flow to this parameter, unless it
    /// is frozen.
    ///
    /// Inside [`with_weights`](super::with_weights), it is the substitute.
    pub fn value(&self) -> Tensor {
        self.value_given(|| self.read(|state| state.value().clone()))
    }

    /// [`Self::value`], where `own` reads the stored value.
    pub(super) fn value_given(&self, own: impl FnOnce() -> Tensor) -> Tensor {
        if !self.is_frozen() {
            note_read();
        }
        weights::substitute(self)
            .unwrap_or_else(|| if self.is_frozen() { own().detach() } else { own() })
    }

    fn read<T>(&self, part: impl FnOnce(&State) -> T) -> T {
        let state = self.0.state.read();
        if state.is_committed() {
            return part(&state);
        }
        drop(state);
        part(self.0.state.write().resolve(&self.0.leaf))
    }

    /// Whether [`ModuleExt::freeze`](crate::ModuleExt::freeze) has made it a constant.
    pub fn is_frozen(&self) -> bool {
        self.0.is_frozen.load(Ordering::Relaxed)
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.0.is_frozen.store(is_frozen, Ordering::Relaxed);
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.leaf.shape()
    }

    /// The type of its values.
    pub fn dtype(&self) -> DType {
        self.array().dtype()
    }

    /// Where its values are. [`ModuleExt::move_to`](crate::ModuleExt::move_to) changes that.
    pub fn device(&self) -> Device {
        self.array().device().clone()
    }

    /// Replaces the value with one of the same shape, dtype and device.
    ///
    /// If the new one turns out to have a fault, the old one stays, and the next read that depends on it
    /// returns [`Error::ChangeSkipped`](crate::Error::ChangeSkipped). Calls with no work run between them are
    /// undone together, and a first value that was never computed is not kept.
    #[track_caller]
    pub fn set(&self, value: impl Borrow<Tensor>) {
        self.assign("Param::set", value.borrow());
    }

    #[track_caller]
    fn assign(&self, op: &'static str, new: &Tensor) {
        let mut locks = Locks::of([self]);
        let old = Tensor::from(locks.array(self));
        check_like!(old, new, "{op}: cannot replace {old:?} with {new:?}");
        locks.set(op, self, new.values(op).clone());
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.leaf.id()
    }

    pub(crate) fn array(&self) -> Array {
        self.read(State::array)
    }

    pub(crate) fn replace(&self, array: Array) {
        Locks::of([self]).replace(self, array);
    }

    pub(super) fn setting(&self) -> Option<&Setting> {
        self.0.setting.get()
    }

    pub(crate) fn with_setting(self, setting: Setting) -> Self {
        _ = self.0.setting.set(setting);
        self
    }

    pub(crate) fn missed_steps(&self) -> u32 {
        self.0.missed_steps.load(Ordering::Relaxed)
    }

    pub(crate) fn miss_step(&self) {
        self.0.missed_steps.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn forget_missed_steps(&self) {
        self.0.missed_steps.store(0, Ordering::Relaxed);
    }

    pub(super) fn parts(&self) -> (&RwLock<State>, &Leaf) {
        (&self.0.state, &self.0.leaf)
    }
}

struct HasRead(bool);

pub(super) fn note_read() {
    Scope::with_innermost(|HasRead(has_read)| *has_read = true);
}

/// Runs `body`, and tells whether it took a training mode, or the value of a parameter that is not frozen.
pub(crate) fn noting_reads<R>(body: impl FnOnce() -> R) -> (R, bool) {
    let scope = Scope::enter(HasRead(false));
    (body(), scope.exit().0)
}

impl Clone for Param {
    fn clone(&self) -> Self {
        copy::memoized(self).unwrap_or_else(|| Self(self.0.clone()))
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Param").field(&Tensor::from(self.array())).finish()
    }
}

/// A module's state that is saved and loaded with its parameters but never trained, such as a
/// running mean. It keeps no history, so one that is updated from tracked values takes flat memory.
///
/// A clone is the same buffer.
#[derive(Clone)]
pub struct Buffer(pub(super) Param);

impl Buffer {
    /// A new buffer that starts at the values of `initial`.
    #[track_caller]
    pub fn new(initial: impl Borrow<Tensor>) -> Self {
        Self(Param::holding(initial.borrow().values("Buffer::new").clone()))
    }

    /// The current value, which is a constant to every derivative.
    pub fn value(&self) -> Tensor {
        self.0.array().into()
    }

    /// Replaces the value with one of the same shape, dtype and device, as [`Param::set`] does.
    #[track_caller]
    pub fn set(&self, value: impl Borrow<Tensor>) {
        self.0.assign("Buffer::set", value.borrow());
    }

    pub(crate) fn as_param(&self) -> &Param {
        &self.0
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.value()).finish()
    }
}
