//! Scaled dot-product attention.

use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Attention, AttentionPass, Dims, Func, Kernel, Output, Reducer, broadcast_shapes};
use crate::ops::autocast::{autocasts, exempt, result_and_operand_dtypes};
use crate::ops::checks::{expect_countable, expect_indexable};
use crate::tensor::{Array, Site, precision};
use crate::warning::warn_ignored;
use crate::{DType, Generator, Precision, Tensor};

const OP: &str = "scaled_dot_product_attention";
/// Equal weights on more keys come near the least normal f16. They are then multiplied by a power of two
/// before they are rounded, but by no more than leaves room for dropout's factor.
const MANY_KEYS: usize = 1 << 12;
const MAX_LIFT: usize = 1 << 8;
/// Between `[batch, heads, positions, size]` and `[batch, positions, heads, size]`.
const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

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
            let whole = [&batch, &[heads, queries, columns][..]].concat();
            whole[whole.len() - rank..].to_vec()
        };
        expect_countable(OP, &shape_for(value_size));
        let scale = options.scale.unwrap_or((key_size.max(1) as f64).sqrt().recip());
        check_value!((scale as f32).is_finite(), "{OP}: the scale is {scale}");
        if options.first_query > 0 && !options.is_causal {
            warn_ignored(OP, "first_query", "the options are not causal");
        }
        let causal_offset =
            if options.is_causal { options.first_query.min(key_count) } else { key_count };
        let may_round = autocasts([self]) || precision() == Precision::Fast;
        let attend = Attend { scale, causal_offset, may_round };
        let (dtype, working) = result_and_operand_dtypes(self);
        let _exempt = exempt(dtype);

        let (seen, bias) = self.masks(options, &shape_for(key_count), batch.len());
        let [seen, bias] = [seen, bias].map(|mask| mask.map(|mask| mask.in_batches(&batch, None)));
        let q = self.to_operand(working).in_batches(&batch, Some(heads));
        let [k, v] =
            [keys, values].map(|x| x.to_operand(working).in_batches(&batch, Some(key_heads)));
        // `ir::Attention` describes neither a bias nor dropout.
        let mixed = if bias.is_none() && options.dropout.is_none() {
            apply_fused(attend, &Vec::from_iter([&q, &k, &v].into_iter().chain(&seen)))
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
            let shape = mask.shape();
            let fits = broadcast_shapes(shape, scores).is_some_and(|both| *both == *scores);
            check_shape!(fits, "{OP}: mask {shape:?} does not broadcast to the scores {scores:?}");
            match mask.dtype() {
                DType::Bool => seen = Some(mask.clone()),
                dtype if dtype.is_float() => bias = Some(mask.to_dtype(self.dtype().register())),
                dtype => {
                    mistake!(DType, "{OP}: a mask is bools or floats, not {dtype}; try mask.ne(0)")
                }
            }
        }
        if let Some(padding) = &options.key_padding {
            self.expect_mask(OP, padding);
            let (batch, keys) = (&scores[..batch_axes], &scores[scores.len() - 1..]);
            let (fits, own) = (padding.shape() == [batch, keys].concat(), padding.shape());
            check_shape!(fits, "{OP}: key_padding_mask {own:?} does not fit the scores {scores:?}");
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
        let fits = key_matrix == [key_count, key_size] && heads.is_multiple_of(key_heads);
        fits.then_some(Self { batch, heads, key_heads, queries, key_count, key_size, value_size })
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
            let is_seen = keys.le(queries.unsqueeze(1) + self.causal_offset);
            scores = is_seen.where_(scores, f64::NEG_INFINITY);
        }
        scores = seen.iter().fold(scores, |scores, seen| seen.where_(scores, f64::NEG_INFINITY));
        let sees_nothing = scores.eq(f64::NEG_INFINITY).all_keepdim(3);
        sees_nothing.where_(0, sees_nothing.where_(0, scores).softmax(3))
    }

    fn kernel(self, pass: AttentionPass) -> Kernel {
        let Self { scale, causal_offset, may_round } = self;
        Kernel::Attention(Attention { pass, scale: scale.into(), causal_offset, may_round })
    }

    /// The op's `inputs` with `others` before the mask, padded and converted for `pass`. Zeros at the end
    /// of each head change no score.
    fn operands(
        self,
        pass: AttentionPass,
        inputs: &[&Array],
        others: &[&Array],
    ) -> Option<Vec<Array>> {
        let mask = inputs.get(3).map(|mask| mask.view(mask.layout().compact()));
        let floats = || inputs[..3].iter().chain(others).copied();
        let support = Array::support(&self.kernel(pass), &Vec::from_iter(floats().chain(&mask)))?;
        let padded =
            floats().map(|x| zero_padded(x, x.shape()[3].next_multiple_of(support.width_multiple)));
        Some(padded.chain(mask.clone()).map(|x| x.converted_for(&support)).collect())
    }

    /// The outputs are given and returned with the heads before the positions.
    fn launch<const OUTPUTS: usize>(
        self,
        pass: AttentionPass,
        operands: &[Array],
        mut outputs: [Output; OUTPUTS],
    ) -> Option<[Array; OUTPUTS]> {
        outputs.iter_mut().for_each(|output| output.shape.swap(1, 2));
        let results = Array::try_launch(self.kernel(pass), &Vec::from_iter(operands), outputs)?;
        Some(results.map(|result| result.permute(&SWAP_HEADS)))
    }
}

