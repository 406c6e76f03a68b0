//! The gamma distribution, and the exponential one.

use std::f64::consts::TAU;

use super::arguments::{Domain, accessors, blank, parameters, positive_exp, unless, value_beside};
use super::{Distribution, KlDivergence};
use crate::ir::Dims;
use crate::ops::{exp_remainder, log_less_digamma, log_poisson, log_quotient};
use crate::{DType, Generator, Operand, Tensor};

/// The exponential distribution.
#[derive(Clone, Debug)]
pub struct Exponential {
    rate: Tensor,
    batch: Dims,
}

impl Exponential {
    /// With a mean of `1 / rate`.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Self {
        let ([rate], batch) = parameters(
            "Exponential",
            [(rate.value(), Domain::Positive)],
            "rate must be positive and finite",
        );
        Self { rate, batch }
    }

    accessors!(rate: "The reciprocal of the mean.");

    #[track_caller]
    fn as_gamma(&self) -> Gamma {
        Gamma {
            concentration: self.rate.ones_like(),
            rate: self.rate.clone(),
            batch: self.batch.clone(),
        }
    }
}

impl Distribution for Exponential {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let value = value_beside(value, &self.rate, &self.batch, &[]);
        unless(&value.lt(0), self.rate.log() - &self.rate * value)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        blank(&[&self.rate], shape, &self.batch).exponential_draw("sample", rng) / &self.rate
    }

    fn entropy(&self) -> Tensor {
        1 - self.rate.log()
    }

    fn mean(&self) -> Tensor {
        self.rate.reciprocal()
    }

    fn variance(&self) -> Tensor {
        self.mean().square()
    }
}

/// The gamma distribution. The gradient of a draw by its concentration keeps its quantile fixed.
#[derive(Clone, Debug)]
pub struct Gamma {
    concentration: Tensor,
    rate: Tensor,
    batch: Dims,
}

impl Gamma {
    /// With a mean of `concentration / rate`.
    #[track_caller]
    pub fn new(concentration: impl Operand, rate: impl Operand) -> Self {
        let given = [(concentration.value(), Domain::Positive), (rate.value(), Domain::Positive)];
        let ([concentration, rate], batch) =
            parameters("Gamma", given, "concentration and rate must be positive and finite");
        Self { concentration, rate, batch }
    }

    accessors!(concentration: "The shape.", rate: "The reciprocal of the scale.");
}

impl Distribution for Gamma {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let (a, value) = (&self.concentration, value_beside(value, &self.rate, &self.batch, &[]));
        let is_outside = value.lt(0) | value.isinf();
        let x = is_outside.where_(1, value);
        // Around a large concentration, the plain terms would cancel.
        let scaled = &x * &self.rate;
        let is_large = a.gt(LARGE) & Domain::Positive.holds(&scaled);
        let around_mode =
            log_poisson(&(a.clamp_min(LARGE) - 1), &is_large.where_(&scaled, 1)) + self.rate.log();
        let plain = a * self.rate.log() + (a - 1).xlogy(&x) - scaled - a.lgamma();
        unless(&is_outside, is_large.where_(around_mode, plain))
    }

    /// A draw too small for its dtype is raised to the least that has a usable gradient.
    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let shapes =
            blank(&[&self.concentration, &self.rate], shape, &self.batch) + &self.concentration;
        positive_exp(&(shapes.log_gamma_draw("sample", rng) - self.rate.log()))
    }

    fn entropy(&self) -> Tensor {
        standard_entropy(&self.concentration) - self.rate.log()
    }

    fn mean(&self) -> Tensor {
        &self.concentration / &self.rate
    }

    fn variance(&self) -> Tensor {
        self.mean() / &self.rate
    }
}

/// From this concentration on, log Γ is far larger than the densities and entropies that it is part of.
const LARGE: f64 = 12.0;

/// At a rate of 1.
#[track_caller]
pub(super) fn standard_entropy(a: &Tensor) -> Tensor {
    let series_from = if a.dtype() == DType::F64 { 300.0 } else { LARGE };
    let (small, r) = (a.clamp_max(series_from), a.clamp_min(series_from).reciprocal());
    let plain = &small + small.lgamma() + (1 - &small) * small.digamma();
    let series = 0.5 * (1.0 + TAU.ln() - r.log())
        - &r * (1.0 / 3.0 + &r * (1.0 / 12.0 + &r * (1.0 / 90.0 - &r / 120)));
    a.gt(series_from).where_(series, plain)
}

impl KlDivergence for Gamma {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        divergence(&self.concentration, &q.concentration, &log_quotient(&self.rate, &q.rate))
    }
}

/// Of concentration `a` from `b`, where the logarithm of the first rate is greater by `log_rates`. Stirling's formula is taken
/// out of each log Γ, so no large terms cancel.
#[track_caller]
pub(super) fn divergence(a: &Tensor, b: &Tensor, log_rates: &Tensor) -> Tensor {
    let log_shapes = log_quotient(a, b);
    b * exp_remainder(&(&log_shapes - log_rates))
        + (log_poisson(a, a) - log_poisson(b, b) + log_shapes)
        - (a - b) * log_less_digamma(a)
}

impl KlDivergence for Exponential {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        (&q.rate - &self.rate) / &self.rate + (self.rate.log() - q.rate.log())
    }
}

impl KlDivergence<Gamma> for Exponential {
    fn kl_divergence(&self, q: &Gamma) -> Tensor {
        self.as_gamma().kl_divergence(q)
    }
}

impl KlDivergence<Exponential> for Gamma {
    fn kl_divergence(&self, q: &Exponential) -> Tensor {
        self.kl_divergence(&q.as_gamma())
    }
}
