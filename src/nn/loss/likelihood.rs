//! The negated log-likelihoods of targets, for models that predict a spread or a rate.

use std::f64::consts::TAU;

use super::{Reduction, widened_pair, with_reduction};
use crate::Tensor;
use crate::nn::norm::checked_eps;

/// The mean of `(log(var) + (input − target)² / var) / 2`. The first two have one shape. `var` has that
/// without its last axis, or broadcasts to it.
///
/// It counts as at least 1e-6, and keeps its gradient below that. One that is negative is a fault.
#[track_caller]
pub fn gaussian_nll_loss(input: &Tensor, target: &Tensor, var: &Tensor) -> Tensor {
    GaussianNllLoss::new().forward(input, target, var)
}

/// The mean of `exp(input) − target · input`, where `input` is the logarithm of a rate.
#[track_caller]
pub fn poisson_nll_loss(input: &Tensor, target: &Tensor) -> Tensor {
    PoissonNllLoss::new().forward(input, target)
}

with_reduction!(GaussianNllLoss, PoissonNllLoss);

/// [`gaussian_nll_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GaussianNllLoss {
    reduction: Reduction,
    is_full: bool,
    eps: Option<f64>,
}

impl GaussianNllLoss {
    /// Sets whether the constant `log(2π) / 2` is added.
    pub fn full(self, is_full: bool) -> Self {
        Self { is_full, ..self }
    }

    /// Sets the least variance: 1e-6 by default.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(checked_eps(eps)), ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor, var: &Tensor) -> Tensor {
        const OP: &str = "gaussian_nll_loss";
        let ([input, target], dtype) = widened_pair(OP, input, target);
        input.expect_same_device(OP, var);
        var.expect_real(OP);
        // As in PyTorch, such a shape has one variance for each row.
        let is_by_row =
            var.numel() > 1 && *var.shape() == input.shape()[..input.ndim().saturating_sub(1)];
        let var = if is_by_row { var.unsqueeze(-1) } else { var.clone() }.to_dtype(input.dtype());
        _ = var.spread_over(OP, input.shape());
        let is_valid = (!var.lt(0)).verified(OP, "a variance is negative");
        let eps = self.eps.unwrap_or(1e-6);
        let var = (var.lt(eps) & is_valid).where_(&var - var.detach() + eps, &var);
        let terms = (var.log() + (input - target).square() / var) * 0.5;
        self.reduction.of(if self.is_full { terms + 0.5 * TAU.ln() } else { terms }, dtype)
    }
}

/// [`poisson_nll_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PoissonNllLoss {
    reduction: Reduction,
    takes_rates: bool,
    is_full: bool,
    eps: Option<f64>,
}

impl PoissonNllLoss {
    /// Sets whether the input is the logarithm of the rate, as it is by default.
    pub fn log_input(self, is_logarithm: bool) -> Self {
        Self { takes_rates: !is_logarithm, ..self }
    }

    /// Sets whether Stirling's approximation of `log(target!)` is added, for targets over 1.
    pub fn full(self, is_full: bool) -> Self {
        Self { is_full, ..self }
    }

    /// Sets what is added to a rate before its logarithm is taken: 1e-8 by default.
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(checked_eps(eps)), ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        let ([input, target], dtype) = widened_pair("poisson_nll_loss", input, target);
        let mut terms = match self.takes_rates {
            true => &input - &target * (&input + self.eps.unwrap_or(1e-8)).log(),
            false => input.exp() - &target * &input,
        };
        if self.is_full {
            let count = target.clamp_min(1);
            terms +=
                target.gt(1).where_(&count * (count.log() - 1) + 0.5 * (&count * TAU).log(), 0);
        }
        self.reduction.of(terms, dtype)
    }
}
