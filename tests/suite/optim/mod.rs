//! Optimizers.

mod lbfgs;
mod stalls;
pub mod training;
