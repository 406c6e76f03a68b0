//! The distribution of a function of a draw.

use super::arguments::{draw_under, expect_fit};
use super::independent::sum_last;
use super::transforms::over_event;
use super::{Distribution, Transform, expect_rsample};
use crate::{Generator, Shape, Tensor};

/// The distribution of `transform.forward(x)`, for `x` from a base distribution. That must already have the whole shape: a
/// transform's parameters cannot add to it.
///
/// ```
/// use tapegrad::distributions::{Independent, Normal, TanhTransform, TransformedDistribution};
/// use tapegrad::prelude::*;
///
/// // A policy whose actions lie between −1 and 1.
/// let rng = Generator::new(0, &Device::auto()?);
/// let base = Independent::new(Normal::new(Tensor::zeros([8, 3], rng.device()), 10.0), 1);
/// let (actions, log_probs) = TransformedDistribution::new(base, TanhTransform).rsample_with_log_prob([], &rng);
/// assert_eq!((actions.shape(), log_probs.shape()), (&[8, 3][..], &[8][..]));
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TransformedDistribution<D, T> {
    base: D,
    transform: T,
    /// The batch's, and then the event's.
    shape: Vec<usize>,
    event_dim: usize,
}

impl<D: Distribution, T: Transform> TransformedDistribution<D, T> {
    /// Any axes of the batch that `transform` mixes become part of the event.
    #[track_caller]
    pub fn new(base: D, transform: T) -> Self {
        let shape = [base.batch_shape(), base.event_shape()].concat();
        let event_dim = transform.event_dim().max(base.event_shape().len());
        let fits = event_dim <= shape.len();
        check_shape!(
            fits,
            "TransformedDistribution: the transform mixes {event_dim} axes, but the base has shape {shape:?}"
        );
        Self { base, transform, shape, event_dim }
    }

    /// The distribution of `x`.
    pub fn base_dist(&self) -> &D {
        &self.base
    }

    /// [`rsample`](Distribution::rsample), and the draws' log-probabilities. It needs no inverse, so it is quicker than
    /// `log_prob`, and still exact where the transform saturates, as `tanh` does.
    #[track_caller]
    pub fn rsample_with_log_prob<Form>(
        &self,
        shape: impl Shape<Form>,
        rng: &Generator,
    ) -> (Tensor, Tensor) {
        expect_rsample(self);
        let x = draw_under(&self.base, &shape.sizes(), rng, |x| self.transform.forward(x));
        let (y, log_det) = self.transform.forward_with_log_det(&x);
        let log_prob = self.log_prob_from(&x, &log_det);
        (same_shape(&x, y), log_prob)
    }

    #[track_caller]
    fn log_prob_from(&self, x: &Tensor, log_det: &Tensor) -> Tensor {
        let of_base =
            sum_last(&self.base.log_prob(x), self.event_dim - self.base.event_shape().len());
        of_base - over_event(&self.transform, log_det, x, self.event_dim)
    }
}

/// `y`, unless a transform has broadcast its input `x`, whose draws would then be shared.
#[track_caller]
fn same_shape(x: &Tensor, y: Tensor) -> Tensor {
    let (given, made) = (x.shape(), y.shape());
    check_shape!(
        given == made,
        "TransformedDistribution: the transform turns shape {given:?} into {made:?}; expand the base's parameters"
    );
    y
}

impl<D: Distribution, T: Transform> Distribution for TransformedDistribution<D, T> {
    fn batch_shape(&self) -> &[usize] {
        &self.shape[..self.shape.len() - self.event_dim]
    }

    fn event_shape(&self) -> &[usize] {
        &self.shape[self.shape.len() - self.event_dim..]
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        expect_fit(value, self.batch_shape(), self.event_shape());
        let (x, log_det) = self.transform.inverse_with_log_det(value);
        self.log_prob_from(&x, &log_det)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let x = draw_under(&self.base, shape, rng, |x| self.transform.forward(x));
        same_shape(&x, self.transform.forward(&x))
    }

    fn has_rsample(&self) -> bool {
        self.base.has_rsample()
    }
}
