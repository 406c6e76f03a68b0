//! The vocabulary that the other layers share: dtypes, layouts and descriptions of kernels.

mod dtype;
mod kernel;
mod layout;
mod program;
mod scalar;
mod walk;

pub(crate) use dtype::Kind;
pub use dtype::{DType, Element};
pub use kernel::Precision;
pub(crate) use kernel::{Distribution, Epilogue, Kernel, Output, Reducer, RowKernel, Spacing};
pub(crate) use layout::{Dims, Layout, Strides, broadcast_shapes, checked_count};
pub(crate) use program::{Expr, Func, Instruction, Op, Program};
pub(crate) use scalar::Scalar;
pub(crate) use walk::{Lines, Walk};
