//! The distribution of counts.

use std::f64::consts::TAU;

use super::arguments::{Domain, accessors, blank, parameters, value_beside};
use super::{Distribution, KlDivergence};
use crate::ir::Dims;
use crate::ops::{exp_remainder, log_poisson, log_quotient};
use crate::{DType, Generator, Operand, Tensor};

/// The Poisson distribution. Its counts are floats.
#[derive(Clone, Debug)]
pub struct Poisson {
    rate: Tensor,
    batch: Dims,
}

impl Poisson {
    /// With a mean of `rate`, which may be 0.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Self {
        let ([rate], batch) = parameters(
            "Poisson",
            [(rate.value(), Domain::NotNegative)],
            "rate must be finite, and not negative",
        );
        Self { rate, batch }
    }

    accessors!(rate: "The mean.");
}

impl Distribution for Poisson {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let count = value_beside(value, &self.rate, &self.batch, &[]).detach();
        let is_count = (Domain::NotNegative.holds(&count) & count.floor().eq(&count))
            .verified("Poisson", "a value is not a count");
        let is_idle = self.rate.eq(0);
        let when_idle = count.eq(0).where_(-&self.rate, f64::NEG_INFINITY);
        is_idle.where_(
            when_idle,
            log_poisson(&count.subject_to(&is_count), &is_idle.where_(1, &self.rate)),
        )
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        (blank(&[&self.rate], shape, &self.batch) + &self.rate).poisson_draw("sample", rng)
    }

    /// A sum over the counts for a small rate, and otherwise an asymptotic series.
    fn entropy(&self) -> Tensor {
        let (series_from, terms) =
            if self.rate.dtype() == DType::F64 { (400, 560) } else { (20, 56) };
        let (is_idle, r) = (self.rate.eq(0), self.rate.clamp_min(series_from).reciprocal());
        let counts = Tensor::arange_as(0, terms, 1, r.dtype(), r.device());
        let logs = log_poisson(
            &counts,
            &is_idle.where_(1, self.rate.clamp_max(series_from)).unsqueeze(-1),
        );
        let series = 0.5 * (1.0 + TAU.ln() - r.log())
            - &r * (1.0 / 12.0 + &r * (1.0 / 24.0 + &r * (19.0 / 360.0 + &r * (9.0 / 80.0))));
        self.rate.gt(series_from).where_(series, is_idle.where_(0, -(logs.exp() * logs).sum(-1)))
    }

    fn mean(&self) -> Tensor {
        self.rate()
    }

    fn variance(&self) -> Tensor {
        self.rate()
    }
}

impl KlDivergence for Poisson {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let is_idle = self.rate.eq(0) | q.rate.eq(0);
        let log_ratio = log_quotient(&is_idle.where_(1, &q.rate), &is_idle.where_(1, &self.rate));
        let near = &self.rate * exp_remainder(&log_ratio.clamp(-1, 1));
        let far = &q.rate - &self.rate - &self.rate * &log_ratio;
        let finite = (log_ratio.abs().lt(1) & !is_idle).where_(near, far);
        (q.rate.eq(0) & self.rate.gt(0)).where_(f64::INFINITY, finite)
    }
}
