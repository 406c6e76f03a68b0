//! BERT and its relatives: one body, and a head for each task.

mod classifiers;
mod families;
mod masked_lm;
mod sentence_encoder;

pub use self::classifiers::{TextClassifier, TokenClassifier};
use self::families::{Config, Family};
pub use self::masked_lm::MaskedLm;
pub use self::sentence_encoder::SentenceEncoder;
use super::block::{Block, BlockConfig};
use super::config::{self, Checked, Json, Size};
use super::pretrained::checkpoint_if;
use super::{TokenBatch, blank};
use crate::module::{dotted, expose};
use crate::nn::{Dropout, Embedding, LayerNorm, is_within};
use crate::{DType, Generator, Module, Tensor, Visitor};

/// The layer that BERT was trained to put after its first token.
const POOLER: &str = "pooler.dense";

#[derive(Clone, Debug)]
struct Encoder {
    family: Family,
    /// How the names of its classes in `transformers` start.
    class: &'static str,
    words: Embedding,
    positions: Embedding,
    types: Option<Embedding>,
    norm: LayerNorm,
    dropout: Dropout,
    blocks: Vec<Block>,
    /// RoBERTa counts its positions from after this, the token that pads.
    position_base: Option<usize>,
}

impl Encoder {
    /// With weights of zero, and with its settings for a head to read.
    fn new(json: &Json, rng: &Generator) -> Checked<(Self, Config)> {
        let (family, class) = Family::of(json)?;
        let json = &family.with_defaults(json);
        let (config, device) = (family.config(json)?, rng.device());
        let (Size(width), Size(vocabulary)) = (config.hidden_size, config.vocab_size);
        let (Size(positions), dropout) =
            (config.max_position_embeddings, config.hidden_dropout_prob.0);
        let padding = blank::padding_row(json, vocabulary)?;
        let position_base = match padding {
            _ if family != Family::Roberta => None,
            Some(padding) if padding + 1 < positions => Some(padding),
            _ => return Err(config::unsupported(json, "pad_token_id")),
        };
        let is_distilled = family == Family::DistilBert;
        let block = BlockConfig {
            width,
            heads: config.num_attention_heads.0,
            hidden: config.intermediate_size.0,
            has_input_bias: true,
            nonlinearity: config.hidden_act,
            eps: config.layer_norm_eps.0,
            dropout: [
                config.attention_probs_dropout_prob.0,
                if is_distilled { 0.0 } else { dropout },
                dropout,
            ],
        };
        let encoder = Self {
            family,
            class,
            words: blank::embedding([vocabulary, width], padding, device),
            positions: blank::embedding([positions, width], position_base, device),
            types: (!is_distilled)
                .then(|| blank::embedding([config.type_vocab_size.0, width], None, device)),
            norm: LayerNorm::new(width, device).eps(block.eps),
            dropout: Dropout::new(dropout, rng),
            blocks: Block::stack(config.num_hidden_layers.0, family.blocks().1, &block, rng)?,
            position_base,
        };
        Ok((encoder, config))
    }

    /// To `[batch, positions, width]`. `model` names the caller's type.
    #[track_caller]
    fn forward(&self, model: &str, batch: &TokenBatch, is_checkpointed: bool) -> Tensor {
        let ([_, len], tokens) = (batch.checked_shape(model), &batch.input_ids);
        let context = self.context();
        check_shape!(
            len > 0 && (len <= context || batch.position_ids.is_some()),
            "{model}: {len} positions are not from 1 to this model's context of {context}"
        );
        let positions = match (&batch.position_ids, self.position_base) {
            (Some(given), _) => self.positions.forward(given),
            (None, Some(base)) => {
                let is_word = tokens.to_dtype(DType::I64).ne(base);
                self.positions.forward(&(is_word.where_(is_word.cumsum(1), 0) + base))
            }
            (None, None) => self.positions.weight.value().narrow(0, 0, len),
        };
        let mut x = self.words.forward(tokens);
        match (&self.types, &batch.token_type_ids) {
            (Some(types), Some(given)) => x += types.forward(given),
            (Some(types), None) => x += types.weight.value().select(0, 0),
            (None, _) => {}
        }
        x = self.dropout.forward(&self.norm.forward(&(x + positions)));
        let options = batch.attention_options();
        for block in &self.blocks {
            x = checkpoint_if(is_checkpointed, || block.forward(&x, &options));
        }
        expose(self, "output", x)
    }

    /// The name for a file's tensor in a model that has the body at `path`, and these other `modules`. The heads
    /// of other tasks have none.
    fn own_name(&self, name: &str, path: &str, modules: &[impl AsRef<str>]) -> Option<String> {
        let name = name
            .replace("LayerNorm.gamma", "LayerNorm.weight")
            .replace("LayerNorm.beta", "LayerNorm.bias");
        let inner = name.strip_prefix(&format!("{}.", self.family.name())).unwrap_or(&name);
        if is_within(inner, &["embeddings.position_ids", "embeddings.token_type_ids"]) {
            return None;
        } else if is_within(inner, &["embeddings", "encoder", "transformer"]) {
            return Some(dotted(path, inner));
        }
        let name = if is_within(inner, &[POOLER]) { dotted(path, inner) } else { name };
        is_within(&name, modules).then_some(name)
    }

    fn context(&self) -> usize {
        self.positions.weight.shape()[0] - self.position_base.map_or(0, |base| base + 1)
    }

    fn zero_padding(&self) {
        self.words.zero_padding();
        self.positions.zero_padding();
    }
}

impl Module for Encoder {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("embeddings.word_embeddings", &self.words);
        visitor.field("embeddings.position_embeddings", &self.positions);
        visitor.field("embeddings.token_type_embeddings", &self.types);
        visitor.field("embeddings.LayerNorm", &self.norm);
        visitor.field("embeddings.dropout", &self.dropout);
        visitor.field(self.family.blocks().0, &self.blocks);
    }
}
