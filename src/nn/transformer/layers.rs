//! A transformer's blocks.

use crate::module::expose;
use crate::nn::{Dropout, LayerNorm, Linear, MultiheadAttention};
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

    /// To the same shape. `options` are as for [`MultiheadAttention::forward`].
    #[track_caller]
    pub fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let x = self.attended(x, &self.norm1, &self.self_attn, None, options);
        expose(self, "output", self.fed_forward(&x, &self.norm2))
    }
}

/// Self-attention, attention to an encoder's output, and a feed-forward network, each with a residual connection and a
/// layer norm. Its defaults are those of [`TransformerEncoderLayer`].
#[derive(Clone, Debug)]
pub struct TransformerDecoderLayer {
    /// The attention to the input itself.
    pub self_attn: MultiheadAttention,
    /// The attention to the encoder's output.
    pub multihead_attn: MultiheadAttention,
    /// From the width to the hidden size.
    pub linear1: Linear,
    /// From the hidden size back to the width.
    pub linear2: Linear,
    /// The first attention's norm.
    pub norm1: LayerNorm,
    /// The second attention's norm.
    pub norm2: LayerNorm,
    /// The feed-forward network's norm.
    pub norm3: LayerNorm,
    dropout: Dropout,
    is_norm_first: bool,
}

impl TransformerDecoderLayer {
    /// A block whose feed-forward network has the size `hidden`.
    #[track_caller]
    pub fn new(width: usize, heads: usize, hidden: usize, rng: &Generator) -> Self {
        let block = Self {
            self_attn: MultiheadAttention::new(width, heads, rng),
            multihead_attn: MultiheadAttention::new(width, heads, rng),
            linear1: Linear::new(width, hidden, rng).activation(Activation::Relu),
            linear2: Linear::new(hidden, width, rng),
            norm1: LayerNorm::new(width, rng.device()),
            norm2: LayerNorm::new(width, rng.device()),
            norm3: LayerNorm::new(width, rng.device()),
            dropout: Dropout::new(0.0, rng),
            is_norm_first: false,
        };
        block.dropout(0.1)
    }

    /// To the shape of `x`. `options` are for its attention to itself, which is causal only if they say so, and
    /// `memory_options` for that to `memory`.
    #[track_caller]
    pub fn forward(
        &self,
        x: &Tensor,
        memory: &Tensor,
        options: &AttentionOptions,
        memory_options: &AttentionOptions,
    ) -> Tensor {
        let x = self.attended(x, &self.norm1, &self.self_attn, None, options);
        let x = self.attended(&x, &self.norm2, &self.multihead_attn, Some(memory), memory_options);
        expose(self, "output", self.fed_forward(&x, &self.norm3))
    }
}

/// What the two kinds have in common, given the names of their attentions and of their norms.
macro_rules! block {
    ($block:ident: $($attention:ident),+; $($norm:ident),+) => {
        impl $block {
            /// Sets the rate of every dropout.
            #[must_use]
            #[track_caller]
            pub fn dropout(self, p: f64) -> Self {
                Self { dropout: self.dropout.at_rate(p), $($attention: self.$attention.dropout(p),)+ ..self }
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
                    $($attention: self.$attention.bias(has_bias),)+
                    linear1: self.linear1.bias(has_bias),
                    linear2: self.linear2.bias(has_bias),
                    $($norm: self.$norm.bias(has_bias),)+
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
                Self { $($attention: self.$attention.batch_first(is_batch_first),)+ ..self }
            }

            /// Sets what the norms add to the variance: 1e-5 by default.
            #[must_use]
            #[track_caller]
            pub fn layer_norm_eps(self, eps: f64) -> Self {
                Self { $($norm: self.$norm.eps(eps),)+ ..self }
            }

            /// `x`, and what it gathers from `memory`, or else from itself.
            #[track_caller]
            fn attended(
                &self,
                x: &Tensor,
                norm: &LayerNorm,
                attention: &MultiheadAttention,
                memory: Option<&Tensor>,
                options: &AttentionOptions,
            ) -> Tensor {
                let query = &if self.is_norm_first { norm.forward(x) } else { x.clone() };
                let source = memory.unwrap_or(query);
                let sum = x + self.dropout.forward(&attention.forward(query, source, source, options));
                if self.is_norm_first { sum } else { norm.forward(&sum) }
            }

            #[track_caller]
            fn fed_forward(&self, x: &Tensor, norm: &LayerNorm) -> Tensor {
                let input = if self.is_norm_first { norm.forward(x) } else { x.clone() };
                let hidden = self.dropout.forward(&self.linear1.forward(&input));
                let sum = self.dropout.forward(&self.linear2.forward(&hidden)) + x;
                if self.is_norm_first { sum } else { norm.forward(&sum) }
            }
        }

        impl Module for $block {
            fn visit(&self, visitor: &mut Visitor) {
                $(visitor.field(stringify!($attention), &self.$attention);)+
                visitor.field("linear1", &self.linear1);
                visitor.field("linear2", &self.linear2);
                $(visitor.field(stringify!($norm), &self.$norm);)+
                visitor.field("dropout", &self.dropout);
                visitor.setting(Some(&self.linear1.weight), "norm_first", Some(self.is_norm_first));
            }
        }
    };
}

block!(TransformerEncoderLayer: self_attn; norm1, norm2);
block!(TransformerDecoderLayer: self_attn, multihead_attn; norm1, norm2, norm3);
