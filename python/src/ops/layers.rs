//! What the layers compute: activations, norms, embeddings, attention and recurrences.

use parking_lot::Mutex;
use tapegrad::nn::{self, BagMode, KvCache, RnnOptions, Rope};
use tapegrad::{AttentionOptions, Buffer, Device, Generator, Module, ModuleExt, Param, Tensor};

use crate::argument::{Configure, Dims, Sizes, choose};
use crate::autograd::with_values;
use crate::failure::{Result, require, value_error};
use crate::handle::{Held, Rng, hold};
use crate::operand::{Operand, Real};

unary! { ACTIVATIONS:
    hardsigmoid "clamp(x / 6 + 1/2, 0, 1)."
    hardswish "x · hardsigmoid(x)."
    mish "x · tanh(softplus(x))."
    relu6 "clamp(x, 0, 6)."
    selu "The scaled exponential linear unit."
    silu "x · sigmoid(x)."
    softsign "x / (1 + |x|)."
}

/// Rust's layers take parameters, and Python passes any tensors. So each gets a parameter to stand
/// in for.
#[derive(Default)]
struct StandIns {
    params: Vec<Param>,
    values: Vec<Tensor>,
}

impl StandIns {
    fn add(&mut self, value: Tensor) -> Param {
        let param = Param::new(Tensor::zeros_as(value.shape(), value.dtype(), value.device()));
        self.params.push(param.clone());
        self.values.push(value);
        param
    }

    fn run<R>(self, forward: impl FnOnce() -> R) -> R {
        with_values(&self.params, self.values, forward)
    }
}

/// Runs `forward` with `values` as the parameters of `layer`, in their order.
fn with_parameters<R>(layer: &impl Module, values: Vec<Tensor>, forward: impl FnOnce() -> R) -> R {
    layer.cast_to(values[0].dtype());
    with_values(&layer.parameters(), values, forward)
}

/// `norm` over the last axes, which have the sizes `shape`, taken as one.
fn over_last<const N: usize>(
    input: &Tensor,
    shape: Sizes,
    parameters: [Option<Tensor>; N],
    norm: impl FnOnce(&Tensor, [Option<&Tensor>; N]) -> Tensor,
) -> Result<Tensor> {
    let (shape, mut given) = (shape.0, parameters.iter().flatten().map(Tensor::shape));
    if let Some(own) =
        given.find(|own| *own != shape).or(Some(input.shape()).filter(|own| !own.ends_with(&shape)))
    {
        return Err(value_error(format!(
            "the shape {own:?} does not fit normalized_shape {shape:?}"
        )));
    }
    require(!shape.is_empty(), "normalized_shape must have an axis")?;
    let flat = parameters.map(|own| own.map(|own| own.flatten(0, -1)));
    Ok(norm(&input.flatten(-(shape.len() as isize), -1), flat.each_ref().map(Option::as_ref))
        .reshape(input.shape()))
}

fn dropped(
    input: Tensor,
    p: f64,
    training: bool,
    generator: Rng,
    op: fn(&Tensor, f64, &Generator) -> Tensor,
) -> Result<Tensor> {
    require((0.0..=1.0).contains(&p), "dropout: p must be from 0 to 1")?;
    Ok(if training { op(&input, p, &generator.on(input.device())) } else { input })
}

