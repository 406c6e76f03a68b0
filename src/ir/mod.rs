//! The vocabulary that the other layers share: dtypes, layouts and descriptions of kernels.

mod attention;
mod compose;
mod custom;
mod dtype;
mod expr;
mod func;
mod kernel;
mod layout;
mod program;
mod scalar;
mod walk;

pub(crate) use attention::{Attention, AttentionPass};
pub(crate) use custom::{
    EntryPoint, MAX_PARAMS_BYTES, MAX_WORKGROUPS, StorageArray, Uniform, Word,
};
pub(crate) use dtype::Kind;
pub use dtype::{DType, Element};
pub(crate) use expr::Expr;
pub(crate) use func::Func;
pub use kernel::Precision;
pub(crate) use kernel::{
    Destination, Distribution, Kernel, Moment, Norm, Output, Reducer, Reduction, RowKernel, Spacing,
};
pub(crate) use layout::{Dims, Layout, Strides, broadcast_shapes, checked_count, copied};
pub(crate) use program::{Instruction, Op, Program};
pub(crate) use scalar::Scalar;
pub(crate) use walk::{Lines, Walk};
