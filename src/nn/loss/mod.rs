//! The losses. Each is a function with PyTorch's defaults, and a type that takes its options.

mod adaptive_softmax;
mod cross_entropy;
mod ctc;
mod elementwise;
mod likelihood;
mod linear_cross_entropy;
mod margin;

pub use adaptive_softmax::AdaptiveLogSoftmaxWithLoss;
pub use cross_entropy::{CrossEntropyLoss, NllLoss, cross_entropy, nll_loss};
pub use ctc::{CtcLoss, ctc_loss};
pub use elementwise::{
    BceLoss, BceWithLogitsLoss, HuberLoss, KlDivLoss, L1Loss, MseLoss, SmoothL1Loss,
    binary_cross_entropy, binary_cross_entropy_with_logits, huber_loss, kl_div, l1_loss, mse_loss,
    smooth_l1_loss,
};
pub use likelihood::{GaussianNllLoss, PoissonNllLoss, gaussian_nll_loss, poisson_nll_loss};
pub use linear_cross_entropy::linear_cross_entropy;
pub use margin::{
    CosineEmbeddingLoss, MarginRankingLoss, TripletMarginLoss, cosine_embedding_loss,
    margin_ranking_loss, triplet_margin_loss,
};

use crate::ops::autocast::precise_dtype;
use crate::{DType, Tensor};

/// How a loss combines its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum over the size of the first axis.
    BatchMean,
    /// Each by itself.
    None,
}

impl Reduction {
    #[track_caller]
    fn of(self, terms: Tensor, dtype: DType) -> Tensor {
        let combined = match self {
            Self::Mean => terms.mean(..),
            Self::Sum => terms.sum(..),
            Self::BatchMean => terms.sum(..) / *terms.shape().first().unwrap_or(&1) as f64,
            Self::None => terms,
        };
        combined.to_dtype(precise_dtype(dtype))
    }
}

macro_rules! with_reduction {
    ($($loss:ty),*) => {$(
        impl $loss {
            /// The default options.
            pub fn new() -> Self {
                Self::default()
            }

            /// Sets how the terms are combined.
            pub fn reduction(mut self, reduction: $crate::nn::Reduction) -> Self {
                self.reduction = reduction;
                self
            }
        }
    )*};
}
use with_reduction;

/// Both as f32 or f64, and the dtype of their loss.
#[track_caller]
fn widened_pair(op: &str, input: &Tensor, target: &Tensor) -> ([Tensor; 2], DType) {
    input.expect_same_device(op, target);
    input.expect_real(op);
    target.expect_real(op);
    let shapes = [input.shape(), target.shape()];
    check_shape!(shapes[0] == shapes[1], "{op}: shapes {:?} and {:?} differ", shapes[0], shapes[1]);
    let dtype = Some(input.dtype().promote(target.dtype())).filter(|dtype| dtype.is_float());
    let dtype = dtype.unwrap_or(DType::F32);
    ([input.to_dtype(dtype.register()), target.to_dtype(dtype.register())], dtype)
}
