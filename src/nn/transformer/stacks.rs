//! Stacks of blocks, and an encoder joined to a decoder.

use super::{TransformerDecoderLayer, TransformerEncoderLayer};
use crate::module::expose;
use crate::nn::{LayerNorm, init};
use crate::{Activation, AttentionOptions, Generator, Module, ModuleExt, Tensor};

macro_rules! stack {
    ($stack:ident of $layer:ident) => {
        #[doc = concat!("[`", stringify!($layer), "`]s in turn, and perhaps a last norm.")]
        #[derive(Clone, Debug, Module)]
        #[non_exhaustive]
        pub struct $stack {
            /// The blocks.
            pub layers: Vec<$layer>,
            /// What follows the last.
            pub norm: Option<LayerNorm>,
        }

        impl $stack {
            /// `count` copies of `layer`. As in PyTorch they start with its values, but share none.
            #[track_caller]
            pub fn new(layer: &$layer, count: usize, norm: Option<LayerNorm>) -> Self {
                Self { layers: (0..count).map(|_| layer.deep_copy()).collect(), norm }
            }

            #[track_caller]
            fn finished(&self, x: Tensor) -> Tensor {
                let Some(norm) = &self.norm else { return expose(self, "output", x) };
                expose(self, "output", norm.forward(&x))
            }
        }
    };
}

stack!(TransformerEncoder of TransformerEncoderLayer);
stack!(TransformerDecoder of TransformerDecoderLayer);

impl TransformerEncoder {
    /// As [`TransformerEncoderLayer::forward`].
    #[track_caller]
    pub fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x, options);
        }
        self.finished(x)
    }
}

impl TransformerDecoder {
    /// As [`TransformerDecoderLayer::forward`].
    #[track_caller]
    pub fn forward(
        &self,
        x: &Tensor,
        memory: &Tensor,
        options: &AttentionOptions,
        memory_options: &AttentionOptions,
    ) -> Tensor {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x, memory, options, memory_options);
        }
        self.finished(x)
    }
}

/// An encoder and a decoder, each with a last norm. Its defaults are those of [`TransformerEncoderLayer`].
///
/// ```
/// use tapegrad::{AttentionOptions, nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = nn::Transformer::new(32, 4, 2, 2, 64, &rng).batch_first(true);
/// let (source, target) = (Tensor::randn([2, 10, 32], &rng), Tensor::randn([2, 7, 32], &rng));
/// let (all, causal) = (AttentionOptions::new(), AttentionOptions::new().causal(true));
/// assert_eq!(model.forward(&source, &target, &all, &causal, &all).shape(), [2, 7, 32]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Transformer {
    /// From the source to the memory.
    pub encoder: TransformerEncoder,
    /// From the target and the memory to the output.
    pub decoder: TransformerDecoder,
}

/// The options that every block takes, and those that the last norms take too.
/// Rebuilds every block of `$model` with one of its options.
macro_rules! set_in_blocks {
    ($model:ident.$option:ident($value:ident)) => {
        for layer in &mut $model.encoder.layers {
            *layer = layer.clone().$option($value);
        }
        for layer in &mut $model.decoder.layers {
            *layer = layer.clone().$option($value);
        }
    };
}

impl Transformer {
    /// Its blocks' feed-forward networks have the size `hidden`. Each matrix starts as [`init::xavier_uniform`] draws it.
    #[track_caller]
    pub fn new(
        width: usize,
        heads: usize,
        encoder_layers: usize,
        decoder_layers: usize,
        hidden: usize,
        rng: &Generator,
    ) -> Self {
        let norm = || Some(LayerNorm::new(width, rng.device()));
        let encoder = TransformerEncoder::new(
            &TransformerEncoderLayer::new(width, heads, hidden, rng),
            encoder_layers,
            norm(),
        );
        let decoder = TransformerDecoder::new(
            &TransformerDecoderLayer::new(width, heads, hidden, rng),
            decoder_layers,
            norm(),
        );
        let model = Self { encoder, decoder };
        for matrix in model.parameters().iter().filter(|param| param.shape().len() > 1) {
            init::xavier_uniform(matrix, 1.0, rng);
        }
        model
    }

    /// [`TransformerEncoderLayer::dropout`] for all its parts.
    #[must_use]
    #[track_caller]
    pub fn dropout(mut self, value: f64) -> Self {
        set_in_blocks!(self.dropout(value));
        self
    }

    /// [`TransformerEncoderLayer::activation`] for all its parts.
    #[must_use]
    #[track_caller]
    pub fn activation(mut self, value: Activation) -> Self {
        set_in_blocks!(self.activation(value));
        self
    }

    /// [`TransformerEncoderLayer::bias`] for all its parts.
    #[must_use]
    #[track_caller]
    pub fn bias(mut self, value: bool) -> Self {
        set_in_blocks!(self.bias(value));
        for norm in self.encoder.norm.iter_mut().chain(&mut self.decoder.norm) {
            *norm = norm.clone().bias(value);
        }
        self
    }

    /// [`TransformerEncoderLayer::norm_first`] for all its parts.
    #[must_use]
    #[track_caller]
    pub fn norm_first(mut self, value: bool) -> Self {
        set_in_blocks!(self.norm_first(value));
        self
    }

    /// [`TransformerEncoderLayer::batch_first`] for all its parts.
    #[must_use]
    #[track_caller]
    pub fn batch_first(mut self, value: bool) -> Self {
        set_in_blocks!(self.batch_first(value));
        self
    }

    /// [`TransformerEncoderLayer::layer_norm_eps`] for all its parts.
    #[must_use]
    #[track_caller]
    pub fn layer_norm_eps(mut self, value: f64) -> Self {
        set_in_blocks!(self.layer_norm_eps(value));
        for norm in self.encoder.norm.iter_mut().chain(&mut self.decoder.norm) {
            *norm = norm.clone().eps(value);
        }
        self
    }

    /// To the shape of `target`. The options are for the source's attention to itself, the target's to itself, and the
    /// target's to the source.
    #[track_caller]
    pub fn forward(
        &self,
        source: &Tensor,
        target: &Tensor,
        source_options: &AttentionOptions,
        target_options: &AttentionOptions,
        memory_options: &AttentionOptions,
    ) -> Tensor {
        let memory = self.encoder.forward(source, source_options);
        expose(
            self,
            "output",
            self.decoder.forward(target, &memory, target_options, memory_options),
        )
    }
}
