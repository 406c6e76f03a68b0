//! Transforms of functions, and custom ops.

mod batched_draws;
mod custom_ops;
mod gradcheck;
mod trees;
