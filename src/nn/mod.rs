//! Layers and losses. Parameters have PyTorch's names, layouts and initial distributions.

mod linear;
mod loss;
mod norm;

pub use linear::{Linear, SwiGlu};
pub use loss::{CrossEntropyLoss, Reduction, cross_entropy, mse_loss};
pub use norm::{LayerNorm, RmsNorm};