fn zero_padded(x: &Array, size: usize) -> Array {
    if size == x.shape()[3] {
        return x.clone();
    }
    let zeros = x.scalar_like(0.0).expand(&[&x.shape()[..3], &[size]].concat());
    zeros.overwritten(|whole| whole.slice(3, 0, x.shape()[3], 1), x)
}

impl Fused for Attend {
    fn name(&self) -> &'static str {
        OP
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        self.weights(&inputs[0], &inputs[1], inputs.get(3), None).mix(&inputs[2])
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let operands = self.operands(AttentionPass::Forward, inputs, &[])?;
        let outputs = [(inputs[0].dtype(), operands[2].shape()[3]), (DType::F32, Attention::STATS)]
            .map(|(dtype, size)| Output::new(dtype, &[&inputs[0].shape()[..3], &[size]].concat()));
        let [padded, stats] = self.launch(AttentionPass::Forward, &operands, outputs)?;
        Some((padded.slice(3, 0, inputs[2].shape()[3], 1), vec![padded, stats]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (output, stats) = (&residuals[0], &residuals[1]);
        let mut operands = self.operands(AttentionPass::BackwardDq, inputs, &[grad, stats])?;
        // The padding that both have is summed too, so that the rows stay contiguous.
        let width = output.shape()[3].min(operands[3].shape()[3]);
        let [grad, output] = [&operands[3], output].map(|x| x.slice(3, 0, width, 1));
        let [grad, output, stats] = [&grad, &output, stats].map(|x| x.permute(&SWAP_HEADS));
        let [terms] =
            Array::map([&grad, &output], |[grad, output]| [grad.widened() * output.widened()]);
        let delta = terms.reduce(Reducer::Sum, &[3]);
        let columns = Array::positions(Attention::STATS as i32, grad.device());
        let [stats] = Array::map([&columns, &stats, &delta], |[column, stat, delta]| {
            [column.is(Func::Lt, 2).select(stat, delta)]
        });
        operands[4] = stats.permute(&SWAP_HEADS);

        let [q, k, v] =
            [0, 1, 2].map(|input| Output::new(inputs[input].dtype(), operands[input].shape()));
        let dq = self.launch(AttentionPass::BackwardDq, &operands, [q])?;
        let dk_and_dv = self.launch(AttentionPass::BackwardDkDv, &operands, [k, v])?;
        let padded = dq.into_iter().chain(dk_and_dv).zip(inputs);
        Some(padded.map(|(gradient, input)| gradient.slice(3, 0, input.shape()[3], 1)).collect())
    }
}
