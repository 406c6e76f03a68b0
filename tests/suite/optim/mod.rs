//! Optimizers.

mod lbfgs;
mod master_weights;
mod schedules;
mod stalls;
pub mod training;
