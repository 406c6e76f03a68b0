//! Llama, with the names and layouts of `transformers`.

use std::f64::consts::TAU;

use serde_json::json;

use super::config::{Checked, Config, MAX_SIZE, Nonlinearity};
use super::past::Past;
use super::zeros;
use crate::module::expose;
use crate::nn::{Dropout, Embedding, Linear, RmsNorm, Rope, join_heads, split_heads};
use crate::{Generator, Module, Tensor};

const MAX_HEAD_SIZE: usize = 4096;

#[derive(Clone, Debug, Module)]
pub(super) struct Llama {
    pub embed_tokens: Embedding,
    layers: Vec<Block>,
    norm: RmsNorm,
    rotary_emb: Rope,
    pub context: usize,
}

#[derive(Clone, Debug, Module)]
struct Block {
    self_attn: Attention,
    mlp: Mlp,
    input_layernorm: RmsNorm,
    post_attention_layernorm: RmsNorm,
}

#[derive(Clone, Debug, Module)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    dropout: Dropout,
    heads: usize,
    key_heads: usize,
}

#[derive(Clone, Debug, Module)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
    #[module(skip)]
    nonlinearity: Nonlinearity,
}

impl Llama {
    /// From tokens `[batch, positions]` to `[batch, positions, width]`.
    #[track_caller]
    pub fn forward(&self, tokens: &Tensor, past: &mut Past) -> Tensor {
        let mut x = self.embed_tokens.forward(tokens);
        for (layer, block) in self.layers.iter().enumerate() {
            x = block.forward(&x, &self.rotary_emb, layer, past);
        }
        self.norm.forward(&x)
    }

    /// With weights of zero.
    pub fn new(config: Config, rng: &Generator) -> Checked<Self> {
        let (width, hidden) =
            (config.size("hidden_size", 4096)?, config.size("intermediate_size", 11008)?);
        let heads = config.size("num_attention_heads", 32)?;
        let key_heads = config.size("num_key_value_heads", heads)?;
        let head_size = config.size("head_dim", width / heads)?;
        if !heads.is_multiple_of(key_heads) {
            return Err(format!(
                "num_key_value_heads of {key_heads} does not divide {heads} heads"
            ));
        }
        if head_size % 2 == 1 || !(2..=MAX_HEAD_SIZE.min(MAX_SIZE / heads)).contains(&head_size) {
            return Err(format!("head_dim is {head_size}, which is odd, zero or too large"));
        }
        let eps = config.number("rms_norm_eps", 1e-6)?;
        let (attention_bias, mlp_bias) =
            (config.flag("attention_bias", false)?, config.flag("mlp_bias", false)?);

        let device = rng.device();
        let norm = || RmsNorm::new(width, device).eps(eps);
        let linear = |inputs, outputs, has_bias: bool| {
            let bias = has_bias.then(|| zeros([outputs], device));
            Linear::from_parts(zeros([outputs, inputs], device), bias)
        };
        let block = |_| {
            let self_attn = Attention {
                q_proj: linear(width, heads * head_size, attention_bias),
                k_proj: linear(width, key_heads * head_size, attention_bias),
                v_proj: linear(width, key_heads * head_size, attention_bias),
                o_proj: linear(heads * head_size, width, attention_bias),
                dropout: Dropout::new(config.rate("attention_dropout", 0.0)?, rng),
                heads,
                key_heads,
            };
            let mlp = Mlp {
                gate_proj: linear(width, hidden, mlp_bias),
                up_proj: linear(width, hidden, mlp_bias),
                down_proj: linear(hidden, width, mlp_bias),
                nonlinearity: config.nonlinearity("hidden_act", "silu")?,
            };
            Ok(Block { self_attn, mlp, input_layernorm: norm(), post_attention_layernorm: norm() })
        };
        let vocabulary = config.size("vocab_size", 32000)?;
        let mut embed_tokens = Embedding::from_weight(zeros([vocabulary, width], device));
        if let Some(padding) = config.get("pad_token_id") {
            // PyTorch counts a negative one from the end.
            let index = padding.as_i64().map(|id| if id < 0 { id + vocabulary as i64 } else { id });
            let index = index.and_then(|id| usize::try_from(id).ok()).filter(|&id| id < vocabulary);
            embed_tokens =
                embed_tokens.padding_idx(index.ok_or_else(|| config.unsupported("pad_token_id"))?);
        }
        let context = config.size("max_position_embeddings", 2048)?;
        Ok(Self {
            embed_tokens,
            layers: (0..config.layers("num_hidden_layers", 32)?)
                .map(block)
                .collect::<Checked<_>>()?,
            norm: norm(),
            rotary_emb: rope(config, head_size, context)?,
            context,
        })
    }
}

