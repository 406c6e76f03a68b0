//! Which of the user's calls a thread is working for.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;

use super::scoped::Scope;

/// An op that the user called, or its backward pass.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub op: &'static str,
    pub location: &'static Location<'static>,
    pub is_backward: bool,
}

thread_local! {
    static SITE: Cell<Option<Site>> = const { Cell::new(None) };
}

impl Site {
    #[track_caller]
    pub fn new(op: &'static str) -> Self {
        Self { op, location: Location::caller(), is_backward: false }
    }

    /// A call of `op`, unless that is part of another op's rule or definition.
    #[track_caller]
    pub fn of(op: &'static str) -> Self {
        Self::current().unwrap_or(Self::new(op))
    }

    pub fn current() -> Option<Self> {
        SITE.get()
    }

    pub fn backward(self) -> Self {
        Self { is_backward: true, ..self }
    }

    pub fn enter(self) -> Scope<Option<Self>> {
        Scope::enter(&SITE, Some(self))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.op, self.location)
    }
}
