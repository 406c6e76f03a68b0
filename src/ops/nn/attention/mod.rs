//! Scaled dot-product attention.

mod definition;
mod kernels;
mod options;

use smallvec::SmallVec;

pub use self::options::AttentionOptions;
use crate::autograd::{VmapLevels, apply_fused};
use crate::ir::{Attention, Dims, Dropout, broadcast_shapes};
use crate::ops::autocast::{autocasts, exempt, product_dtype};
use crate::ops::checks::{expect_countable, expect_indexable};
use crate::tensor::{Site, precision};
use crate::{Precision, Tensor};

const OP: &str = "scaled_dot_product_attention";

impl Tensor {
    /// `softmax(self · keysᵀ · scale) · values`, for queries `[.., heads, queries, size]`, keys
    /// `[.., heads, keys, size]` and values `[.., heads, keys, any size]`.
    ///
    /// Keys and values may have fewer heads, each of which then serves a group of neighbouring
    /// query heads. A query that sees no key gives zeros. The scores are not stored, in either
    /// direction and with any options, except for a head size over 256, a scale that is not
    /// positive, f64, `vmap`, forward mode or second derivatives, or the backward pass of a bias, a mask
    /// and documents together on an adapter with only eight bindings.
    ///
    /// It uses tensor cores where the adapter has suitable ones and the [`Precision`] allows: on NVIDIA,
    /// for head sizes up to 128, or 64 at the accuracy of f32, and at least 16 queries and keys.
    ///
    /// ```
    /// use tapegrad::{AttentionOptions, prelude::*};
    ///
    /// let rng = Generator::new(0, &Device::auto()?);
    /// let [q, k, v] = [8, 2, 2].map(|heads| Tensor::randn([1, heads, 100, 64], &rng));
    /// let mixed = q.scaled_dot_product_attention(&k, &v, &AttentionOptions::new().causal(true));
    /// assert_eq!(mixed.shape(), [1, 8, 100, 64]);
    /// # Ok::<(), tapegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn scaled_dot_product_attention(
        &self,
        keys: &Self,
        values: &Self,
        options: &AttentionOptions,
    ) -> Self {
        let _site = Site::of(OP).enter();
        self.expect_mixable_floats(OP, keys);
        self.expect_mixable_floats(OP, values);
        let shapes @ [q, k, v] = [self, keys, values].map(Self::shape);
        let Some(sizes) = Sizes::of(shapes) else {
            mistake!(
                Shape,
                "{OP}: queries {q:?}, keys {k:?} and values {v:?} do not fit; each is [.., heads, \
                 positions, size]"
            );
        };
        let Sizes { batch, heads, key_heads, queries, key_count, key_size, value_size } = sizes;
        expect_indexable(OP, queries.saturating_add(key_count));
        let rank = self.ndim().max(keys.ndim()).max(values.ndim());
        let shape_for = |columns: usize| {
            let whole = batch.iter().copied().chain([heads, queries, columns]);
            Dims::from_iter(whole.skip(batch.len() + 3 - rank))
        };
        expect_countable(OP, &shape_for(value_size));
        let is_mixed = autocasts([self]);
        let dtype = product_dtype(self);
        let _exempt = exempt(dtype);
        let precision = match precision() {
            // Halves lose no more by that than by the rounding of their result.
            Precision::F32 if dtype.is_half() => Precision::Fast,
            other => other,
        };

        let extras = options.extras(self, &shape_for(key_count), batch.len());
        let extras = extras.map(|extra| extra.map(|own| own.in_batches(&batch, None)));
        let q = self.to_operand(dtype).in_batches(&batch, Some(heads));
        let [k, v] =
            [keys, values].map(|x| x.to_operand(dtype).in_batches(&batch, Some(key_heads)));
        let present = extras.clone().map(|extra| extra.is_some());
        let (attention, first_query) = options.describe(key_size, present, precision);
        let mut attend = Attend { attention, first_query, dropout: None, is_mixed };
        let extras = extras.in_order();
        let inputs: SmallVec<[_; 6]> =
            [&q, &k, &v].into_iter().chain(extras.iter().flatten()).collect();
        let draws_for_each_example =
            || inputs.iter().any(|x| !VmapLevels::of_draw(Some(x)).is_empty());
        let mixed = match &options.dropout {
            Some((p, rng)) if draws_for_each_example() => {
                attend.define_with(&inputs, |weights| weights.dropout(*p, rng))
            }
            dropout => {
                let scores = [q.shape()[0], heads, queries, key_count];
                if let Some((p, rng)) = dropout {
                    attend.dropout = Some(rng.next_dropout(*p, &scores, self));
                }
                apply_fused(attend, &inputs)
            }
        };
        mixed.with_shape(&shape_for(value_size))
    }

    /// With four axes, the first of which is all of `batch`. A mask, for which `heads` is not given,
    /// keeps its sizes of one where it can.
    fn in_batches(&self, batch: &[usize], heads: Option<usize>) -> Self {
        if batch.len() == 1
            && self.ndim() == 4
            && (self.shape()[0], Some(self.shape()[1])) == (batch[0], heads)
        {
            return self.clone();
        }
        let raised = [&vec![1; batch.len() + 3 - self.ndim()], self.shape()].concat();
        let (own_batch, own) = raised.split_at(batch.len());
        if heads.is_none() && own_batch.iter().all(|&size| size == 1) {
            return self.with_shape(&[&[1], own].concat());
        }
        let own = [heads.unwrap_or(own[0]), own[1], own[2]];
        let whole = self.with_shape(&raised).expanded(&[batch, &own].concat());
        whole.with_shape(&[&[batch.iter().product()], &own[..]].concat())
    }
}

/// Its inputs are the queries, keys and values, and then the extras, each with four axes. The mask is bools.
#[derive(Clone, Copy)]
struct Attend {
    attention: Attention,
    first_query: usize,
    dropout: Option<Dropout>,
    /// Whether the definition multiplies halves as they are.
    is_mixed: bool,
}

struct Sizes {
    batch: Dims,
    heads: usize,
    key_heads: usize,
    queries: usize,
    key_count: usize,
    key_size: usize,
    value_size: usize,
}

impl Sizes {
    fn of(shapes: [&[usize]; 3]) -> Option<Self> {
        let [queries, keys, values] = shapes.map(|shape| {
            let (rest, &matrix) = shape.split_last_chunk::<2>()?;
            let (&heads, batch) = rest.split_last().unwrap_or((&1, &[]));
            Some((batch, heads, matrix))
        });
        let (query_batch, heads, [queries, key_size]) = queries?;
        let (key_batch, key_heads, key_matrix) = keys?;
        let (value_batch, value_heads, [key_count, value_size]) = values?;
        let batch = broadcast_shapes(&broadcast_shapes(query_batch, key_batch)?, value_batch)?;
        let key_heads = broadcast_shapes(&[key_heads], &[value_heads])?[0];
        let heads = if heads == 1 { key_heads } else { heads };
        let fits = key_matrix == [key_count, key_size] && heads.is_multiple_of(key_heads);
        fits.then_some(Self { batch, heads, key_heads, queries, key_count, key_size, value_size })
    }
}
