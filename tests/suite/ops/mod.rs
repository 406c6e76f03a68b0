//! The public ops.

mod bf16;
mod complex;
mod dtypes;
mod fft;
mod large;
mod linalg;
mod linear_cross_entropy;
mod mixed;
mod random;
mod range;
mod routes;
mod sparse_writes;
pub mod table;
mod tensors;
