//! Losses. Each takes a `reduction`: "mean", "sum" or "none".

use tapegrad::Tensor;
use tapegrad::nn::{
    BceLoss, BceWithLogitsLoss, CosineEmbeddingLoss, CrossEntropyLoss, CtcLoss, GaussianNllLoss,
    HuberLoss, KlDivLoss, L1Loss, MarginRankingLoss, MseLoss, NllLoss, PoissonNllLoss, Reduction,
    SmoothL1Loss, TripletMarginLoss,
};

use crate::argument::{Configure, choose};
use crate::failure::Result;
use crate::operand::Operand;

const REDUCTIONS: [(&str, Reduction); 4] = [
    ("mean", Reduction::Mean),
    ("sum", Reduction::Sum),
    ("none", Reduction::None),
    ("batchmean", Reduction::BatchMean),
];

fn by(reduction: &str) -> Result<Reduction> {
    choose("reduction", reduction, &REDUCTIONS[..3])
}

fn cross_entropy(
    weight: Option<Tensor>,
    ignore_index: i64,
    reduction: &str,
    smoothing: f64,
) -> Result<CrossEntropyLoss> {
    let loss = CrossEntropyLoss::new()
        .ignore_index(ignore_index)
        .label_smoothing(smoothing)
        .reduction(by(reduction)?);
    Ok(loss.given(weight.as_ref(), CrossEntropyLoss::weight))
}

