//! The scopes that users set, as a value.

use std::any::Any;

use super::{Randomness, suspend_derivatives};
use crate::ir::Precision;
use crate::tensor::{Fusion, Interrupt, NamedLocation, Override, Scope};

/// Holds a setting on this thread until it drops, where a closure does not fit: in a binding of
/// Python's `with`, say.
///
/// Guards may drop in any order. Of those that are alive for one setting, closures' included, the
/// newest is in force. A guard cannot leave its thread:
///
/// ```compile_fail,E0277
/// let guard = tapegrad::ContextGuard::no_grad();
/// std::thread::spawn(move || drop(guard));
/// ```
#[derive(Debug)]
#[must_use = "the setting ends when the guard drops"]
pub struct ContextGuard {
    _guard: Box<dyn Any>,
}

impl ContextGuard {
    /// As inside [`no_grad`](crate::no_grad).
    pub fn no_grad() -> Self {
        Self { _guard: Box::new(suspend_derivatives(true)) }
    }

    /// Undoes any enclosing [`no_grad`](crate::no_grad).
    pub fn enable_grad() -> Self {
        Self { _guard: Box::new(suspend_derivatives(false)) }
    }

    /// As inside [`with_precision`](crate::with_precision).
    pub fn precision(precision: Precision) -> Self {
        Self { _guard: Box::new(Override::enter(precision)) }
    }

    /// As inside [`with_fusion`](crate::with_fusion).
    pub fn fusion(enabled: bool) -> Self {
        Self { _guard: Box::new(Override::enter(Fusion(Some(enabled)))) }
    }

    /// As inside [`with_randomness`](super::with_randomness).
    pub fn randomness(randomness: Randomness) -> Self {
        Self { _guard: Box::new(Scope::enter(randomness)) }
    }

    /// Faults, warnings and graphs give `location` as the line of the ops that are recorded meanwhile. A binding
    /// passes the line of its own language's caller, such as `train.py:12`.
    pub fn location(location: &'static str) -> Self {
        Self { _guard: Box::new(Override::enter(NamedLocation(Some(location)))) }
    }

    /// A blocking read or `sync` that takes long calls `is_interrupted` now and then, and once that is true
    /// returns [`Error::Interrupted`](crate::Error::Interrupted). No work is lost, so the read can be repeated.
    pub fn interrupt(is_interrupted: fn() -> bool) -> Self {
        Self { _guard: Box::new(Override::enter(Interrupt(Some(is_interrupted)))) }
    }
}
