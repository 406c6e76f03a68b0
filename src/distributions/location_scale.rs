//! The other families over the real line that have a place and a width.

use std::f64::consts::{LN_2, PI};

use super::arguments::{Domain, accessors, blank, parameters, unless, value_beside};
use super::{Distribution, KlDivergence, Normal};
use crate::ir::Dims;
use crate::{DType, Generator, Operand, Tensor};

/// The uniform distribution, from `low` up to `high`.
#[derive(Clone, Debug)]
pub struct Uniform {
    low: Tensor,
    high: Tensor,
    batch: Dims,
}

impl Uniform {
    /// Draws may equal `low`, and are below `high`.
    #[track_caller]
    pub fn new(low: impl Operand, high: impl Operand) -> Self {
        let given = [(low.value(), Domain::Finite), (high.value(), Domain::Finite)];
        let ([low, high], batch) = parameters("Uniform", given, "low and high must be finite");
        let ascend = Domain::Positive
            .holds(&(&high - &low))
            .verified("Uniform", "low must be below high, by a finite amount");
        Self { low: low.subject_to(&ascend), high: high.subject_to(&ascend), batch }
    }

    accessors!(low: "The lower end.", high: "The upper end.");

    #[track_caller]
    fn width(&self) -> Tensor {
        &self.high - &self.low
    }
}

impl Distribution for Uniform {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let value = value_beside(value, &self.low, &self.batch, &[]);
        unless(
            &(value.lt(&self.low) | value.ge(&self.high)),
            value.isnan().where_(&value, -self.width().log()),
        )
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let drawn = blank(&[&self.low, &self.high], shape, &self.batch).uniform("sample", rng)
            * self.width()
            + &self.low;
        // Rounding may reach the upper end, which is left out.
        drawn.lt(&self.high).where_(&drawn, &self.low)
    }

    fn entropy(&self) -> Tensor {
        self.width().log()
    }

    fn mean(&self) -> Tensor {
        &self.low + 0.5 * self.width()
    }

    fn variance(&self) -> Tensor {
        self.width().square() / 12
    }
}

impl KlDivergence for Uniform {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        (self.low.lt(&q.low) | self.high.gt(&q.high))
            .where_(f64::INFINITY, q.entropy() - self.entropy())
    }
}

/// The Laplace distribution.
#[derive(Clone, Debug)]
pub struct Laplace {
    loc: Tensor,
    scale: Tensor,
    batch: Dims,
}

impl Laplace {
    /// With this mean, and this mean distance from it.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        let given = [(loc.value(), Domain::Finite), (scale.value(), Domain::Positive)];
        let ([loc, scale], batch) =
            parameters("Laplace", given, "loc must be finite, and scale positive and finite");
        Self { loc, scale, batch }
    }

    accessors!(loc: "The mean.", scale: "The mean distance from it.");
}

impl Distribution for Laplace {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        -(value_beside(value, &self.loc, &self.batch, &[]) - &self.loc).abs() / &self.scale
            - (self.scale.log() + LN_2)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let (is_above, uniform) = blank(&[&self.loc, &self.scale], shape, &self.batch)
            .coin_and_fine_uniform("sample", rng);
        uniform.log() * is_above.where_(-&self.scale, &self.scale) + &self.loc
    }

    fn entropy(&self) -> Tensor {
        (self.scale.log() + (1.0 + LN_2)).expanded(&self.batch)
    }

    fn mean(&self) -> Tensor {
        self.loc()
    }

    fn variance(&self) -> Tensor {
        2 * self.scale().square()
    }
}

impl KlDivergence for Laplace {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let gap = (&self.loc - &q.loc).abs();
        (&self.scale * (-&gap / &self.scale).exp() + gap) / &q.scale - 1
            + (q.scale.log() - self.scale.log())
    }
}

impl KlDivergence<Laplace> for Normal {
    fn kl_divergence(&self, q: &Laplace) -> Tensor {
        let (gap, scale) = (self.loc() - &q.loc, self.scale());
        let z = &gap / (&scale * 2f64.sqrt());
        let distance = scale * (2.0 / PI).sqrt() * (-z.square()).exp() + gap * z.erf();
        distance / &q.scale + (q.scale.log() + LN_2) - self.entropy()
    }
}

