//! Ops that work on each position by itself.

mod activation;
mod arithmetic;
mod backward;
mod bessel;
mod bits;
mod bounds;
mod complex;
mod division;
mod gelu_tanh;
mod incomplete_gamma;
mod logic;
mod math;
mod normal;
pub(super) mod primitive;
mod special;
mod trigonometry;

pub use activation::Activation;
pub(crate) use incomplete_gamma::{
    exp_remainder, log_less_digamma, log_poisson, log_quantile_derivative, log_quotient,
};
