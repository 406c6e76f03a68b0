//! The distribution of a coin.

use super::arguments::{Domain, blank, parameters, value_beside};
use super::categorical::Chances;
use super::{Distribution, KlDivergence};
use crate::ops::Value;
use crate::tensor::Site;
use crate::{Generator, Operand, Tensor};

/// The distribution of a float that is 0 or 1.
#[derive(Clone, Debug)]
pub struct Bernoulli {
    /// Of 0 and of 1.
    outcomes: [Chances; 2],
    /// As they were given, since the difference of two logarithms loses small ones.
    logits: Option<Tensor>,
}

impl Bernoulli {
    /// With these probabilities of a 1.
    #[track_caller]
    pub fn from_probs(probs: impl Operand) -> Self {
        Self::of_probs("Bernoulli", probs.value())
    }

    /// With `sigmoid(logits)` as those. They may be infinite.
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Self {
        Self::of_logits("Bernoulli", logits.value())
    }

    #[track_caller]
    pub(super) fn of_probs(family: &'static str, probs: Value) -> Self {
        let ([p], _) = parameters(family, [(probs, Domain::Unit)], "probs must be from 0 to 1");
        let is_certain = p.eq(1);
        let log_rest = is_certain.where_(f64::NEG_INFINITY, is_certain.where_(0, -&p).log1p());
        Self {
            outcomes: [Chances { probs: 1 - &p, logs: log_rest }, Chances::of_probs(p)],
            logits: None,
        }
    }

    #[track_caller]
    pub(super) fn of_logits(family: &'static str, logits: Value) -> Self {
        let ([logits], _) =
            parameters(family, [(logits, Domain::NotNan)], "logits must not be NaN");
        let chances =
            |logits: &Tensor| Chances { probs: logits.sigmoid(), logs: logits.log_sigmoid() };
        let _site = Site::of(family).enter();
        Self { outcomes: [chances(&-&logits), chances(&logits)], logits: Some(logits) }
    }

    /// The probability of a 1.
    pub fn probs(&self) -> Tensor {
        self.outcomes[1].probs.clone()
    }

    /// The logarithm of its odds.
    #[track_caller]
    pub fn logits(&self) -> Tensor {
        let Some(logits) = &self.logits else {
            return &self.outcomes[1].logs - &self.outcomes[0].logs;
        };
        logits.clone()
    }
}

impl Distribution for Bernoulli {
    fn batch_shape(&self) -> &[usize] {
        self.outcomes[0].probs.shape()
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let [zero, one] = &self.outcomes;
        let value = value_beside(value, &one.probs, self.batch_shape(), &[]);
        let reason =
            "a value is neither 0 nor 1; binary_cross_entropy_with_logits takes those between";
        let is_valid = (value.eq(0) | value.eq(1)).verified("Bernoulli", reason);
        (value.eq(1) & is_valid).where_(&one.logs, &zero.logs)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let [zero, one] = &self.outcomes;
        // The rarer outcome decides, since only a small probability has all its digits.
        let (_, uniform) =
            blank(&[&one.probs], shape, self.batch_shape()).coin_and_fine_uniform("sample", rng);
        one.probs
            .lt(0.5)
            .where_(uniform.lt(&one.probs), uniform.ge(&zero.probs))
            .to_dtype(uniform.dtype())
    }

    fn entropy(&self) -> Tensor {
        self.outcomes[0].surprise() + self.outcomes[1].surprise()
    }

    fn mean(&self) -> Tensor {
        self.probs()
    }

    fn variance(&self) -> Tensor {
        &self.outcomes[0].probs * &self.outcomes[1].probs
    }
}

impl KlDivergence for Bernoulli {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        self.outcomes[0].excess_over(&q.outcomes[0]) + self.outcomes[1].excess_over(&q.outcomes[1])
    }
}
