//! Attention with its projections.

use super::lora::Adaptable;
use super::optional::kept;
use super::{Dropout, Linear, init};
use crate::module::expose;
use crate::{AttentionOptions, Generator, Module, Param, Tensor, Visitor};

/// Projects queries, keys and values, attends with several heads, and projects the result.
///
/// As in PyTorch, inputs are `[positions, batch, width]` unless [`batch_first`](Self::batch_first) is
/// set, or `[positions, width]`. Unlike there, a mask of bools is true where a query *sees* a key.
#[derive(Clone, Debug)]
pub struct MultiheadAttention {
    in_proj: InputProjection,
    /// From the heads to the output.
    pub out_proj: Linear,
    heads: usize,
    is_batch_first: bool,
    dropout: Dropout,
}

/// To the queries, the keys and the values.
#[derive(Clone, Debug)]
enum InputProjection {
    /// Side by side, for inputs of one width.
    Stacked(Linear),
    Separate {
        layers: Box<[Linear; 3]>,
        bias: Option<Param>,
    },
}

impl MultiheadAttention {
    /// A layer whose `heads` divide `width` among them.
    #[track_caller]
    pub fn new(width: usize, heads: usize, rng: &Generator) -> Self {
        check_value!(
            heads > 0 && width.is_multiple_of(heads),
            "MultiheadAttention: a width of {width} does not divide into {heads} heads"
        );
        let [in_proj, out_proj] = [3 * width, width].map(|outputs| {
            let mut layer = Linear::without_bias(width, outputs, rng);
            layer.bias = Some(Param::new(Tensor::zeros([outputs], rng.device())));
            layer
        });
        init::xavier_uniform(&in_proj.weight, 1.0, rng);
        let in_proj = InputProjection::Stacked(in_proj);
        Self { in_proj, out_proj, heads, is_batch_first: false, dropout: Dropout::new(0.0, rng) }
    }

    /// `[3 · width, width]`: the projections to the queries, the keys and the values, stacked. As in
    /// PyTorch, it is there when all three inputs have one width, which [`new`](Self::new) gives them.
    pub fn in_proj_weight(&self) -> Option<&Param> {
        let InputProjection::Stacked(layer) = &self.in_proj else { return None };
        Some(&layer.weight)
    }

    /// `[3 · width]`: the biases of those projections.
    pub fn in_proj_bias(&self) -> Option<&Param> {
        match &self.in_proj {
            InputProjection::Stacked(Linear { bias, .. })
            | InputProjection::Separate { bias, .. } => bias.as_ref(),
        }
    }

    /// Sets the width of the keys that it takes. Another than the layer's own draws the projections anew, as the three
    /// parameters `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.
    #[must_use]
    #[track_caller]
    pub fn kdim(self, width: usize) -> Self {
        self.taking(1, width)
    }

    /// Sets the width of the values that it takes, as [`kdim`](Self::kdim) does that of the keys.
    #[must_use]
    #[track_caller]
    pub fn vdim(self, width: usize) -> Self {
        self.taking(2, width)
    }

    #[track_caller]
    fn taking(self, input: usize, size: usize) -> Self {
        let mut sizes = self.input_widths();
        let width = sizes[0];
        if std::mem::replace(&mut sizes[input], size) == size {
            return self;
        }
        let (like, rng) = (self.out_proj.weight.value(), self.dropout.rng());
        let drawn = |outputs: usize, inputs: usize| {
            let weight = Param::new(like.zeros_of(&[outputs, inputs]));
            init::xavier_uniform(&weight, 1.0, rng);
            Linear::from_parts(weight, None)
        };
        let bias = self.in_proj_bias().cloned();
        let in_proj = match sizes == [width; 3] {
            true => {
                InputProjection::Stacked(Linear::from_parts(drawn(3 * width, width).weight, bias))
            }
            false => InputProjection::Separate {
                layers: sizes.map(|size| drawn(width, size)).into(),
                bias,
            },
        };
        Self { in_proj, ..self }
    }

    fn input_widths(&self) -> [usize; 3] {
        match &self.in_proj {
            InputProjection::Stacked(layer) => [layer.weight.shape()[1]; 3],
            InputProjection::Separate { layers, .. } => {
                layers.each_ref().map(|layer| layer.weight.shape()[1])
            }
        }
    }

