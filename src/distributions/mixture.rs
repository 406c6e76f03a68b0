//! Mixtures.

use super::arguments::{draw_under, expect_fit};
use super::{Categorical, Distribution};
use crate::ir::broadcast_shapes;
use crate::{Generator, Tensor};

/// Picks one of several distributions of one family, and draws from that. It has no `rsample`.
#[derive(Clone, Debug)]
pub struct MixtureSameFamily<D> {
    choice: Categorical,
    components: D,
}

impl<D: Distribution> MixtureSameFamily<D> {
    /// The last axis of the batch of `components` has one for each class of `choice`, whose own batch broadcasts to the rest.
    #[track_caller]
    pub fn new(choice: Categorical, components: D) -> Self {
        let (weights, batch) = (choice.0.logs.shape(), components.batch_shape());
        let fits = weights.last() == batch.last()
            && broadcast_shapes(weights, batch).is_some_and(|both| *both == *batch);
        check_shape!(
            fits,
            "MixtureSameFamily: weights {weights:?} do not fit a batch of components {batch:?}"
        );
        Self { choice, components }
    }

    /// The distribution of the component that is picked.
    pub fn mixture_distribution(&self) -> &Categorical {
        &self.choice
    }

    /// The components.
    pub fn component_distribution(&self) -> &D {
        &self.components
    }

    /// The components' axis in their draws and their means, from the end.
    fn axis(&self) -> isize {
        -1 - self.event_shape().len() as isize
    }

    /// The mean of `values [..batch, components, ..event]` over the components, which keep a size of one.
    #[track_caller]
    fn weighted(&self, values: &Tensor) -> Tensor {
        let weights = &self.choice.0.probs;
        let weights =
            weights.with_shape(&[weights.shape(), &vec![1; self.event_shape().len()]].concat());
        (&weights * (weights.eq(0) & !values.isfinite()).where_(0, values)).sum_keepdim(self.axis())
    }
}

impl<D: Distribution> Distribution for MixtureSameFamily<D> {
    fn batch_shape(&self) -> &[usize] {
        let whole = self.components.batch_shape();
        &whole[..whole.len() - 1]
    }

    fn event_shape(&self) -> &[usize] {
        self.components.event_shape()
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        expect_fit(value, self.batch_shape(), self.event_shape());
        let each = self.components.log_prob(&value.unsqueeze(self.axis()));
        (self.choice.0.is_impossible().where_(0, each) + &self.choice.0.logs)
            .log_total_of_chances(-1)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let with_choice = |all: &Tensor| all.clone().derived_from(&self.choice.0.probs);
        let all = draw_under(&self.components, shape, rng, with_choice).detach();
        let weights =
            self.choice.0.probs.expanded(self.components.batch_shape()).derived_from(&all);
        let picked = weights.multinomial(shape.iter().product(), true, rng).movedim(-1, 0);
        let spread = [shape, self.batch_shape(), &vec![1; 1 + self.event_shape().len()]].concat();
        all.take_along_dim(&picked.with_shape(&spread), self.axis()).squeeze(self.axis())
    }

    fn mean(&self) -> Tensor {
        self.weighted(&self.components.mean()).squeeze(self.axis())
    }

    fn variance(&self) -> Tensor {
        let means = self.components.mean();
        self.weighted(&(self.components.variance() + (&means - self.weighted(&means)).square()))
            .squeeze(self.axis())
    }
}
