//! Scaled dot-product attention.

use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Attention, AttentionPass, Dims, Func, Reducer, broadcast_shapes};
use crate::ops::autocast::{autocasts, exempt};
use crate::ops::checks::{expect_countable, expect_indexable};
use crate::tensor::{Array, Site, precision};
use crate::warning::warn_ignored;
use crate::{DType, Generator, Precision, Tensor};

const OP: &str = "scaled_dot_product_attention";
/// Equal weights on more keys come near the least normal f16. They are then multiplied by a power of two
/// before they are rounded, but by no more than leaves room for dropout's factor.
const MANY_KEYS: usize = 1 << 12;
const MAX_LIFT: usize = 1 << 8;

/// Which keys each query sees, and how they are weighed. All the restrictions apply together.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    is_causal: bool,
    first_query: usize,
    mask: Option<Tensor>,
    key_padding: Option<Tensor>,
    scale: Option<f64>,
    dropout: Option<(f64, Generator)>,
}

impl AttentionOptions {
    /// Each query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides from each query the keys at later positions than its own.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Sets the position of the first query among the keys, for a causal mask: 0 by default, and
    /// with a cache the number of keys that it held before.
    pub fn first_query(self, position: usize) -> Self {
        Self { first_query: position, ..self }
    }

    /// A mask that broadcasts to `[.., heads, queries, keys]`: bools that are true where a query
    /// sees a key, or floats to add to the scores.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Bools `[.., keys]` that are true for the keys that are padding, which no query sees. The
    /// leading axes are those before the heads.
    pub fn key_padding_mask(self, is_padding: &Tensor) -> Self {
        Self { key_padding: Some(is_padding.clone()), ..self }
    }

    /// Sets what the scores are multiplied by: 1/√size by default.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Applies [`Tensor::dropout`] to the weights.
    pub fn dropout(self, p: f64, rng: &Generator) -> Self {
        Self { dropout: (p != 0.0).then(|| (p, rng.clone())), ..self }
    }
}

impl Tensor {
    /// `softmax(self · keysᵀ · scale) · values`, for queries `[.., heads, queries, size]`, keys
    /// `[.., heads, keys, size]` and values `[.., heads, keys, any size]`.
    ///
    /// Keys and values may have fewer heads, each of which then serves a group of neighbouring
    /// query heads. A query that sees no key gives zeros. The scores are not stored, in either
    /// direction, except with dropout, a mask of floats, a head size over 256, a scale that is not
    /// positive, f64, `vmap`, forward mode or second derivatives.
    ///
    /// Under [`Precision::Fast`] and [`Precision::Mixed`] it uses tensor cores where the adapter has
    /// suitable ones: on NVIDIA, for head sizes up to 128 and at least 16 queries and keys.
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
        let Some(Sizes { batch, heads, key_heads, queries, key_count, key_size, value_size }) =
            Sizes::of([self, keys, values].map(Self::shape))
        else {
            panic!(
                "{OP}: queries {:?}, keys {:?} and values {:?} do not fit; each is [.., heads, \
                 positions, size]",
                self.shape(),
                keys.shape(),
                values.shape()
            );
        };
        expect_indexable(OP, queries.saturating_add(key_count));
        let rank = self.ndim().max(keys.ndim()).max(values.ndim());
        let shape_for = |columns: usize| {
            let whole = [&batch, &[heads, queries, columns][..]].concat();
            whole[whole.len() - rank..].to_vec()
        };
        expect_countable(OP, &shape_for(value_size));
        let scale = options.scale.unwrap_or((key_size.max(1) as f64).sqrt().recip());
        assert!((scale as f32).is_finite(), "{OP}: the scale is {scale}");
        if options.first_query > 0 && !options.is_causal {
            warn_ignored(OP, "first_query", "the options are not causal");
        }
        let causal_offset =
            if options.is_causal { options.first_query.min(key_count) } else { key_count };
        let is_mixed = autocasts([self]);
        let attend =
            Attend { scale, causal_offset, may_round: is_mixed || precision() == Precision::Fast };
        let (dtype, working) = if is_mixed {
            (DType::F16, DType::F16)
        } else {
            (self.dtype(), self.dtype().register())
        };
        let _exempt = exempt(dtype);