    /// Sets whether the projections keep their biases, as they do by default.
    #[must_use]
    #[track_caller]
    pub fn bias(self, has_bias: bool) -> Self {
        let in_proj = match self.in_proj {
            InputProjection::Stacked(layer) => InputProjection::Stacked(layer.bias(has_bias)),
            InputProjection::Separate { layers, bias } => {
                InputProjection::Separate { layers, bias: kept("bias", has_bias, bias) }
            }
        };
        Self { in_proj, out_proj: self.out_proj.bias(has_bias), ..self }
    }

    /// Sets whether inputs and outputs are `[batch, positions, width]`.
    #[must_use]
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self { is_batch_first, ..self }
    }

    /// Sets the rate of dropout on the weights of attention: 0 by default.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: self.dropout.at_rate(p), ..self }
    }

    /// What `query` gathers from `value`. A mask broadcasts to `[batch, heads, queries, keys]`.
    #[track_caller]
    pub fn forward(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        options: &AttentionOptions,
    ) -> Tensor {
        let width = self.input_widths()[0];
        let is_swapped = !self.is_batch_first && query.ndim() == 3;
        let batch_of = |x: &Tensor| (x.ndim() == 3).then(|| x.shape()[usize::from(is_swapped)]);
        let fits = |x: &Tensor| (2..=3).contains(&x.ndim()) && batch_of(x) == batch_of(query);
        let [q, k, v] = [query, key, value].map(Tensor::shape);
        let leading = if self.is_batch_first { "batch, positions" } else { "positions, batch" };
        check_shape!(
            [query, key, value].into_iter().all(fits),
            "MultiheadAttention: query {q:?}, key {k:?} and value {v:?} are not all [{leading}, width]"
        );
        let is_self_attention = std::ptr::eq(query, key) && std::ptr::eq(query, value);
        let mut projected = Vec::new();
        for (part, x) in [query, key, value].into_iter().enumerate() {
            let outputs = part * width..(part + 1) * width;
            match &self.in_proj {
                InputProjection::Stacked(layer) if is_self_attention => {
                    projected = layer.forward(query).split_with_sizes([width; 3], -1);
                    break;
                }
                InputProjection::Stacked(layer) => projected.push(layer.outputs(x, Some(outputs))),
                InputProjection::Separate { layers, bias } => {
                    let bias =
                        bias.as_ref().map(|bias| bias.value().narrow(0, outputs.start, width));
                    projected.push(layers[part].given(x, &layers[part].weight.value(), bias, None));
                }
            }
        }
        let swapped = |x: &Tensor| if is_swapped { x.transpose(0, 1) } else { x.clone() };
        let [q, k, v] = [0, 1, 2].map(|part| split_heads(&swapped(&projected[part]), self.heads));
        let options = self.dropout.of_weights(options.clone(), query);
        let mixed = swapped(&join_heads(&q.scaled_dot_product_attention(&k, &v, &options)));
        expose(self, "output", self.out_proj.forward(&mixed))
    }
}

impl Module for MultiheadAttention {
    fn visit(&self, visitor: &mut Visitor) {
        let first = match &self.in_proj {
            InputProjection::Stacked(layer) => {
                visitor.field("in_proj_weight", &layer.weight);
                visitor.field("in_proj_bias", &layer.bias);
                visitor.field("in_proj", &Adaptable(layer));
                layer
            }
            InputProjection::Separate { layers, bias } => {
                for (name, layer) in ["q_proj", "k_proj", "v_proj"].iter().zip(&**layers) {
                    visitor.field(format_args!("{name}_weight"), &layer.weight);
                    visitor.field(name, &Adaptable(layer));
                }
                visitor.field("in_proj_bias", bias);
                &layers[0]
            }
        };
        visitor.field("out_proj", &self.out_proj);
        visitor.field("dropout", &self.dropout);
        visitor.setting(Some(&first.weight), "heads", Some(self.heads));
    }
}

/// From `[.., positions, heads · size]` to `[.., heads, positions, size]`.
pub(crate) fn split_heads(x: &Tensor, heads: usize) -> Tensor {
    let (outer, width) = x.shape().split_at(x.ndim() - 1);
    x.reshape([outer, &[heads, width[0] / heads]].concat()).transpose(-3, -2)
}

/// Undoes [`split_heads`].
pub(crate) fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(-3, -2).flatten(-2, -1)
}
