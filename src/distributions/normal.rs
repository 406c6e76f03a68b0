//! The normal distribution, and that of its exponential.

use std::f64::consts::TAU;

use super::arguments::{Domain, accessors, blank, parameters, positive_exp, unless, value_beside};
use super::{Distribution, KlDivergence};
use crate::ir::Dims;
use crate::ops::Value;
use crate::{Generator, Operand, Tensor};

/// The normal distribution.
#[derive(Clone, Debug)]
pub struct Normal {
    loc: Tensor,
    scale: Tensor,
    batch: Dims,
}

impl Normal {
    /// With this mean and standard deviation.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        Self::of("Normal", loc.value(), scale.value())
    }

    #[track_caller]
    fn of(family: &'static str, loc: Value, scale: Value) -> Self {
        let given = [(loc, Domain::Finite), (scale, Domain::Positive)];
        let ([loc, scale], batch) =
            parameters(family, given, "loc must be finite, and scale positive and finite");
        Self { loc, scale, batch }
    }

    accessors!(loc: "The mean.", scale: "The standard deviation.");

    /// The probability of a draw below `value`.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        ((value - &self.loc) / &self.scale).ndtr()
    }

    /// The inverse of [`cdf`](Self::cdf).
    #[track_caller]
    pub fn icdf(&self, probability: &Tensor) -> Tensor {
        probability.widened().ndtri() * &self.scale + &self.loc
    }
}

impl Distribution for Normal {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let standard = (value_beside(value, &self.loc, &self.batch, &[]) - &self.loc) / &self.scale;
        -0.5 * &standard * &standard - (self.scale.log() + 0.5 * TAU.ln())
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        blank(&[&self.loc, &self.scale], shape, &self.batch).normal("sample", rng) * &self.scale
            + &self.loc
    }

    fn entropy(&self) -> Tensor {
        (self.scale.log() + 0.5 * (1.0 + TAU.ln())).expanded(&self.batch)
    }

    fn mean(&self) -> Tensor {
        self.loc()
    }

    fn variance(&self) -> Tensor {
        self.scale().square()
    }
}

impl KlDivergence for Normal {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let squares =
            (&self.scale / &q.scale).square() + ((&self.loc - &q.loc) / &q.scale).square();
        0.5 * (squares - 1) + (q.scale.log() - self.scale.log())
    }
}

/// The distribution of a value whose logarithm is normal.
#[derive(Clone, Debug)]
pub struct LogNormal(Normal);

impl LogNormal {
    /// With this mean and standard deviation of the logarithm.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        Self(Normal::of("LogNormal", loc.value(), scale.value()))
    }

    /// The distribution of the logarithm.
    pub fn base_dist(&self) -> &Normal {
        &self.0
    }
}

impl Distribution for LogNormal {
    fn batch_shape(&self) -> &[usize] {
        &self.0.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let value = value_beside(value, &self.0.loc, &self.0.batch, &[]);
        let is_outside = value.le(0) | value.isinf();
        let logarithm = is_outside.where_(1, value).log();
        unless(&is_outside, self.0.log_prob(&logarithm) - logarithm)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        positive_exp(&self.0.draw(shape, rng))
    }

    fn entropy(&self) -> Tensor {
        self.0.entropy() + &self.0.loc
    }

    fn mean(&self) -> Tensor {
        (&self.0.loc + 0.5 * self.0.scale.square()).exp()
    }

    fn variance(&self) -> Tensor {
        self.0.scale.square().expm1() * self.mean().square()
    }
}

impl KlDivergence for LogNormal {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        self.0.kl_divergence(&q.0)
    }
}
