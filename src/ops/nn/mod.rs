//! The ops of neural networks. Most have fused kernels beside their definitions.

mod attention;
mod by_rows;
mod channel_norm;
mod cross_entropy;
mod ctc;
mod linear;
mod linear_cross_entropy;
mod norm;
mod projections;
mod recurrence;
mod rotation;
mod softmax;
mod spatial;
#[cfg(test)]
mod tests;

pub use attention::AttentionOptions;
pub(crate) use linear_cross_entropy::LabelledRows;
pub(crate) use projections::NormParts;
pub use spatial::{
    ConvOptions, GridSampleOptions, InterpolateOptions, Interpolation, PoolOptions, fold, unfold,
};
