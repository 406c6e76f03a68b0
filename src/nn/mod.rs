//! Layers and losses. Parameters have PyTorch's names, layouts and initial
//! distributions.
//!
//! **A clone of a layer shares its parameters** and its mode, so `vec![layer; 4]` is one layer four times. For four
//! layers, call `new` four times, or [`deep_copy`](crate::ModuleExt::deep_copy).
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
mod dropout;
mod embedding;
mod embedding_bag;
pub mod init;
mod kv_cache;
mod linear;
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
mod weight_norm;

pub use attention::MultiheadAttention;
pub(crate) use attention::{join_heads, split_heads};
pub use batch_norm::BatchNorm;
pub use conv::{Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use dropout::{Dropout, Dropout1d, Dropout2d, Dropout3d};
pub use embedding::Embedding;
pub use embedding_bag::{BagMode, EmbeddingBag};
pub use kv_cache::KvCache;
pub use linear::{Linear, SwiGlu};
pub use lora::Lora;
pub(crate) use lora::{PeftInfo, is_within};
pub use loss::{
    AdaptiveLogSoftmaxWithLoss, BceLoss, BceWithLogitsLoss, CosineEmbeddingLoss, CrossEntropyLoss,
    CtcLoss, GaussianNllLoss, HuberLoss, KlDivLoss, L1Loss, MarginRankingLoss, MseLoss, NllLoss,
    PoissonNllLoss, Reduction, SmoothL1Loss, TripletMarginLoss, binary_cross_entropy,
    binary_cross_entropy_with_logits, cosine_embedding_loss, cross_entropy, ctc_loss,
    gaussian_nll_loss, huber_loss, kl_div, l1_loss, linear_cross_entropy, margin_ranking_loss,
    mse_loss, nll_loss, poisson_nll_loss, smooth_l1_loss, triplet_margin_loss,
};
pub use norm::{GroupNorm, InstanceNorm, LayerNorm, RmsNorm};
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AvgPool1d, AvgPool2d, AvgPool3d,
    Flatten, MaxPool1d, MaxPool2d, MaxPool3d,
};
pub(crate) use projections::{project, project_plain};
pub use recurrent::{Gru, GruCell, Lstm, LstmCell, RnnCell, RnnOptions, pad_sequence};
pub use rope::Rope;
pub use sequential::{Layer, Sequential};
pub use transformer::{
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder,
    TransformerEncoderLayer,
};
pub use weight_norm::{SpectralNorm, WeightNorm, Weighted};

pub use crate::ops::{fold, unfold};

// Only its public path is here: no layer uses `models`.
pub use crate::models::{CausalLm, PretrainedOptions};
