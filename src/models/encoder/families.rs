//! How BERT's relatives differ from it, and their settings.

use serde::Deserialize;
use serde_json::json;

use crate::Tensor;
use crate::models::block::Layout;
use crate::models::config::{self, Checked, Json, Layers, Nonlinearity, Number, Rate, Size};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Bert,
    Roberta,
    DistilBert,
}

const BERT: Layout = Layout {
    inputs: &["attention.self.query", "attention.self.key", "attention.self.value"],
    output: "attention.output.dense",
    mlp: ["intermediate.dense", "output.dense"],
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    is_norm_first: false,
};
const DISTILBERT: Layout = Layout {
    inputs: &["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    output: "attention.out_lin",
    mlp: ["ffn.lin1", "ffn.lin2"],
    norms: ["sa_layer_norm", "output_layer_norm"],
    is_norm_first: false,
};

impl Family {
    /// With the start of its classes' names in `transformers`.
    pub fn of(json: &Json) -> Checked<(Self, &'static str)> {
        Ok(match &*config::model_type(json)? {
            "bert" => (Self::Bert, "Bert"),
            "roberta" => (Self::Roberta, "Roberta"),
            "xlm-roberta" => (Self::Roberta, "XLMRoberta"),
            "distilbert" => (Self::DistilBert, "DistilBert"),
            _ => {
                return Err(config::unsupported_model_type(
                    json,
                    "bert, roberta, xlm-roberta and distilbert",
                ));
            }
        })
    }

    /// The body's name beside a head.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bert => "bert",
            Self::Roberta => "roberta",
            Self::DistilBert => "distilbert",
        }
    }

    /// The path of the blocks, and their layout.
    pub fn blocks(self) -> (&'static str, &'static Layout) {
        match self {
            Self::Bert | Self::Roberta => ("encoder.layer", &BERT),
            Self::DistilBert => ("transformer.layer", &DISTILBERT),
        }
    }

    /// `json`, with the defaults that are not BERT's, and those that a null turns off.
    pub fn with_defaults(self, json: &Json) -> Json {
        let defaults = match self {
            Self::Roberta => json!({"vocab_size": 50265, "pad_token_id": 1}),
            Self::Bert | Self::DistilBert => json!({"pad_token_id": 0}),
        };
        config::with_defaults(json, defaults)
    }

    pub fn config(self, json: &Json) -> Checked<Config> {
        config::expect(json, "is_decoder", json!(false))?;
        config::expect(json, "is_causal", json!(false))?;
        config::expect(json, "position_embedding_type", json!("absolute"))?;
        if self != Self::DistilBert {
            return config::parse(json, &[]);
        }
        let aliases = [
            ("hidden_size", "dim"),
            ("num_attention_heads", "n_heads"),
            ("num_hidden_layers", "n_layers"),
        ];
        let own: DistilConfig = config::parse(json, &aliases)?;
        let bert = Config::default();
        Ok(Config {
            vocab_size: own.vocab_size.unwrap_or(bert.vocab_size),
            hidden_size: own.hidden_size.unwrap_or(bert.hidden_size),
            num_hidden_layers: own.num_hidden_layers.unwrap_or(Layers(6)),
            num_attention_heads: own.num_attention_heads.unwrap_or(bert.num_attention_heads),
            intermediate_size: own.hidden_dim.unwrap_or(bert.intermediate_size),
            hidden_act: own.activation.unwrap_or(bert.hidden_act),
            hidden_dropout_prob: own.dropout.unwrap_or(bert.hidden_dropout_prob),
            attention_probs_dropout_prob: own
                .attention_dropout
                .unwrap_or(bert.attention_probs_dropout_prob),
            max_position_embeddings: own
                .max_position_embeddings
                .unwrap_or(bert.max_position_embeddings),
            classifier_dropout: own.seq_classif_dropout.or(Some(Rate(0.2))),
            ..bert
        })
    }
}

/// With BERT's names and defaults.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub vocab_size: Size,
    pub hidden_size: Size,
    pub num_hidden_layers: Layers,
    pub num_attention_heads: Size,
    pub intermediate_size: Size,
    pub hidden_act: Nonlinearity,
    pub hidden_dropout_prob: Rate,
    pub attention_probs_dropout_prob: Rate,
    pub classifier_dropout: Option<Rate>,
    pub max_position_embeddings: Size,
    pub type_vocab_size: Size,
    pub layer_norm_eps: Number,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: Size(30522),
            hidden_size: Size(768),
            num_hidden_layers: Layers(12),
            num_attention_heads: Size(12),
            intermediate_size: Size(3072),
            hidden_act: Nonlinearity(Tensor::gelu),
            hidden_dropout_prob: Rate(0.1),
            attention_probs_dropout_prob: Rate(0.1),
            classifier_dropout: None,
            max_position_embeddings: Size(512),
            type_vocab_size: Size(2),
            layer_norm_eps: Number(1e-12),
        }
    }
}

#[derive(Deserialize)]
struct DistilConfig {
    vocab_size: Option<Size>,
    #[serde(alias = "dim")]
    hidden_size: Option<Size>,
    #[serde(alias = "n_layers")]
    num_hidden_layers: Option<Layers>,
    #[serde(alias = "n_heads")]
    num_attention_heads: Option<Size>,
    hidden_dim: Option<Size>,
    activation: Option<Nonlinearity>,
    dropout: Option<Rate>,
    attention_dropout: Option<Rate>,
    seq_classif_dropout: Option<Rate>,
    max_position_embeddings: Option<Size>,
}
