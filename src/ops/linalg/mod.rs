//! Products of matrices and of tensors.

mod contraction;
mod einsum;
mod equation;
mod matmul;
