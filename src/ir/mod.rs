//! What the other layers share: dtypes, layouts, programs, and kernels described without a device.

mod attention;
mod complex;
mod compose;
mod conv;
mod custom;
mod dtype;
mod expr;
mod fft;
mod func;
mod grid;
mod kernel;
mod layout;
mod linalg;
mod pool;
mod program;
mod projections;
mod random;
mod recurrence;
mod reduce;
mod rows;
mod scalar;
mod statistics;
mod walk;
mod windows;

pub(crate) use attention::{Attention, AttentionPass, Extras};
pub(crate) use complex::ComplexExpr;
pub(crate) use conv::{AxisPhase, Conv, ConvRole, ConvSizes, Phase};
pub(crate) use custom::{
    EntryPoint, MAX_PARAMS_BYTES, MAX_WORKGROUPS, StorageArray, Uniform, Word,
};
pub(crate) use dtype::Kind;
pub use dtype::{DType, Element, FloatInfo, IntInfo, Precision};
pub(crate) use expr::Expr;
pub(crate) use fft::{Fft, FftKind};
pub(crate) use func::Func;
pub use grid::GridPadding;
pub(crate) use grid::{GridPass, GridSample};
pub(crate) use kernel::{Destination, Kernel, Order, Output};
pub(crate) use layout::{Dims, Layout, Strides, broadcast_shapes, checked_count, copied};
pub(crate) use linalg::{Linalg, Triangle};
pub(crate) use pool::{Pool, PoolMode, PoolWindows, Taps};
pub(crate) use program::{Instruction, Op, Program};
pub(crate) use projections::Projections;
pub(crate) use random::{Distribution, Dropout};
pub(crate) use recurrence::{Cell, Recurrence};
pub(crate) use reduce::{Moment, Reducer, Reduction};
pub(crate) use rows::{Norm, RowKernel};
pub(crate) use scalar::Scalar;
pub(crate) use statistics::Statistics;
pub(crate) use walk::{AxisRows, Walk};
pub(crate) use windows::{Geometry, MAX_AXES, Spacing, gcd};
