//! A transformer block.

use super::{Dropout, LayerNorm, Linear, MultiheadAttention};
use crate::module::expose;
use crate::{Activation, AttentionOptions, Generator, Module, Tensor, Visitor};

/// Self-attention and a feed-forward network, each with a residual connection and a layer norm. With a
/// causal mask it is a decoder's block too.
///
/// The defaults are PyTorch's: dropout of 0.1, ReLU, each norm after its sum, and inputs
/// `[positions, batch, width]`.
///
/// ```
/// use tapegrad::{AttentionOptions, nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let block = nn::TransformerEncoderLayer::new(32, 4, 128, &rng).batch_first(true).norm_first(true);
/// let y = block.forward(&Tensor::randn([2, 10, 32], &rng), &AttentionOptions::new().causal(true));
/// assert_eq!(y.shape(), [2, 10, 32]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TransformerEncoderLayer {
    /// The attention.
    pub self_attn: MultiheadAttention,
    /// From the width to the hidden size.
    pub linear1: Linear,
    /// From the hidden size back to the width.
    pub linear2: Linear,
    /// The attention's norm.
    pub norm1: LayerNorm,
    /// The feed-forward network's norm.
    pub norm2: LayerNorm,
    dropout: Dropout,
    is_norm_first: bool,
}

impl TransformerEncoderLayer {
    /// A block whose feed-forward network has the size `hidden`.
    #[track_caller]
    pub fn new(width: usize, heads: usize, hidden: usize, rng: &Generator) -> Self {
        let block = Self {
            self_attn: MultiheadAttention::new(width, heads, rng),
            linear1: Linear::new(width, hidden, rng).activation(Activation::Relu),
            linear2: Linear::new(hidden, width, rng),
            norm1: LayerNorm::new(width, rng.device()),
            norm2: LayerNorm::new(width, rng.device()),
            dropout: Dropout::new(0.0, rng),
            is_norm_first: false,
        };
        block.dropout(0.1)
    }

    /// Sets the rate of every dropout.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: self.dropout.at_rate(p), self_attn: self.self_attn.dropout(p), ..self }
    }

    /// Sets the feed-forward network's activation.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { linear1: self.linear1.activation(activation), ..self }
    }

    /// Sets whether the projections and the norms keep their biases, as they do by default.
    #[must_use]
    #[track_caller]
    pub fn bias(self, has_bias: bool) -> Self {
        Self {
            self_attn: self.self_attn.bias(has_bias),
            linear1: self.linear1.bias(has_bias),
            linear2: self.linear2.bias(has_bias),
            norm1: self.norm1.bias(has_bias),
            norm2: self.norm2.bias(has_bias),
            ..self
        }
    }

    /// Sets whether each norm comes before its branch, as in GPT-2.
    #[must_use]
    pub fn norm_first(self, is_norm_first: bool) -> Self {
        Self { is_norm_first, ..self }
    }

    /// Sets whether inputs and outputs are `[batch, positions, width]`.
    #[must_use]
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self { self_attn: self.self_attn.batch_first(is_batch_first), ..self }
    }

    /// Sets what both norms add to the variance: 1e-5 by default.
    #[must_use]
    pub fn layer_norm_eps(self, eps: f64) -> Self {
        Self { norm1: self.norm1.eps(eps), norm2: self.norm2.eps(eps), ..self }
    }

    /// To the same shape. `options` are as for [`MultiheadAttention::forward`].
    #[track_caller]
    pub fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let output = if self.is_norm_first {
            let x = x + self.attend(&self.norm1.forward(x), options);
            self.feed_forward(&self.norm2.forward(&x)) + x
        } else {
            let x = self.norm1.forward(&(x + self.attend(x, options)));
            self.norm2.forward(&(self.feed_forward(&x) + x))
        };
        expose(self, "output", output)
    }

    #[track_caller]
    fn attend(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        self.dropout.forward(&self.self_attn.forward(x, x, x, options))
    }

    #[track_caller]
    fn feed_forward(&self, x: &Tensor) -> Tensor {
        let hidden = self.dropout.forward(&self.linear1.forward(x));
        self.dropout.forward(&self.linear2.forward(&hidden))
    }
}

impl Module for TransformerEncoderLayer {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("self_attn", &self.self_attn);
        visitor.field("linear1", &self.linear1);
        visitor.field("linear2", &self.linear2);
        visitor.field("norm1", &self.norm1);
        visitor.field("norm2", &self.norm2);
        visitor.field("dropout", &self.dropout);
        visitor.setting(Some(&self.linear1.weight), "norm_first", Some(self.is_norm_first));
    }
}
