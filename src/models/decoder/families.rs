//! How Llama's relatives differ from it, and the settings that they share.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::models::config::{
    self, Checked, Count, Flag, Json, Layers, Nonlinearity, Number, Rate, Section, Size, parse_one,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma3,
}

/// With Llama's defaults.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub vocab_size: Size,
    pub hidden_size: Size,
    pub intermediate_size: Size,
    pub num_hidden_layers: Layers,
    pub num_attention_heads: Size,
    pub num_key_value_heads: Option<Size>,
    pub head_dim: Option<Size>,
    pub max_position_embeddings: Size,
    pub hidden_act: Nonlinearity,
    pub rms_norm_eps: Number,
    pub attention_bias: Flag,
    pub mlp_bias: Flag,
    pub attention_dropout: Rate,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: Size(32000),
            hidden_size: Size(4096),
            intermediate_size: Size(11008),
            num_hidden_layers: Layers(32),
            num_attention_heads: Size(32),
            num_key_value_heads: None,
            head_dim: None,
            max_position_embeddings: Size(2048),
            hidden_act: Nonlinearity(crate::Tensor::silu),
            rms_norm_eps: Number(1e-6),
            attention_bias: Flag(false),
            mlp_bias: Flag(false),
            attention_dropout: Rate(0.0),
        }
    }
}

/// What only Gemma has.
#[derive(Deserialize)]
pub(super) struct GemmaConfig {
    pub hidden_activation: Nonlinearity,
    pub query_pre_attn_scalar: Size,
    pub final_logit_softcapping: Option<Number>,
}

impl Family {
    pub fn of(model_type: &str) -> Option<Self> {
        Some(match model_type {
            "llama" => Self::Llama,
            "mistral" => Self::Mistral,
            "qwen2" => Self::Qwen2,
            "qwen3" => Self::Qwen3,
            "gemma3_text" => Self::Gemma3,
            _ => return None,
        })
    }

    /// The defaults of `transformers`, where they are not Llama's.
    pub fn defaults(self) -> Value {
        match self {
            Self::Llama => json!({}),
            Self::Mistral => json!({
                "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
                "sliding_window": 4096,
            }),
            Self::Qwen2 | Self::Qwen3 => json!({
                "vocab_size": 151_936, "intermediate_size": 22016, "num_key_value_heads": 32,
                "max_position_embeddings": 32768, "head_dim": (self == Self::Qwen3).then_some(128),
                "sliding_window": 4096, "max_window_layers": 28,
            }),
            Self::Gemma3 => json!({
                "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                "max_position_embeddings": 131_072, "hidden_activation": "gelu_pytorch_tanh",
                "query_pre_attn_scalar": 256, "sliding_window": 4096, "pad_token_id": 0,
                "tie_word_embeddings": true,
            }),
        }
    }

    /// Whether there are biases on the queries, keys and values; on attention's output; and in the MLP.
    pub fn biases(self, config: &Config) -> [bool; 3] {
        let (Flag(attention), Flag(mlp)) = (&config.attention_bias, &config.mlp_bias);
        match self {
            Self::Llama => [*attention, *attention, *mlp],
            Self::Mistral => [false; 3],
            Self::Qwen2 => [true, false, false],
            Self::Qwen3 | Self::Gemma3 => [*attention, *attention, false],
        }
    }

    /// The sliding window of each layer.
    pub fn windows(self, json: &Json, layers: usize) -> Checked<Vec<Option<usize>>> {
        let mut window = parse_one(json, "sliding_window")?.map(|Size(size)| size);
        let slides_by_default: Box<dyn Fn(usize) -> bool> = match self {
            Self::Llama => return config::expect_no_windows(json).map(|()| vec![None; layers]),
            Self::Mistral => Box::new(move |_| window.is_some()),
            Self::Qwen2 | Self::Qwen3 => {
                let Flag(is_used) = parse_one(json, "use_sliding_window")?.unwrap_or_default();
                let Count(first) = parse_one(json, "max_window_layers")?.unwrap_or_default();
                window = window.filter(|_| is_used);
                Box::new(move |layer| window.is_some() && layer >= first)
            }
            Self::Gemma3 => {
                let Size(period) = parse_one(json, "sliding_window_pattern")?.unwrap_or(Size(6));
                Box::new(move |layer| !(layer + 1).is_multiple_of(period))
            }
        };
        let types = config::get(json, "layer_types");
        let window_of = |layer: usize| {
            let slides = match types.map(|types| types[layer].as_str()) {
                None => slides_by_default(layer),
                Some(Some("full_attention")) => false,
                Some(Some("sliding_attention")) => true,
                Some(_) => return Err(config::unsupported(json, "layer_types")),
            };
            match window {
                None if slides => {
                    Err("layer_types has sliding_attention, but no sliding_window is in use".into())
                }
                _ => Ok(window.filter(|_| slides)),
            }
        };
        (0..layers).map(window_of).collect()
    }
}

/// The config of the text model inside a Gemma 3 that also sees images.
pub(super) fn gemma3_text(json: &Json) -> Checked<Json> {
    config::expect_a_plain_model(json)?;
    let Section(mut text) = parse_one(json, "text_config")?.unwrap_or_default();
    // `transformers` reads it, and applies it only to the model of text alone.
    config::expect(&text, "final_logit_softcapping", Value::Null)?;
    for name in ["bos_token_id", "eos_token_id", "tie_word_embeddings"] {
        text.extend(config::get(json, name).map(|value| (name.into(), value.clone())));
    }
    text.insert("model_type".into(), "gemma3_text".into());
    Ok(text)
}

/// From either of the two names that a part of that text model may have.
pub(super) fn name_alone(name: &str) -> String {
    name.replacen("language_model.", "", 1)
}

/// Its name among the modules of `transformers`.
pub(super) fn name_beside_images(name: &str) -> String {
    name.strip_prefix("model.").map_or(name.into(), |rest| format!("model.language_model.{rest}"))
}
