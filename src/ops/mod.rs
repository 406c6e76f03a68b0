//! The public ops, one family a folder. An op's checks, its definition and its rules stand together.

#[cfg(feature = "approx")]
mod approx;
mod arguments;
pub(crate) mod autocast;
mod checks;
mod convert;
mod create;
mod display;
mod elementwise;
mod faults;
pub mod fft;
mod index;
pub mod linalg;
mod nn;
mod operand;
mod random;
mod read;
mod reduce;
mod shape;
mod variates;

pub use arguments::{Axes, Integer, Integers, Shape, Sizes};
pub(crate) use arguments::{PerAxis, wrapped};
pub(crate) use checks::expect_countable;
#[cfg(feature = "wgpu-31")]
pub(crate) use create::expect_supported;
pub use elementwise::Activation;
pub(crate) use elementwise::{exp_remainder, log_less_digamma, log_poisson, log_quotient};
pub use index::{AxisIndex, ScatterReduction, Unique};
pub use nn::{
    AttentionOptions, ConvOptions, GridSampleOptions, InterpolateOptions, Interpolation,
    PoolOptions, fold, unfold,
};
pub(crate) use nn::{LabelledRows, NormParts};
pub use operand::{Number, Operand};
pub(crate) use operand::{Value, broadcast};
pub use random::Generator;
pub use reduce::associative_scan;
pub use shape::{PadMode, Slice};

/// Released programs call `eq` like this, which `PartialEq` would break. See `approx.rs`.
#[cfg(not(feature = "approx"))]
const _: fn(&mut crate::Tensor) -> crate::Tensor = |x| x.eq(0);
