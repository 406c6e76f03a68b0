//! Optimizers.

mod lbfgs;
mod master_weights;
mod stalls;
pub mod training;
