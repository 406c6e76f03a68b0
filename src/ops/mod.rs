//! The public ops, one family a folder. An op's checks, its definition and its rules stand together.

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

pub use arguments::{Axes, Integer, Integers, Sizes};
pub(crate) use arguments::{PerAxis, wrapped};
pub use elementwise::Activation;
pub use index::{AxisIndex, ScatterReduction};
pub use nn::{AttentionOptions, ConvOptions, InterpolateOptions, Interpolation, PoolOptions};
pub(crate) use nn::{LabelledRows, NormParts};
pub use operand::{Number, Operand};
pub use random::Generator;
pub use shape::{PadMode, Slice};
#[cfg(feature = "wgpu-31")]
pub(crate) use {checks::expect_countable, create::expect_supported};