        let (seen, bias) = self.masks(options, &shape_for(key_count), batch.len());
        let [seen, bias] = [seen, bias].map(|mask| mask.map(|mask| mask.in_batches(&batch, None)));
        let q = self.to_operand(working).in_batches(&batch, Some(heads));
        let [k, v] =
            [keys, values].map(|x| x.to_operand(working).in_batches(&batch, Some(key_heads)));
        let has_kernel = bias.is_none()
            && options.dropout.is_none()
            && (scale as f32).is_normal()
            && scale > 0.0
            && key_size.max(value_size) <= Attention::MAX_HEAD_SIZE;
        let mixed = if has_kernel {
            let padded = [q, k, v].map(|x| x.in_whole_quads());
            let inputs = Vec::from_iter(padded.iter().chain(&seen));
            apply_fused(attend, &inputs).narrow(3, 0, value_size)
        } else {
            let mut weights = attend.weights(&q, &k, seen.as_ref(), bias.as_ref());
            if let Some((p, rng)) = &options.dropout {
                weights = weights.dropout(*p, rng);
            }
            weights.mix(&v)
        };
        mixed.with_shape(&shape_for(value_size)).to_dtype(dtype)
    }

    /// The keys that are seen, and what is added to the scores, which have the shape `scores`.
    #[track_caller]
    fn masks(
        &self,
        options: &AttentionOptions,
        scores: &[usize],
        batch_axes: usize,
    ) -> (Option<Self>, Option<Self>) {
        let (mut seen, mut bias) = (None, None);
        if let Some(mask) = &options.mask {
            self.expect_same_device(OP, mask);
            assert!(
                broadcast_shapes(mask.shape(), scores).is_some_and(|both| *both == *scores),
                "{OP}: mask {:?} does not broadcast to the scores {scores:?}",
                mask.shape()
            );
            match mask.dtype() {
                DType::Bool => seen = Some(mask.clone()),
                dtype if dtype.is_float() => bias = Some(mask.to_dtype(self.dtype().register())),
                dtype => panic!("{OP}: a mask is bools or floats, not {dtype}; try mask.ne(0)"),
            }
        }
        if let Some(padding) = &options.key_padding {
            self.expect_mask(OP, padding);
            let (batch, keys) = (&scores[..batch_axes], &scores[scores.len() - 1..]);
            assert!(
                padding.shape() == [batch, keys].concat(),
                "{OP}: key_padding_mask {:?} does not fit the scores {scores:?}",
                padding.shape()
            );
            let is_key = padding.logical_not().with_shape(&[batch, &[1, 1], keys].concat());
            seen = Some(seen.iter().fold(is_key, |is_key, seen| is_key & seen));
        }
        (seen, bias)
    }

    /// With four axes, the first of which is all of `batch`. A mask, for which `heads` is not given,
    /// keeps its sizes of one where it can.
    fn in_batches(&self, batch: &[usize], heads: Option<usize>) -> Self {
        let raised = [&vec![1; batch.len() + 3 - self.ndim()], self.shape()].concat();
        let (own_batch, own) = raised.split_at(batch.len());
        if heads.is_none() && own_batch.iter().all(|&size| size == 1) {
            return self.with_shape(&[&[1], own].concat());
        }
        let own = [heads.unwrap_or(own[0]), own[1], own[2]];
        let whole = self.with_shape(&raised).expanded(&[batch, &own].concat());
        whole.with_shape(&[&[batch.iter().product()], &own[..]].concat())
    }

    /// With zeros that make the last of four sizes a multiple of four.
    fn in_whole_quads(&self) -> Self {
        match self.shape()[3].next_multiple_of(4) - self.shape()[3] {
            0 => self.clone(),
            spare => self.padded(&[[0; 2], [0; 2], [0; 2], [0, spare]], &self.zeros_of(&[])),
        }
    }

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
        (key_matrix == [key_count, key_size] && heads.is_multiple_of(key_heads)).then_some(Self {
            batch,
            heads,
            key_heads,
            queries,
            key_count,
            key_size,
            value_size,
        })
    }
}

