//! The losses of metric learning and ranking, which ask for a margin between pairs.

use super::{Reduction, widened_pair, with_reduction};
use crate::Tensor;

/// The mean of `max(0, margin − target · (first − second))`. A target is 1 where the first should be the greater, and −1
/// where the second should. All have one shape.
#[track_caller]
pub fn margin_ranking_loss(
    first: &Tensor,
    second: &Tensor,
    target: &Tensor,
    margin: f64,
) -> Tensor {
    MarginRankingLoss::new().margin(margin).forward(first, second, target)
}

/// For vectors `[.., size]` and targets `[..]`, the mean of `1 − cos` where the target is 1, and of
/// `max(0, cos − margin)` where it is −1. Any other target is a fault.
#[track_caller]
pub fn cosine_embedding_loss(
    first: &Tensor,
    second: &Tensor,
    target: &Tensor,
    margin: f64,
) -> Tensor {
    CosineEmbeddingLoss::new().margin(margin).forward(first, second, target)
}

/// For vectors `[.., size]`, the mean of `max(0, margin + |anchor − positive| − |anchor − negative|)`.
#[track_caller]
pub fn triplet_margin_loss(
    anchor: &Tensor,
    positive: &Tensor,
    negative: &Tensor,
    margin: f64,
) -> Tensor {
    TripletMarginLoss::new().margin(margin).forward(anchor, positive, negative)
}

macro_rules! with_margin {
    ($($loss:ty: $default:literal),*) => {$(
        with_reduction!($loss);

        impl $loss {
            #[doc = concat!("Sets the margin: ", stringify!($default), " by default.")]
            pub fn margin(self, margin: f64) -> Self {
                Self { margin: Some(margin), ..self }
            }

            fn chosen_margin(&self) -> f64 {
                self.margin.unwrap_or($default)
            }
        }
    )*};
}

with_margin!(MarginRankingLoss: 0.0, CosineEmbeddingLoss: 0.0, TripletMarginLoss: 1.0);

/// [`margin_ranking_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MarginRankingLoss {
    reduction: Reduction,
    margin: Option<f64>,
}

impl MarginRankingLoss {
    /// The loss.
    #[track_caller]
    pub fn forward(&self, first: &Tensor, second: &Tensor, target: &Tensor) -> Tensor {
        const OP: &str = "margin_ranking_loss";
        let ([first, second], dtype) = widened_pair(OP, first, second);
        let ([gap, target], _) = widened_pair(OP, &(first - second), target);
        self.reduction.of((self.chosen_margin() - target * gap).clamp_min(0), dtype)
    }
}

/// [`cosine_embedding_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CosineEmbeddingLoss {
    reduction: Reduction,
    margin: Option<f64>,
}

impl CosineEmbeddingLoss {
    /// The loss.
    #[track_caller]
    pub fn forward(&self, first: &Tensor, second: &Tensor, target: &Tensor) -> Tensor {
        const OP: &str = "cosine_embedding_loss";
        /// What PyTorch adds to each squared length.
        const EPS: f64 = 1e-12;
        let ([first, second], dtype) = widened_pair(OP, first, second);
        first.expect_axes(OP, 1);
        first.expect_same_device(OP, target);
        target.expect_real(OP);
        let (vectors, given) = (first.shape(), target.shape());
        check_shape!(
            *given == vectors[..first.ndim() - 1],
            "{OP}: targets {given:?} do not fit vectors {vectors:?}"
        );
        let (axes, size) = ([first.ndim() - 1], first.size(-1).max(1) as f64);
        let cosine = (first.over_root_mean_square(&axes, EPS / size)
            * second.over_root_mean_square(&axes, EPS / size))
        .sum(-1)
            / size;
        let target = target.widened();
        let are_alike =
            target.eq(1) & target.abs().eq(1).verified(OP, "a target is neither 1 nor -1");
        self.reduction
            .of(are_alike.where_(1 - &cosine, (&cosine - self.chosen_margin()).clamp_min(0)), dtype)
    }
}

/// [`triplet_margin_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TripletMarginLoss {
    reduction: Reduction,
    margin: Option<f64>,
    p: Option<f64>,
    swaps: bool,
}

impl TripletMarginLoss {
    /// Sets the norm that measures distances: 2 by default.
    pub fn p(self, p: f64) -> Self {
        Self { p: Some(p), ..self }
    }

    /// Sets whether the negative is measured from the positive, where that is nearer to it than the anchor is.
    pub fn swap(self, swaps: bool) -> Self {
        Self { swaps, ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, anchor: &Tensor, positive: &Tensor, negative: &Tensor) -> Tensor {
        const OP: &str = "triplet_margin_loss";
        /// What PyTorch adds to each difference.
        const EPS: f64 = 1e-6;
        let ([_, positive], dtype) = widened_pair(OP, anchor, positive);
        let ([anchor, negative], _) = widened_pair(OP, anchor, negative);
        let p = self.p.unwrap_or(2.0);
        let mut apart = (&anchor - &negative + EPS).norm(p, -1);
        if self.swaps {
            apart = apart.minimum((&positive - negative + EPS).norm(p, -1));
        }
        self.reduction.of(
            ((anchor - positive + EPS).norm(p, -1) - apart + self.chosen_margin()).clamp_min(0),
            dtype,
        )
    }
}