/// Student's t distribution. With one degree of freedom it is Cauchy's.
#[derive(Clone, Debug)]
pub struct StudentT {
    df: Tensor,
    loc: Tensor,
    scale: Tensor,
    batch: Dims,
}

impl StudentT {
    /// With `df` degrees of freedom, moved and stretched.
    #[track_caller]
    pub fn new(df: impl Operand, loc: impl Operand, scale: impl Operand) -> Self {
        let given = [
            (df.value(), Domain::Positive),
            (loc.value(), Domain::Finite),
            (scale.value(), Domain::Positive),
        ];
        let reason = "loc must be finite, and df and scale positive and finite";
        let ([df, loc, scale], batch) = parameters("StudentT", given, reason);
        Self { df, loc, scale, batch }
    }

    accessors!(df: "The degrees of freedom.", loc: "The centre.", scale: "The width.");

    /// The logarithm of the density at the centre, and `(df + 1) / 2 · (ψ((df + 1) / 2) − ψ(df / 2))`. For many degrees of
    /// freedom both are small differences of large terms, so their series take over.
    #[track_caller]
    fn peak_and_spread(&self) -> [Tensor; 2] {
        let many = if self.df.dtype() == DType::F64 { 200 } else { 12 };
        let (half, r) = (0.5 * self.df.clamp_max(many), self.df.clamp_min(many).reciprocal());
        let q = r.square();
        let ratio = (&half + 0.5).lgamma() - half.lgamma() - 0.5 * half.log();
        let ratio_series = &r * (-0.25 + &q * (1.0 / 24.0 - &q / 20));
        let spread = (&half + 0.5) * ((&half + 0.5).digamma() - half.digamma());
        let spread_series = 0.5 * (1 + &r) * (1 + &r * (0.5 + &q * (-0.25 + &q * 0.5)));
        let are_many = self.df.gt(many);
        let peak = are_many.where_(ratio_series, ratio) - 0.5 * (2.0 * PI).ln() - self.scale.log();
        [peak, are_many.where_(spread_series, spread)]
    }
}

impl Distribution for StudentT {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let standard = (value_beside(value, &self.loc, &self.batch, &[]) - &self.loc)
            / (&self.scale * self.df.sqrt());
        // log(1 + t²), though t² may overflow.
        let is_far = standard.abs().gt(1);
        let far = is_far.where_(standard.abs(), 1);
        let logarithm = is_far.where_(far.reciprocal(), standard).square().log1p() + 2 * far.log();
        &self.peak_and_spread()[0] - 0.5 * (&self.df + 1) * logarithm
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let (zeros, half) =
            (blank(&[&self.df, &self.loc, &self.scale], shape, &self.batch), 0.5 * &self.df);
        let log_variance = half.log() - (&zeros + &half).log_gamma_draw("sample", rng);
        // Far below one degree of freedom, some draws lie beyond every float. Those end at its largest's root.
        let stretch = (0.5 * log_variance.clamp_max(zeros.dtype().finfo().max.ln())).exp();
        zeros.normal("sample", rng) * stretch * &self.scale + &self.loc
    }

    fn entropy(&self) -> Tensor {
        let [peak, spread] = self.peak_and_spread();
        (spread - peak).expanded(&self.batch)
    }

    /// NaN up to one degree of freedom.
    fn mean(&self) -> Tensor {
        self.df.gt(1).where_(self.loc(), f64::NAN)
    }

    /// NaN up to one degree of freedom, and ∞ up to two.
    fn variance(&self) -> Tensor {
        let finite = self.scale().square() * self.df.div_unless(&(&self.df - 2), &self.df.le(2));
        self.df.gt(2).where_(finite, self.df.gt(1).where_(f64::INFINITY, f64::NAN))
    }
}

/// The divergence from a normal distribution needs only the mean, the variance and the entropy.
macro_rules! from_normal {
    ($($family:ty),*) => {$(
        impl KlDivergence<Normal> for $family {
            fn kl_divergence(&self, q: &Normal) -> Tensor {
                0.5 * self.variance() / q.variance() - q.log_prob(&self.mean()) - self.entropy()
            }
        }
    )*};
}

from_normal!(Uniform, Laplace, super::Exponential, super::Gamma, super::Beta);
