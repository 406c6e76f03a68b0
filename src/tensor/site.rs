//! Which of the user's calls a thread is working for.

use std::fmt;
use std::panic::Location;

use super::{Field, Override};

/// An op that the user called, or its backward pass.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub op: &'static str,
    pub location: &'static Location<'static>,
    pub is_backward: bool,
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
        Field::current()
    }

    pub fn backward(self) -> Self {
        Self { is_backward: true, ..self }
    }

    pub fn enter(self) -> Override<Option<Self>> {
        Override::enter(Some(self))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.op, self.location)
    }
}
