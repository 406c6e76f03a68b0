//! Which of the user's calls a thread is working for.

use std::fmt;
use std::panic;

use super::{Field, NamedLocation, Override};
use crate::warning::warn;

/// A line of the user's program.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Location {
    Rust(&'static panic::Location<'static>),
    /// In another language, whose binding has named it.
    Named(&'static str),
}

impl Location {
    #[track_caller]
    pub fn caller() -> Self {
        NamedLocation::current().0.map_or(Self::Rust(panic::Location::caller()), Self::Named)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rust(location) => location.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

/// Warns, with the caller's line, that `argument` of `op` has no effect because of `reason`.
#[track_caller]
pub(crate) fn warn_ignored(op: &str, argument: &str, reason: &str) {
    warn(format_args!("{op} at {}: {argument} has no effect, since {reason}", Location::caller()));
}

/// An op that the user called, or its backward pass.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub op: &'static str,
    pub location: Location,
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
