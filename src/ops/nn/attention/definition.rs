//! Attention in plain ops, which store the scores.

use super::{Attend, OP};
use crate::{DType, Tensor};

/// Equal weights on more keys come near the least normal f16. They are then multiplied by a power of two
/// before they are rounded, but by no more than leaves room for dropout's factor.
const MANY_KEYS: usize = 1 << 12;
const MAX_LIFT: usize = 1 << 8;

impl Attend {
    pub(super) fn define_with(
        self,
        inputs: &[&Tensor],
        dropout: impl FnOnce(Tensor) -> Tensor,
    ) -> Tensor {
        let [q, k, v] = [0, 1, 2]
            .map(|at| if self.is_mixed { inputs[at].clone() } else { inputs[at].widened() });
        let (extras, _) = self.attention.extras_of(inputs);
        let scale = self.attention.scale.to_f64();
        let mut scores = match self.is_mixed {
            true => q.by_groups(&k.transpose(2, 3), |q, k| q.matmul_unrounded(k, scale)),
            false => q.by_groups(&k.transpose(2, 3), Tensor::matmul) * scale,
        };
        if let Some(cap) = self.attention.soft_cap.map(|cap| cap.to_f64()) {
            scores = (scores / cap).tanh() * cap;
        }
        scores = extras.bias.iter().fold(scores, |scores, &&bias| scores + bias);
        let masks = self.masks_by_position(&scores, extras.documents.copied());
        for seen in masks.iter().chain(extras.mask.copied()) {
            scores = seen.where_(scores, f64::NEG_INFINITY);
        }
        let sees_nothing = scores.eq(f64::NEG_INFINITY).all_keepdim(3);
        let weights = sees_nothing.where_(0, sees_nothing.where_(0, scores).softmax(3));
        dropout(weights).mix(&v).to_dtype(inputs[0].dtype())
    }

    /// Those of the window and of the documents.
    fn masks_by_position(self, scores: &Tensor, documents: Option<&Tensor>) -> Vec<Tensor> {
        let counts @ [query_count, key_count] = [scores.shape()[2], scores.shape()[3]];
        let [queries, keys] = counts.map(|count| Tensor::positions(OP, count, scores.device()));
        let (band, mut masks) = (self.attention.band(self.first_query, counts), Vec::new());
        if band.start + query_count as isize > 1 {
            masks.push(keys.ge(queries.unsqueeze(1) + band.start as i64));
        }
        if band.end < key_count as isize {
            masks.push(keys.lt(queries.unsqueeze(1) + band.end as i64));
        }
        if let Some(documents) = documents {
            let own = documents.narrow(2, self.first_query, query_count);
            masks.extend([keys.ge(own.narrow(3, 0, 1)), keys.lt(own.narrow(3, 1, 1))]);
        }
        masks
    }
}

impl Tensor {
    /// The sums of `values` with these weights.
    fn mix(&self, values: &Self) -> Self {
        let lift = (values.shape()[2] / MANY_KEYS).next_power_of_two().min(MAX_LIFT) as f64;
        if values.dtype() != DType::F16 || lift == 1.0 {
            return self.by_groups(values, Self::matmul);
        }
        let lifted = (self * lift).to_dtype(DType::F16);
        lifted.by_groups(values, |a, b| a.matmul_unrounded(b, lift.recip())).to_dtype(DType::F16)
    }

    /// The product of each head's matrix with that of its group in `shared`.
    fn by_groups(&self, shared: &Self, product: impl FnOnce(&Self, &Self) -> Self) -> Self {
        let [batch, heads, rows, inner] = std::array::from_fn(|axis| self.shape()[axis]);
        let (groups, columns) = (shared.shape()[1], shared.shape()[3]);
        let stacked = self.with_shape(&[batch, groups, heads / groups.max(1) * rows, inner]);
        product(&stacked, shared).with_shape(&[batch, heads, rows, columns])
    }
}