/// Of queries, keys, values and perhaps a bool mask, each with four axes.
#[derive(Clone, Copy)]
struct Attend {
    scale: f64,
    causal_offset: usize,
    may_round: bool,
}

impl Attend {
    fn weights(
        self,
        q: &Tensor,
        k: &Tensor,
        seen: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Tensor {
        let mut scores = match q.dtype() {
            DType::F16 => q.by_groups(&k.transpose(2, 3), |q, k| q.matmul_unrounded(k, self.scale)),
            _ => q.by_groups(&k.transpose(2, 3), Tensor::matmul) * self.scale,
        };
        scores = bias.iter().fold(scores, |scores, &bias| scores + bias);
        if self.causal_offset + 1 < k.shape()[2] {
            let [queries, keys] = [q, k].map(|x| Tensor::positions(OP, x.shape()[2], x.device()));
            scores = keys
                .le(queries.unsqueeze(1) + self.causal_offset)
                .where_(scores, f64::NEG_INFINITY);
        }
        scores = seen.iter().fold(scores, |scores, seen| seen.where_(scores, f64::NEG_INFINITY));
        let sees_nothing = scores.eq(f64::NEG_INFINITY).all_keepdim(3);
        sees_nothing.where_(0, sees_nothing.where_(0, scores).softmax(3))
    }

    fn run<const OUTPUTS: usize>(
        self,
        pass: AttentionPass,
        inputs: &[Array],
        like: [&[usize]; OUTPUTS],
    ) -> [Array; OUTPUTS] {
        let Self { scale, causal_offset, may_round } = self;
        let kernel = Attention { pass, scale: scale.into(), causal_offset, may_round };
        let shapes = like.map(|shape| [shape[0], shape[2], shape[1], shape[3]]);
        Array::attention(kernel, &Vec::from_iter(inputs), shapes.each_ref().map(|shape| &shape[..]))
            .map(|output| output.permute(&[0, 2, 1, 3]))
    }
}

/// The op's `inputs` as the kernels take them, with `others` before the mask.
fn arguments(inputs: &[&Array], others: &[&Array]) -> Vec<Array> {
    let floats = inputs[..3].iter().chain(others).map(|input| input.as_operand().in_quads());
    let mask = inputs.get(3).map(|mask| mask.view(mask.layout().compact()).widened());
    floats.chain(mask).collect()
}

impl Fused for Attend {
    fn name(&self) -> &'static str {
        OP
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        self.weights(&inputs[0], &inputs[1], inputs.get(3), None).mix(&inputs[2])
    }

    fn forward(&self, inputs: &[&Array]) -> (Array, Residuals) {
        let shapes =
            [inputs[2].shape()[3], 4].map(|size| [&inputs[0].shape()[..3], &[size]].concat());
        let [output, stats] =
            self.run(AttentionPass::Forward, &arguments(inputs, &[]), [&shapes[0], &shapes[1]]);
        let output = output.cast(inputs[0].dtype());
        (output.clone(), vec![output, stats])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let [grad, output, stats] =
            [&grad.in_quads(), &residuals[0], &residuals[1]].map(|x| x.permute(&[0, 2, 1, 3]));
        let [terms] =
            Array::map([&grad, &output], |[grad, output]| [grad.widened() * output.widened()]);
        let (along, columns) =
            (terms.reduce(Reducer::Sum, &[3]), Array::positions(4, grad.device()));
        // In one buffer with the others, which keeps a pass within WebGPU's eight.
        let [stats] = Array::map([&columns, &stats, &along], |[column, stat, along]| {
            [column.is(Func::Lt, 2).select(stat, along)]
        });
        let [grad, stats] = [grad, stats].map(|x| x.permute(&[0, 2, 1, 3]));
        let arguments = arguments(inputs, &[&grad, &stats]);
        let [q, k, v] = [0, 1, 2].map(|input| inputs[input].shape());
        let of_queries = self.run(AttentionPass::BackwardDq, &arguments, [q]);
        let gradients =
            of_queries.into_iter().chain(self.run(AttentionPass::BackwardDkDv, &arguments, [k, v]));
        gradients.map(|gradient| gradient.cast(inputs[0].dtype())).collect()
    }
}