functions! { FUNCTIONAL:
    /// The squared error.
    fn mse_loss(input: Tensor, target: Tensor; reduction: String = "mean") -> Tensor {
        MseLoss::new().reduction(by(&reduction)?).forward(&input, &target)
    }

    /// The absolute error.
    fn l1_loss(input: Tensor, target: Tensor; reduction: String = "mean") -> Tensor {
        L1Loss::new().reduction(by(&reduction)?).forward(&input, &target)
    }

    /// The squared error over 2 · `beta` within `beta` of the target, and the absolute error less
    /// half of that beyond.
    fn smooth_l1_loss(
        input: Tensor, target: Tensor; reduction: String = "mean", beta: f64 = 1.0,
    ) -> Tensor {
        SmoothL1Loss::new().beta(beta).reduction(by(&reduction)?).forward(&input, &target)
    }

    /// Half the squared error within `delta` of the target, and a line beyond.
    fn huber_loss(
        input: Tensor, target: Tensor, reduction: String = "mean", delta: f64 = 1.0,
    ) -> Tensor {
        HuberLoss::new().delta(delta).reduction(by(&reduction)?).forward(&input, &target)
    }

    /// The cross-entropy of logits `[batch, classes, ..]` with labels, or with probabilities of
    /// their shape.
    fn cross_entropy(
        input: Tensor, target: Tensor, weight: Option<Tensor> = None;
        ignore_index: i64 = -100, reduction: String = "mean", label_smoothing: f64 = 0.0,
    ) -> Tensor {
        cross_entropy(weight, ignore_index, &reduction, label_smoothing)?.forward(&input, &target)
    }

    /// An output layer and its `cross_entropy` in one, which never holds all the logits.
    fn linear_cross_entropy(
        input: Tensor, linear_weight: Tensor, target: Tensor; linear_bias: Option<Tensor> = None,
        weight: Option<Tensor> = None, ignore_index: Option<i64> = None, reduction: String = "mean",
        label_smoothing: f64 = 0.0,
    ) -> Tensor {
        let loss =
            cross_entropy(weight, ignore_index.unwrap_or(-100), &reduction, label_smoothing)?;
        loss.forward_linear(&input, &linear_weight, linear_bias.as_ref(), &target)
    }

    /// Minus the log-probability of each label.
    fn nll_loss(
        input: Tensor, target: Tensor, weight: Option<Tensor> = None; ignore_index: i64 = -100,
        reduction: String = "mean",
    ) -> Tensor {
        let loss = NllLoss::new().ignore_index(ignore_index).reduction(by(&reduction)?);
        loss.given(weight.as_ref(), NllLoss::weight).forward(&input, &target)
    }

    /// The cross-entropy of probabilities.
    fn binary_cross_entropy(
        input: Tensor, target: Tensor, weight: Option<Tensor> = None; reduction: String = "mean",
    ) -> Tensor {
        BceLoss::new()
            .reduction(by(&reduction)?)
            .given(weight.as_ref(), BceLoss::weight)
            .forward(&input, &target)
    }

    /// `binary_cross_entropy` of the sigmoid of `input`, without its rounding.
    fn binary_cross_entropy_with_logits(
        input: Tensor, target: Tensor, weight: Option<Tensor> = None; reduction: String = "mean",
        pos_weight: Option<Tensor> = None,
    ) -> Tensor {
        let loss = BceWithLogitsLoss::new()
            .reduction(by(&reduction)?)
            .given(weight.as_ref(), BceWithLogitsLoss::weight);
        loss.given(pos_weight.as_ref(), BceWithLogitsLoss::pos_weight).forward(&input, &target)
    }

    /// The divergence of the log-probabilities `input` from `target`. Its true mean is the
    /// reduction "batchmean".
    fn kl_div(
        input: Tensor, target: Tensor; reduction: String = "mean", log_target: bool = False,
    ) -> Tensor {
        KlDivLoss::new()
            .log_target(log_target)
            .reduction(choose("reduction", &reduction, &REDUCTIONS)?)
            .forward(&input, &target)
    }

    /// Minus the log-density of `target`, under normal distributions with the means `input`.
    fn gaussian_nll_loss(
        input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: f64 = 1e-6,
        reduction: String = "mean",
    ) -> Tensor {
        let var = match var {
            Operand::Tensor(var) => var,
            number => number.filled(input.shape(), input.dtype(), input.device()),
        };
        GaussianNllLoss::new()
            .full(full)
            .eps(eps)
            .reduction(by(&reduction)?)
            .forward(&input, &target, &var)
    }

    /// Minus the log-probability of the counts `target`, under Poisson distributions.
    fn poisson_nll_loss(
        input: Tensor, target: Tensor, log_input: bool = True, full: bool = False; eps: f64 = 1e-8,
        reduction: String = "mean",
    ) -> Tensor {
        PoissonNllLoss::new()
            .log_input(log_input)
            .full(full)
            .eps(eps)
            .reduction(by(&reduction)?)
            .forward(&input, &target)
    }

    /// How far `input1` falls short of beating `input2` by `margin` where `target` is 1, and the
    /// reverse where it is −1.
    fn margin_ranking_loss(
        input1: Tensor, input2: Tensor, target: Tensor, margin: f64 = 0.0;
        reduction: String = "mean",
    ) -> Tensor {
        MarginRankingLoss::new()
            .margin(margin)
            .reduction(by(&reduction)?)
            .forward(&input1, &input2, &target)
    }

    /// 1 less the cosine of each pair where `target` is 1, and its excess over `margin` where that
    /// is −1.
    fn cosine_embedding_loss(
        input1: Tensor, input2: Tensor, target: Tensor, margin: f64 = 0.0;
        reduction: String = "mean",
    ) -> Tensor {
        CosineEmbeddingLoss::new()
            .margin(margin)
            .reduction(by(&reduction)?)
            .forward(&input1, &input2, &target)
    }

    /// How far `positive` falls short of being nearer to `anchor` than `negative` is, by `margin`.
    fn triplet_margin_loss(
        anchor: Tensor, positive: Tensor, negative: Tensor, margin: f64 = 1.0, p: f64 = 2.0;
        swap: bool = False, reduction: String = "mean",
    ) -> Tensor {
        TripletMarginLoss::new()
            .margin(margin)
            .p(p)
            .swap(swap)
            .reduction(by(&reduction)?)
            .forward(&anchor, &positive, &negative)
    }
}

functions! { PRIMITIVES:
    fn ctc_loss(
        log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor,
        blank: usize, reduction: String, zero_infinity: bool,
    ) -> Tensor {
        let loss =
            CtcLoss::new().blank(blank).zero_infinity(zero_infinity).reduction(by(&reduction)?);
        loss.forward(&log_probs, &targets, &input_lengths, &target_lengths)
    }
}
