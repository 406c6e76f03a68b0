//! The distributions of shares that sum to 1.

use super::arguments::{Domain, blank, drawn_share, parameters, sums_to_one, unless, value_beside};
use super::{Distribution, KlDivergence, expect_same_events, gamma};
use crate::ops::{log_poisson, log_quotient};
use crate::{Generator, Operand, Tensor};

/// The Dirichlet distribution, over the last axis.
#[derive(Clone, Debug)]
pub struct Dirichlet {
    concentration: Tensor,
}

impl Dirichlet {
    /// With a mean in proportion to `concentration [.., shares]`.
    #[track_caller]
    pub fn new(concentration: impl Operand) -> Self {
        let given = [(concentration.value(), Domain::Positive)];
        let ([concentration], shape) =
            parameters("Dirichlet", given, "concentration must be positive and finite");
        let has_shares = shape.last().is_some_and(|&size| size > 0);
        check_shape!(
            has_shares,
            "Dirichlet: needs a last axis of shares, but the shape is {shape:?}"
        );
        Self { concentration }
    }

    /// `[..batch, shares]`
    pub fn concentration(&self) -> Tensor {
        self.concentration.clone()
    }

    #[track_caller]
    fn total(&self) -> Tensor {
        self.concentration.sum_keepdim(-1)
    }

    #[track_caller]
    fn log_normalizer(&self) -> Tensor {
        self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()
    }
}

/// From this total concentration on, the plain terms of a density would cancel. It then comes from those of the gamma
/// variates whose shares it describes, at a rate of that total.
const LARGE: f64 = 50.0;

/// The log-density of a gamma variate of concentration `a` and rate 1, at a positive `x`.
#[track_caller]
fn standard_log_prob(a: &Tensor, x: &Tensor) -> Tensor {
    log_poisson(a, x) - log_quotient(x, a)
}

impl Distribution for Dirichlet {
    fn batch_shape(&self) -> &[usize] {
        &self.concentration.shape()[..self.concentration.ndim() - 1]
    }

    fn event_shape(&self) -> &[usize] {
        &self.concentration.shape()[self.concentration.ndim() - 1..]
    }

    fn has_rsample(&self) -> bool {
        true
    }

    /// Shares that are negative, or do not sum to 1, are a fault.
    fn log_prob(&self, value: &Tensor) -> Tensor {
        let shares =
            value_beside(value, &self.concentration, self.batch_shape(), self.event_shape());
        let is_valid = (sums_to_one(value) & shares.ge(0).all(-1))
            .verified("Dirichlet", "a value is not shares that sum to 1");
        let shares = shares.subject_to(&is_valid);
        let (a, total) = (&self.concentration, self.concentration.sum(-1));
        let plain = (a - 1).xlogy(&shares).sum(-1) - self.log_normalizer();
        let scaled = shares * self.total();
        let is_steady = self.total().gt(LARGE) & Domain::Positive.holds(&scaled);
        let of_parts = standard_log_prob(a, &is_steady.where_(scaled, a)).sum(-1);
        let steady = of_parts - log_poisson(&total, &total) + total.log() * (a.size(-1) - 1);
        is_steady.all(-1).where_(steady, plain)
    }

    /// From the logarithms of gamma variates, which do not vanish however small the concentration is.
    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let shapes =
            blank(&[&self.concentration], shape, self.concentration.shape()) + &self.concentration;
        drawn_share(&shapes.log_gamma_draw("sample", rng).softmax(-1))
    }

    fn entropy(&self) -> Tensor {
        let (total, others) = (self.concentration.sum(-1), self.concentration.size(-1) - 1);
        gamma::standard_entropy(&self.concentration).sum(-1)
            - gamma::standard_entropy(&total)
            - total.digamma() * others
    }

    fn mean(&self) -> Tensor {
        &self.concentration / self.total()
    }

    fn variance(&self) -> Tensor {
        self.mean() * ((self.total() - &self.concentration) / self.total()) / (self.total() + 1)
    }
}

impl KlDivergence for Dirichlet {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        expect_same_events(self, q);
        // The shares of gamma variates are independent of their total, so the two divergences add up.
        let (own, others) = (self.total(), q.total());
        let log_rates = log_quotient(&own, &others);
        let of_parts = gamma::divergence(&self.concentration, &q.concentration, &log_rates);
        of_parts.sum(-1) - gamma::divergence(&own, &others, &log_rates).squeeze(-1)
    }
}

/// The beta distribution, from 0 to 1.
#[derive(Clone, Debug)]
pub struct Beta {
    concentrations: [Tensor; 2],
}

impl Beta {
    /// With a mean of `concentration1 / (concentration1 + concentration0)`. They are also called α and β.
    #[track_caller]
    pub fn new(concentration1: impl Operand, concentration0: impl Operand) -> Self {
        let given = [
            (concentration1.value(), Domain::Positive),
            (concentration0.value(), Domain::Positive),
        ];
        let ([a, b], batch) =
            parameters("Beta", given, "the concentrations must be positive and finite");
        Self { concentrations: [a.expanded(&batch), b.expanded(&batch)] }
    }

    /// That of the value and of the rest.
    #[track_caller]
    fn shares(&self) -> Dirichlet {
        Dirichlet { concentration: Tensor::stack(&self.concentrations, -1) }
    }

    /// α, which favours 1.
    pub fn concentration1(&self) -> Tensor {
        self.concentrations[0].clone()
    }

    /// β, which favours 0.
    pub fn concentration0(&self) -> Tensor {
        self.concentrations[1].clone()
    }
}

impl Distribution for Beta {
    fn batch_shape(&self) -> &[usize] {
        self.concentrations[0].shape()
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let [a, b] = &self.concentrations;
        let value = value_beside(value, a, self.batch_shape(), &[]);
        let is_outside = value.lt(0) | value.gt(1);
        let x = is_outside.where_(0.5, value);
        let total = a + b;
        let plain =
            (a - 1).xlogy(&x) + (b - 1).xlog1py(-&x) - (a.lgamma() + b.lgamma() - total.lgamma());
        let is_steady = total.gt(LARGE) & x.gt(0) & x.lt(1);
        let x = is_steady.where_(x, 0.5);
        let of_parts =
            standard_log_prob(a, &(&x * &total)) + standard_log_prob(b, &((1 - x) * &total));
        unless(
            &is_outside,
            is_steady.where_(of_parts - log_poisson(&total, &total) + total.log(), plain),
        )
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let [a, b] = &self.concentrations;
        let zeros = blank(&[a, b], shape, self.batch_shape());
        drawn_share(
            &((&zeros + a).log_gamma_draw("sample", rng)
                - (&zeros + b).log_gamma_draw("sample", rng))
            .sigmoid(),
        )
    }

    fn entropy(&self) -> Tensor {
        self.shares().entropy()
    }

    fn mean(&self) -> Tensor {
        self.shares().mean().select(-1, 0)
    }

    fn variance(&self) -> Tensor {
        self.shares().variance().select(-1, 0)
    }
}

impl KlDivergence for Beta {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        self.shares().kl_divergence(&q.shares())
    }
}
