//! The head that predicts hidden words.

use std::collections::BTreeSet;

use super::Encoder;
use super::families::Family;
use crate::models::config::{Checked, Flag, Json, Nonlinearity, parse_one};
use crate::models::pretrained::{Architecture, Description};
use crate::models::{TokenBatch, blank};
use crate::module::expose;
use crate::nn::{LayerNorm, Linear};
use crate::{Generator, Module, Tensor, Visitor};

const MODEL: &str = "MaskedLm";

/// BERT, RoBERTa or DistilBERT, with the head that it was first trained with, which predicts masked words.
#[derive(Clone, Debug)]
pub struct MaskedLm {
    encoder: Encoder,
    dense: Linear,
    nonlinearity: Nonlinearity,
    norm: LayerNorm,
    decoder: Linear,
    is_tied: bool,
    description: Description,
}

struct Paths {
    dense: &'static str,
    norm: &'static str,
    decoder: &'static str,
    /// Where a tied head saves the decoder's bias.
    bias: &'static str,
}

impl MaskedLm {
    pretrained_methods!();
    encoder_methods!();

    /// The logits of the word at each place, `[batch, positions, vocabulary]`.
    #[track_caller]
    pub fn forward(&self, batch: &TokenBatch) -> Tensor {
        expose(self, "output", self.decoder.forward(&self.hidden(batch)))
    }

    /// The mean cross-entropy of `labels` `[batch, positions]`, but for those at padding and those that are
    /// [`IGNORED`](TokenBatch::IGNORED). The logits exist only in chunks, by
    /// [`linear_cross_entropy`](crate::nn::linear_cross_entropy).
    #[track_caller]
    pub fn loss(&self, batch: &TokenBatch, labels: &Tensor) -> Tensor {
        self.decoder.cross_entropy(&self.hidden(batch), &batch.counted(MODEL, labels))
    }

    #[track_caller]
    fn hidden(&self, batch: &TokenBatch) -> Tensor {
        let encoded = self.encoder.forward(MODEL, batch, self.description.is_checkpointed);
        self.norm.forward(&(self.nonlinearity.0)(&self.dense.forward(&encoded)))
    }

    fn paths(&self) -> Paths {
        let [dense, norm, decoder, bias] = match self.encoder.family {
            Family::Bert => [
                "cls.predictions.transform.dense",
                "cls.predictions.transform.LayerNorm",
                "cls.predictions.decoder",
                "cls.predictions.bias",
            ],
            Family::Roberta => {
                ["lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias"]
            }
            Family::DistilBert => {
                ["vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector.bias"]
            }
        };
        Paths { dense, norm, decoder, bias }
    }
}

impl Architecture for MaskedLm {
    fn blank(json: Json, rng: &Generator) -> Checked<Self> {
        let ((encoder, config), device) = (Encoder::new(&json, rng)?, rng.device());
        let Flag(is_tied) = parse_one(&json, "tie_word_embeddings")?.unwrap_or(Flag(true));
        let (width, table) = (config.hidden_size.0, &encoder.words.weight);
        let weight = if is_tied { table.clone() } else { blank::zeros(table.shape(), device) };
        let is_roberta = encoder.family == Family::Roberta;
        Ok(Self {
            dense: blank::linear(width, width, true, device),
            nonlinearity: if is_roberta { Nonlinearity(Tensor::gelu) } else { config.hidden_act },
            norm: LayerNorm::new(width, device).eps(config.layer_norm_eps.0),
            decoder: Linear::from_parts(weight, Some(blank::zeros([config.vocab_size.0], device))),
            is_tied,
            description: Description::new(json, format!("{}ForMaskedLM", encoder.class), None, &[]),
            encoder,
        })
    }

    described!();

    /// Of a file's two names for the bias, the decoder's is the one that `transformers` computes with.
    fn own_name(&self, name: &str, all: &BTreeSet<String>) -> Option<String> {
        let Paths { dense, norm, decoder, bias } = self.paths();
        let decoders = format!("{decoder}.bias");
        match name {
            _ if name == decoders => Some(decoders),
            _ if name == bias => (!all.contains(&decoders)).then_some(decoders),
            _ => self.encoder.own_name(name, self.encoder.family.name(), &[dense, norm, decoder]),
        }
    }

    fn zero_padding(&self) {
        self.encoder.zero_padding();
    }
}

impl Module for MaskedLm {
    fn visit(&self, visitor: &mut Visitor) {
        let Paths { dense, norm, decoder, bias } = self.paths();
        visitor.field(self.encoder.family.name(), &self.encoder);
        visitor.field(dense, &self.dense);
        visitor.field(norm, &self.norm);
        // First, so that it is saved under this name.
        if self.is_tied && !bias.starts_with(decoder) {
            visitor.field(bias, &self.decoder.bias);
        }
        visitor.field(decoder, &self.decoder);
        visitor.inner(&self.description.peft);
    }
}
