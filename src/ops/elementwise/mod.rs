//! Ops that work on each position by itself.

mod activation;
mod arithmetic;
mod backward;
mod bounds;
mod complex;
mod division;
mod gelu_tanh;
mod logic;
mod math;
pub(super) mod primitive;
mod special;
mod trigonometry;

pub use activation::Activation;
