//! Layers and losses. Parameters have PyTorch's names, layouts and initial
//! distributions.
//!
//! A clone of a layer shares its parameters and its mode, and [`deep_copy`](crate::ModuleExt::deep_copy) does not.
//!
//! ```
//! use tapegrad::{nn, prelude::*};
//!
//! let rng = Generator::new(0, &Device::auto()?);
//! let model = nn::Sequential::new()
//!     .then(nn::Conv2d::new(1, 8, 3, &Default::default(), &rng))
//!     .then(Activation::Relu)
//!     .then(nn::Flatten::new())
//!     .then(nn::Linear::new(8 * 6 * 6, 10, &rng));
//! let (images, labels) = (Tensor::rand([4, 1, 8, 8], &rng), Tensor::randint(0, 10, [4], &rng));
//! let grads = nn::cross_entropy(&model.forward(&images), &labels).backward();
//! assert!(model.parameters().iter().all(|param| grads.get(param).is_some()));
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod attention;
mod batch_norm;
mod buffer_update;
mod conv;
mod cross_entropy;
mod dropout;
mod embedding;
pub mod init;
mod kv_cache;
mod linear;
mod linear_cross_entropy;
mod lora;
mod loss;
mod norm;
mod optional;
mod pool;
mod projections;
mod recurrent;
mod rope;
mod sequential;
mod transformer;

pub use attention::MultiheadAttention;
pub(crate) use attention::{join_heads, split_heads};
pub use batch_norm::BatchNorm;
pub use conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d};
pub use cross_entropy::{CrossEntropyLoss, NllLoss, cross_entropy, nll_loss};
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use kv_cache::KvCache;
pub use linear::{Linear, SwiGlu};
pub use linear_cross_entropy::linear_cross_entropy;
pub use lora::Lora;
pub(crate) use lora::{PeftInfo, is_within};
pub use loss::{
    BceLoss, BceWithLogitsLoss, HuberLoss, KlDivLoss, L1Loss, MseLoss, Reduction,
    binary_cross_entropy, binary_cross_entropy_with_logits, huber_loss, kl_div, l1_loss, mse_loss,
};
pub use norm::{GroupNorm, LayerNorm, RmsNorm};
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, Flatten, MaxPool1d, MaxPool2d,
};
pub(crate) use projections::{project, project_plain};
pub use recurrent::{Gru, Lstm, RnnOptions};
pub use rope::Rope;
pub use sequential::{Layer, Sequential};
pub use transformer::TransformerEncoderLayer;

// Only its public path is here: no layer uses `models`.
pub use crate::models::{CausalLm, PretrainedOptions};
