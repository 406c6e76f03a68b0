//! The adaptive softmax (Grave and others, 2017).

use super::{CrossEntropyLoss, Reduction};
use crate::nn::Linear;
use crate::tensor::Site;
use crate::{Generator, Module, Result, Tensor};

const LAYER: &str = "AdaptiveLogSoftmaxWithLoss";

/// A softmax over many classes, sorted from the most frequent, that spends less on the rare ones. Those lie in clusters,
/// each with a narrower projection, which only the rows with a target there pass through.
#[derive(Clone, Debug, Module)]
pub struct AdaptiveLogSoftmaxWithLoss {
    head: Linear,
    tail: Vec<[Linear; 2]>,
    /// Where each cluster starts, and then the number of classes.
    cutoffs: Vec<usize>,
}

impl AdaptiveLogSoftmaxWithLoss {
    /// A cluster starts at each of `cutoffs`, and is `div_value` times as narrow as the last. PyTorch's defaults are 4,
    /// and no bias.
    #[track_caller]
    pub fn new(
        inputs: usize,
        classes: usize,
        cutoffs: &[usize],
        div_value: f64,
        head_bias: bool,
        rng: &Generator,
    ) -> Self {
        let bounds = [&[0], cutoffs, &[classes]].concat();
        let ascend = !cutoffs.is_empty() && bounds.is_sorted_by(|a, b| a < b);
        check_value!(
            ascend,
            "{LAYER}: cutoffs {cutoffs:?} must ascend from above 0 to below {classes}"
        );
        check_value!(div_value > 0.0, "{LAYER}: div_value must be positive, but is {div_value}");
        let head = Linear::new(inputs, cutoffs[0] + cutoffs.len(), rng).bias(head_bias);
        let cluster = |(depth, ends): (i32, &[usize])| {
            let width = (inputs as f64 / div_value.powi(depth)) as usize;
            [
                Linear::without_bias(inputs, width, rng),
                Linear::without_bias(width, ends[1] - ends[0], rng),
            ]
        };
        Self {
            head,
            tail: (1..).zip(bounds[1..].windows(2)).map(cluster).collect(),
            cutoffs: bounds[1..].into(),
        }
    }

    /// For `[batch, inputs]` and integer targets `[batch]`: each target's log-probability, and the mean loss.
    ///
    /// It waits for the number of targets in each cluster, which is an error if one is out of range. So `vmap` cannot
    /// map the targets, and on a browser's GPU only [`log_prob`](Self::log_prob) works.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, targets: &Tensor) -> Result<(Tensor, Tensor)> {
        let _site = Site::of(LAYER).enter();
        let (own, given) = (x.shape(), targets.shape());
        check_shape!(
            own.len() == 2 && *given == own[..1],
            "{LAYER}: targets {given:?} do not fit input {own:?}"
        );
        let clusters = self.tail.len();
        let targets = targets.checked_indices(LAYER, self.cutoffs[clusters]).long();
        let cluster = Tensor::from_indices(&self.cutoffs[..clusters], x.device())
            .searchsorted(&targets, true);
        let counts = Vec::from_iter(
            cluster.bincount(clusters + 1).to_vec::<i64>()?.iter().map(|&count| count as usize),
        );
        let each = CrossEntropyLoss::new().reduction(Reduction::None);
        let in_head = cluster.eq(0).where_(&targets, &cluster + (self.cutoffs[0] - 1));
        let mut losses = each.forward(&self.head.forward(x), &in_head);
        let members = cluster.argsort(0, false).split_with_sizes(counts, 0);
        for ((rows, [narrow, out]), &start) in
            members[1..].iter().zip(&self.tail).zip(&self.cutoffs)
        {
            // A cluster with no target gets no gradient, so no optimizer moves it.
            if rows.numel() == 0 {
                continue;
            }
            let logits = out.forward(&narrow.forward(&x.index_select(0, rows)));
            losses = losses.index_add(
                0,
                rows,
                &each.forward(&logits, &(targets.index_select(0, rows) - start)),
            );
        }
        Ok((-&losses, losses.mean(..)))
    }

    /// The log-probabilities of all classes: from `[.., inputs]` to `[.., classes]`.
    #[track_caller]
    pub fn log_prob(&self, x: &Tensor) -> Tensor {
        let head = self.head.forward(x).log_softmax(-1);
        let mut parts = vec![head.narrow(-1, 0, self.cutoffs[0])];
        for (place, [narrow, out]) in (self.cutoffs[0]..).zip(&self.tail) {
            parts.push(out.forward(&narrow.forward(x)).log_softmax(-1) + head.narrow(-1, place, 1));
        }
        Tensor::cat(&parts, -1)
    }
}
