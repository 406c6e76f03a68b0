//! Levels: one for the tape of `backward`, and one for each transform in force.
//!
//! A tensor is an array inside one wrapper for each level that it varies with, the newest
//! outermost. Since an inner transform's level is never an outer one's, nested transforms cannot
//! confuse their variables.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::tensor::{Field, NoGrad, Override};

static NEXT_LEVEL: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Reverse,
    Forward,
    Batch,
}

#[derive(Clone)]
pub(crate) struct Level {
    pub(super) id: u64,
    pub(super) mode: Mode,
    ended: Option<Arc<AtomicBool>>,
}

impl Level {
    /// The level of `requires_grad`, of parameters and of `backward`. It never ends.
    pub(super) const TAPE: Self = Self { id: 0, mode: Mode::Reverse, ended: None };

    pub(super) fn has_ended(&self) -> bool {
        self.ended.as_ref().is_some_and(|ended| ended.load(Ordering::Relaxed))
    }

    #[track_caller]
    pub(super) fn expect_running(&self, op: &str) {
        check_usage!(!self.has_ended(), "{op}: this tensor escaped from a vmap that has returned");
    }

    /// Whether ops ignore this level's wrappers: under `no_grad`, or once its transform has returned.
    pub(super) fn is_inactive(&self) -> bool {
        self.mode != Mode::Batch && (self.id < NoGrad::current().below_level || self.has_ended())
    }
}

/// A running transform. Its level ends when this drops.
pub(crate) struct Transform(pub(super) Level);

impl Transform {
    pub fn begin(mode: Mode) -> Self {
        let id = NEXT_LEVEL.fetch_add(1, Ordering::Relaxed);
        Self(Level { id, mode, ended: Some(Arc::default()) })
    }
}

impl Drop for Transform {
    fn drop(&mut self) {
        self.0.ended.iter().for_each(|ended| ended.store(true, Ordering::Relaxed));
    }
}

/// Runs `body` without recording derivatives, on this thread.
///
/// What its ops compute is a constant to `backward` and to any enclosing `grad` or `jvp`.
/// A transform that starts inside `body` works as usual.
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    let _derivatives = suspend_derivatives(true);
    body()
}

/// Starts a [`no_grad`], or else undoes any enclosing one, until the result drops.
pub(crate) fn suspend_derivatives(is_suspended: bool) -> Override<NoGrad> {
    let below_level = if is_suspended { NEXT_LEVEL.load(Ordering::Relaxed) } else { 0 };
    Override::enter(NoGrad { below_level })
}
