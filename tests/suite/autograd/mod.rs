//! The tape, and what watches it.

mod backward;
mod checkpoint;
mod debugging;
mod loops;
mod tape;