functions! { FUNCTIONAL:
    /// x above 0, and otherwise `alpha` · (exp(x) − 1).
    fn elu(input: Tensor, alpha: f64 = 1.0) -> Tensor { input.elu(alpha) }

    /// x above 0, and otherwise `negative_slope` · x. The slope may be a tensor that broadcasts.
    fn leaky_relu(input: Tensor, negative_slope: Operand = 0.01) -> Tensor {
        with!(negative_slope => input.leaky_relu(negative_slope))
    }

    /// x · Φ(x), or with `approximate="tanh"` the approximation of GPT-2.
    fn gelu(input: Tensor, approximate: String = "none") -> Tensor {
        if choose("approximate", &approximate, &[("none", false), ("tanh", true)])? {
            input.gelu_tanh()
        } else {
            input.gelu()
        }
    }

    /// clamp(x, `min_val`, `max_val`).
    fn hardtanh(input: Tensor, min_val: f64 = -1.0, max_val: f64 = 1.0) -> Tensor {
        input.hardtanh(min_val, max_val)
    }

    /// log(sigmoid(x)), without its underflow.
    fn logsigmoid(input: Tensor) -> Tensor { input.log_sigmoid() }

    /// log(1 + exp(`beta` · x)) / `beta`, which cannot overflow. It is x where `beta` · x is over a
    /// given `threshold`.
    fn softplus(input: Tensor, beta: f64 = 1.0, threshold: Option<f64> = None) -> Tensor {
        let smooth = if beta == 1.0 { input.softplus() } else { (&input * beta).softplus() / beta };
        threshold
            .iter()
            .fold(smooth, |smooth, &threshold| (&input * beta).gt(threshold).where_(&input, smooth))
    }

    /// The first half along `dim`, times the sigmoid of the second.
    fn glu(input: Tensor, dim: isize = -1) -> Tensor { input.glu(dim) }

    /// silu(`gate`) · `up`.
    fn swiglu(gate: Tensor, up: Tensor) -> Tensor { gate.swiglu(&up) }

    /// A sample from the relaxed categorical distribution of `logits`. If `hard`, it is one-hot but
    /// keeps that gradient.
    fn gumbel_softmax(
        logits: Tensor, tau: f64 = 1.0, hard: bool = False; dim: isize = -1, generator: Rng = None,
    ) -> Tensor {
        logits.gumbel_softmax(tau, hard, dim, &generator.on(logits.device()))
    }

    /// `input @ weight.T + bias`.
    fn linear(input: Tensor, weight: Tensor, bias: Option<Tensor> = None) -> Tensor {
        input.linear(&weight, bias.as_ref())
    }

    /// Zeroes each value with probability `p`, and scales the others to keep the mean.
    fn dropout(
        input: Tensor, p: f64 = 0.5, training: bool = True; generator: Rng = None,
    ) -> Tensor {
        dropped(input, p, training, generator, Tensor::dropout)?
    }

    /// `dropout` of whole channels of `[batch, channels, length]`.
    fn dropout1d(
        input: Tensor, p: f64 = 0.5, training: bool = True; generator: Rng = None,
    ) -> Tensor {
        dropped(input, p, training, generator, Tensor::dropout1d)?
    }

    /// `dropout` of whole channels of `[batch, channels, height, width]`.
    fn dropout2d(
        input: Tensor, p: f64 = 0.5, training: bool = True; generator: Rng = None,
    ) -> Tensor {
        dropped(input, p, training, generator, Tensor::dropout2d)?
    }

    /// `dropout` of whole channels of `[batch, channels, depth, height, width]`.
    fn dropout3d(
        input: Tensor, p: f64 = 0.5, training: bool = True; generator: Rng = None,
    ) -> Tensor {
        dropped(input, p, training, generator, Tensor::dropout3d)?
    }

    /// Divides by the `p`-norm over `dim`, or by `eps` if that is more.
    fn normalize(input: Tensor, p: f64 = 2.0, dim: Dims = 1, eps: f64 = 1e-12) -> Tensor {
        input.normalize(p, dim.of(&input), eps)
    }

    /// The cosine of the angle between the vectors along `dim`.
    fn cosine_similarity(x1: Tensor, x2: Tensor, dim: isize = 1, eps: f64 = 1e-8) -> Tensor {
        x1.cosine_similarity(&x2, dim, eps)
    }

    /// Gives the last axes a mean of 0 and a variance of 1, and then scales and shifts them.
    fn layer_norm(
        input: Tensor, normalized_shape: Sizes, weight: Option<Tensor> = None,
        bias: Option<Tensor> = None, eps: f64 = 1e-5,
    ) -> Tensor {
        over_last(&input, normalized_shape, [weight, bias], |x, [weight, bias]| {
            x.layer_norm(weight, bias, eps)
        })?
    }

    /// Gives the last axes a mean square of 1, and then scales them. `eps` is by default that of
    /// float32, or of float64.
    fn rms_norm(
        input: Tensor, normalized_shape: Sizes, weight: Option<Tensor> = None,
        eps: Option<f64> = None,
    ) -> Tensor {
        let eps = eps.unwrap_or(if input.dtype().size() == 8 {
            f64::EPSILON
        } else {
            f32::EPSILON.into()
        });
        over_last(&input, normalized_shape, [weight], |x, [weight]| x.rms_norm(weight, eps))?
    }

    /// Gives each group of channels of each example a mean of 0 and a variance of 1, and then
    /// scales and shifts each channel.
    fn group_norm(
        input: Tensor, num_groups: usize, weight: Option<Tensor> = None,
        bias: Option<Tensor> = None, eps: f64 = 1e-5,
    ) -> Tensor {
        let (mut layer, mut stand_ins) = (
            nn::GroupNorm::new(num_groups, input.size(1), input.device()).eps(eps),
            StandIns::default(),
        );
        [layer.weight, layer.bias] = [weight, bias].map(|own| own.map(|own| stand_ins.add(own)));
        stand_ins.run(|| layer.forward(&input))
    }

    /// The row of `weight` for each index. That of `padding_idx` gets no gradient.
    fn embedding(input: Tensor, weight: Tensor, padding_idx: Option<isize> = None) -> Tensor {
        let padding_idx = padding_idx.map(|index| row_of(&weight, index));
        let mut stand_ins = StandIns::default();
        let layer = nn::Embedding::from_weight(stand_ins.add(weight))
            .given(padding_idx, nn::Embedding::padding_idx);
        stand_ins.run(|| layer.forward(&input))
    }

    /// The "sum", "mean" or "max" of the rows of `weight` in each bag: a row of `input`, or a run
    /// that starts at an offset.
    fn embedding_bag(
        input: Tensor, weight: Tensor, offsets: Option<Tensor> = None; mode: String = "mean",
        per_sample_weights: Option<Tensor> = None, padding_idx: Option<isize> = None,
    ) -> Tensor {
        let mode = choose(
            "mode",
            &mode,
            &[("sum", BagMode::Sum), ("mean", BagMode::Mean), ("max", BagMode::Max)],
        )?;
        let padding_idx = padding_idx.map(|index| row_of(&weight, index));
        let mut stand_ins = StandIns::default();
        let layer = nn::EmbeddingBag::from_weight(stand_ins.add(weight))
            .mode(mode)
            .given(padding_idx, nn::EmbeddingBag::padding_idx);
        stand_ins.run(|| layer.forward_with(&input, offsets.as_ref(), per_sample_weights.as_ref()))
    }

    /// Attention of `query [.., heads, queries, size]` to `key` and `value`, which may have fewer heads.
    ///
    /// `attn_mask` is true where a query sees a key, or else is added to the scores. `key_padding_mask` is true at
    /// padding. `sliding_window` hides keys that are so far away, `documents` numbers the texts that share a row,
    /// `soft_cap` bounds the scores, and `first_query` is the first query's position among the keys.
    fn scaled_dot_product_attention(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Option<Tensor> = None,
        dropout_p: f64 = 0.0, is_causal: bool = False; scale: Option<f64> = None,
        enable_gqa: bool = True, key_padding_mask: Option<Tensor> = None,
        sliding_window: Option<usize> = None, documents: Option<Tensor> = None,
        soft_cap: Option<f64> = None, first_query: Option<usize> = None, generator: Rng = None,
    ) -> Tensor {
        let is_grouped =
            query.ndim() > 2 && key.ndim() > 2 && ![1, query.size(-3)].contains(&key.size(-3));
        require(
            enable_gqa || !is_grouped,
            "scaled_dot_product_attention: the numbers of heads differ",
        )?;
        let options = (AttentionOptions::new().causal(is_causal))
            .given(attn_mask.as_ref(), AttentionOptions::mask)
            .given(scale, AttentionOptions::scale)
            .given(key_padding_mask.as_ref(), AttentionOptions::key_padding_mask)
            .given(sliding_window, AttentionOptions::sliding_window)
            .given(documents.as_ref(), AttentionOptions::documents)
            .given(soft_cap, AttentionOptions::soft_cap)
            .given(first_query, AttentionOptions::first_query)
            .given((dropout_p != 0.0).then_some(dropout_p), |own, p| {
                own.dropout(p, &generator.on(query.device()))
            });
        query.scaled_dot_product_attention(&key, &value, &options)
    }
}

