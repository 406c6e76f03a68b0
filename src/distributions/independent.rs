//! Several distributions of a batch as one.

use super::arguments::expect_fit;
use super::{Distribution, KlDivergence, expect_same_events};
use crate::{Generator, Tensor};

/// Takes the last axes of a batch as part of the event, so that their log-probabilities add up. A normal distribution with
/// a diagonal covariance is `Independent::new(Normal::new(&mean, &std), 1)`.
#[derive(Clone, Debug)]
pub struct Independent<D> {
    base: D,
    axes: usize,
    event: Vec<usize>,
}

impl<D: Distribution> Independent<D> {
    /// Joins the last `axes` of the batch of `base`.
    #[track_caller]
    pub fn new(base: D, axes: usize) -> Self {
        let batch = base.batch_shape();
        check_shape!(
            axes <= batch.len(),
            "Independent: a batch of {batch:?} does not have {axes} axes"
        );
        Self { event: [&batch[batch.len() - axes..], base.event_shape()].concat(), base, axes }
    }

    /// The distributions that it joins.
    pub fn base_dist(&self) -> &D {
        &self.base
    }
}

/// The sum over the last `axes`.
#[track_caller]
pub(super) fn sum_last(x: &Tensor, axes: usize) -> Tensor {
    x.sum(Vec::from_iter(x.ndim() - axes..x.ndim()))
}

impl<D: Distribution> Distribution for Independent<D> {
    fn batch_shape(&self) -> &[usize] {
        let whole = self.base.batch_shape();
        &whole[..whole.len() - self.axes]
    }

    fn event_shape(&self) -> &[usize] {
        &self.event
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        expect_fit(value, self.batch_shape(), &self.event);
        sum_last(&self.base.log_prob(value), self.axes)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        self.base.draw(shape, rng)
    }

    fn has_rsample(&self) -> bool {
        self.base.has_rsample()
    }

    fn entropy(&self) -> Tensor {
        sum_last(&self.base.entropy(), self.axes)
    }

    fn mean(&self) -> Tensor {
        self.base.mean()
    }

    fn variance(&self) -> Tensor {
        self.base.variance()
    }
}

impl<P: Distribution + KlDivergence<Q>, Q: Distribution> KlDivergence<Independent<Q>>
    for Independent<P>
{
    fn kl_divergence(&self, q: &Independent<Q>) -> Tensor {
        expect_same_events(self, q);
        sum_last(&self.base.kl_divergence(&q.base), self.axes)
    }
}
