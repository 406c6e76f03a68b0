//! The distributions of shares that sum to 1.

use super::arguments::{Domain, blank, inside_unit, parameters, sums_to_one, unless, value_beside};
use super::{Distribution, KlDivergence, expect_same_events};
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

    /// The mean of each share's logarithm.
    #[track_caller]
    fn mean_logarithms(&self) -> Tensor {
        self.concentration.digamma() - self.total().digamma()
    }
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
        (&self.concentration - 1).xlogy(shares.subject_to(&is_valid)).sum(-1)
            - self.log_normalizer()
    }

    /// From the logarithms of gamma variates, which do not vanish however small the concentration is.
    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let shapes =
            blank(&[&self.concentration], shape, self.concentration.shape()) + &self.concentration;
        inside_unit(&shapes.log_gamma_draw("sample", rng).softmax(-1))
    }

    fn entropy(&self) -> Tensor {
        self.log_normalizer() - ((&self.concentration - 1) * self.mean_logarithms()).sum(-1)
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
        ((&self.concentration - &q.concentration) * self.mean_logarithms()).sum(-1)
            + (q.log_normalizer() - self.log_normalizer())
    }
}

/// The beta distribution, from 0 to 1.
#[derive(Clone, Debug)]
pub struct Beta {
    /// Of the value and of the rest.
    shares: Dirichlet,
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
        let concentrations = [a.expanded(&batch), b.expanded(&batch)];
        Self {
            shares: Dirichlet { concentration: Tensor::stack(&concentrations, -1) },
            concentrations,
        }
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
        self.shares.batch_shape()
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let [a, b] = &self.concentrations;
        let value = value_beside(value, a, self.batch_shape(), &[]);
        let is_outside = value.lt(0) | value.gt(1);
        let x = is_outside.where_(0.5, value);
        unless(&is_outside, (a - 1).xlogy(&x) + (b - 1).xlog1py(-x) - self.shares.log_normalizer())
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let [a, b] = &self.concentrations;
        let zeros = blank(&[a, b], shape, self.batch_shape());
        inside_unit(
            &((&zeros + a).log_gamma_draw("sample", rng)
                - (&zeros + b).log_gamma_draw("sample", rng))
            .sigmoid(),
        )
    }

    fn entropy(&self) -> Tensor {
        self.shares.entropy()
    }

    fn mean(&self) -> Tensor {
        self.shares.mean().select(-1, 0)
    }

    fn variance(&self) -> Tensor {
        self.shares.variance().select(-1, 0)
    }
}

impl KlDivergence for Beta {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        self.shares.kl_divergence(&q.shares)
    }
}