impl Block {
    #[track_caller]
    fn forward(&self, x: &Tensor, rope: &Rope, layer: usize, past: &mut Past) -> Tensor {
        let Self { self_attn: attn, mlp, .. } = self;
        let normed = self.input_layernorm.forward(x);
        let q = rope.forward(&split_heads(&attn.q_proj.forward(&normed), attn.heads), past.len);
        let k = rope.forward(&split_heads(&attn.k_proj.forward(&normed), attn.key_heads), past.len);
        let (k, v) =
            past.with(layer, k, split_heads(&attn.v_proj.forward(&normed), attn.key_heads));
        let mixed =
            q.scaled_dot_product_attention(&k, &v, &attn.dropout.of_weights(past.causal(), x));
        let x = x + attn.o_proj.forward(&join_heads(&mixed));

        let normed = self.post_attention_layernorm.forward(&x);
        let gate = (mlp.nonlinearity)(&mlp.gate_proj.forward(&normed));
        expose(self, "output", x + mlp.down_proj.forward(&(gate * mlp.up_proj.forward(&normed))))
    }
}

/// From `rope_theta` and `rope_scaling`, or from the `rope_parameters` of transformers 5.
fn rope(config: Config, head_size: usize, context: usize) -> Checked<Rope> {
    let is_older = config.get("rope_scaling").is_some_and(|scaling| *scaling != json!({}));
    let (name, nothing) =
        (if is_older { "rope_scaling" } else { "rope_parameters" }, Default::default());
    let section = config.section(name)?.unwrap_or(Config(&nothing));
    config.expect("rope_interleaved", json!(false))?;
    [config, section].iter().try_for_each(|each| each.expect("partial_rotary_factor", json!(1)))?;
    let required = |setting: &str| match section.number(setting, 0.0)? {
        0.0 => Err(format!("{name} needs a positive {setting}")),
        number => Ok(number),
    };
    let base = section.number("rope_theta", config.number("rope_theta", 10_000.0)?)?;
    let mut frequencies = Rope::frequencies(head_size, base);
    let kind = section.either("rope_type", "type");
    match section.text(kind, "default")? {
        "default" => {}
        "linear" => {
            let factor = required("factor")?;
            frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
        }
        // Slow pairs are slowed further, fast ones are kept, and those between are blended.
        "llama3" => {
            let (factor, low, high) =
                (required("factor")?, required("low_freq_factor")?, required("high_freq_factor")?);
            const ORIGINAL: &str = "original_max_position_embeddings";
            let original = config.size(ORIGINAL, section.size(ORIGINAL, context)?)? as f64;
            for frequency in &mut frequencies {
                let kept = ((*frequency * original / TAU - low) / (high - low)).clamp(0.0, 1.0);
                *frequency *= kept + (1.0 - kept) / factor;
            }
        }
        _ => return Err(format!("in {name}, {}", section.unsupported(kind))),
    }
    match frequencies.iter().all(|&frequency| (frequency as f32).is_finite()) {
        true => Ok(Rope::from_frequencies(&frequencies)),
        false => Err(format!("rope_theta and {name} give frequencies that are not finite")),
    }
}