/// A negative `index` counts from the end. One that is still negative then becomes too large, which
/// the layer refuses.
fn row_of(table: &Tensor, index: isize) -> usize {
    if index < 0 { table.size(0).wrapping_add_signed(index) } else { index.unsigned_abs() }
}

type Cache = Held<Mutex<KvCache>>;

functions! { PRIMITIVES:
    fn one_hot(input: Tensor, num_classes: usize) -> Tensor { input.one_hot(num_classes) }

    fn pad_sequence(sequences: Vec<Tensor>, batch_first: bool, padding_value: Real) -> Tensor {
        with_real!(padding_value => nn::pad_sequence(&sequences, batch_first, padding_value))
    }

    fn batch_norm(
        input: Tensor, running: Option<(Buffer, Buffer)>, weight: Option<Tensor>,
        bias: Option<Tensor>, training: bool, momentum: f64, eps: f64,
    ) -> Tensor {
        let layer = nn::BatchNorm::new(input.size(1), input.device()).momentum(momentum).eps(eps);
        let (mut layer, mut stand_ins) =
            (layer.track_running_stats(running.is_some()), StandIns::default());
        [layer.weight, layer.bias] = [weight, bias].map(|own| own.map(|own| stand_ins.add(own)));
        (layer.running_mean, layer.running_var) = running.unzip();
        if !training {
            layer.eval();
        }
        stand_ins.run(|| layer.forward(&input))
    }

    /// The outputs, and the final states: two for an LSTM, and one for a GRU. `weights` are in
    /// PyTorch's order.
    fn recur(
        is_lstm: bool, input: Tensor, state: Vec<Tensor>, lengths: Option<Tensor>,
        weights: Vec<Tensor>, num_layers: usize, bidirectional: bool, batch_first: bool,
        dropout: f64, generator: Rng,
    ) -> (Tensor, Vec<Tensor>) {
        let options = RnnOptions::new()
            .num_layers(num_layers)
            .bidirectional(bidirectional)
            .batch_first(batch_first);
        let (inputs, hidden, options) =
            (weights[0].size(1), weights[1].size(1), options.dropout(dropout));
        // The layer's own weights are never computed, and should not move the user's stream without need.
        let rng = if dropout > 0.0 {
            generator.on(input.device())
        } else {
            Generator::new(0, input.device())
        };
        require(
            state.is_empty() || state.len() == 1 + usize::from(is_lstm),
            "an LSTM has two states, and a GRU one",
        )?;
        if is_lstm {
            let (layer, state) = (
                nn::Lstm::new(inputs, hidden, &options, &rng),
                <[_; 2]>::try_from(state).ok().map(Into::into),
            );
            let (outputs, state) = with_parameters(&layer, weights, || match &lengths {
                Some(lengths) => layer.forward_with_lengths(&input, lengths, state.as_ref()),
                None => layer.forward(&input, state.as_ref()),
            });
            (outputs, vec![state.0, state.1])
        } else {
            let layer = nn::Gru::new(inputs, hidden, &options, &rng);
            let (outputs, state) = with_parameters(&layer, weights, || match &lengths {
                Some(lengths) => layer.forward_with_lengths(&input, lengths, state.first()),
                None => layer.forward(&input, state.first()),
            });
            (outputs, vec![state])
        }
    }

    fn new_rope(head_size: usize, base: f64, interleaved: bool) -> Held<Rope> {
        hold(Rope::new(head_size, base).interleaved(interleaved))
    }
    fn rope_from(rope: Held<Rope>, input: Tensor, first: usize) -> Tensor {
        rope.forward(&input, first)
    }
    fn rope_at(rope: Held<Rope>, input: Tensor, positions: Tensor) -> Tensor {
        rope.forward_at(&input, &positions)
    }

    fn new_kv_cache() -> Cache { hold(Mutex::new(KvCache::new())) }
    fn kv_cache_len(cache: Cache) -> usize { cache.exclusive()?.len() }
    fn truncate_kv_cache(cache: Cache, length: usize) -> () { cache.exclusive()?.truncate(length) }
    fn kv_cache_positions(cache: Cache, count: usize, device: Device) -> Tensor {
        cache.exclusive()?.positions(count, &device)
    }

    fn attend_cached(
        cache: Cache, layer: usize, query: Tensor, key: Tensor, value: Tensor, scale: Option<f64>,
    ) -> Tensor {
        cache.exclusive()?.attend(
            layer,
            &query,
            &key,
            &value,
            &AttentionOptions::new().given(scale, AttentionOptions::scale),
        )
    }
}
