//! Llama, with the names and layouts of `transformers`.

use std::f64::consts::TAU;

use serde::Deserialize;
use serde_json::{Value, json};

use super::config::{
    self, Checked, Flag, Json, Layers, MAX_SIZE, Nonlinearity, Number, Rate, Section, Size, Text,
    parse_one,
};
use super::past::Past;
use super::zeros;
use crate::module::expose;
use crate::nn::{Dropout, Embedding, Linear, RmsNorm, Rope, join_heads, project, split_heads};
use crate::{AttentionOptions, Generator, Module, Tensor};

const MAX_HEAD_SIZE: usize = 4096;

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Layers,
    num_attention_heads: Size,
    num_key_value_heads: Option<Size>,
    head_dim: Option<Size>,
    max_position_embeddings: Size,
    hidden_act: Nonlinearity,
    rms_norm_eps: Number,
    attention_bias: Flag,
    mlp_bias: Flag,
    attention_dropout: Rate,
    rope_theta: Number,
    pad_token_id: Option<Value>,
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
            hidden_act: Nonlinearity(Tensor::silu),
            rms_norm_eps: Number(1e-6),
            attention_bias: Flag(false),
            mlp_bias: Flag(false),
            attention_dropout: Rate(0.0),
            rope_theta: Number(10_000.0),
            pad_token_id: None,
        }
    }
}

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
        // Along the positions, before the heads.
        let tables = self.rotary_emb.tables(&past.positions(tokens).unsqueeze(2), x.dtype());
        for (layer, block) in self.layers.iter().enumerate() {
            past.before_layer(layer, &x);
            x = block.forward(&x, (&self.rotary_emb, &tables), layer, past);
        }
        self.norm.forward(&x)
    }

    /// With weights of zero.
    pub fn new(json: &Json, rng: &Generator) -> Checked<Self> {
        let config: Config = config::parse(json, &[])?;
        let (Size(width), Size(hidden)) = (config.hidden_size, config.intermediate_size);
        let Size(heads) = config.num_attention_heads;
        let key_heads = config.num_key_value_heads.map_or(heads, |size| size.0);
        let head_size = config.head_dim.map_or(width / heads, |size| size.0);
        if !heads.is_multiple_of(key_heads) {
            return Err(format!(
                "num_key_value_heads of {key_heads} does not divide {heads} heads"
            ));
        }
        if head_size % 2 == 1 || !(2..=MAX_HEAD_SIZE.min(MAX_SIZE / heads)).contains(&head_size) {
            return Err(format!("head_dim is {head_size}, which is odd, zero or too large"));
        }
        let (Flag(attention_bias), Flag(mlp_bias)) = (config.attention_bias, config.mlp_bias);

        let device = rng.device();
        let norm = || RmsNorm::new(width, device).eps(config.rms_norm_eps.0);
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
                dropout: Dropout::new(config.attention_dropout.0, rng),
                heads,
                key_heads,
            };
            let mlp = Mlp {
                gate_proj: linear(width, hidden, mlp_bias),
                up_proj: linear(width, hidden, mlp_bias),
                down_proj: linear(hidden, width, mlp_bias),
                nonlinearity: config.hidden_act,
            };
            Block { self_attn, mlp, input_layernorm: norm(), post_attention_layernorm: norm() }
        };
        let Size(vocabulary) = config.vocab_size;
        let mut embed_tokens = Embedding::from_weight(zeros([vocabulary, width], device));
        if let Some(padding) = config.pad_token_id {
            // PyTorch counts a negative one from the end.
            let index = padding.as_i64().map(|id| if id < 0 { id + vocabulary as i64 } else { id });
            let index = index.and_then(|id| usize::try_from(id).ok()).filter(|&id| id < vocabulary);
            let index = index.ok_or_else(|| config::unsupported(json, "pad_token_id"))?;
            embed_tokens = embed_tokens.padding_idx(index);
        }
        let Size(context) = config.max_position_embeddings;
        Ok(Self {
            embed_tokens,
            layers: (0..config.num_hidden_layers.0).map(block).collect(),
            norm: norm(),
            rotary_emb: rope(json, config.rope_theta, head_size, context)?,
            context,
        })
    }
}

impl Block {
    #[track_caller]
    fn forward(
        &self,
        x: &Tensor,
        (rope, tables): (&Rope, &[Tensor; 2]),
        layer: usize,
        past: &mut Past,
    ) -> Tensor {
        let Self { self_attn: attn, mlp, .. } = self;
        let [q, k, v] =
            project(x, &self.input_layernorm, [&attn.q_proj, &attn.k_proj, &attn.v_proj]);
        let heads = [
            rope.turn_heads(&q, attn.heads, tables),
            rope.turn_heads(&k, attn.key_heads, tables),
            split_heads(&v, attn.key_heads),
        ];
        let mixed = past.attend(layer, heads, attn.dropout.of_weights(AttentionOptions::new(), x));
        let x = x + attn.o_proj.forward(&join_heads(&mixed));

        let [gate, up] =
            project(&x, &self.post_attention_layernorm, [&mlp.gate_proj, &mlp.up_proj]);
        expose(self, "output", x + mlp.down_proj.forward(&((mlp.nonlinearity.0)(&gate) * up)))
    }
}

/// From `rope_theta` and `rope_scaling`, or from the `rope_parameters` of transformers 5.
fn rope(json: &Json, base: Number, head_size: usize, context: usize) -> Checked<Rope> {
    let is_older = config::get(json, "rope_scaling").is_some_and(|scaling| *scaling != json!({}));
    let name = if is_older { "rope_scaling" } else { "rope_parameters" };
    let Section(section) = &parse_one(json, name)?.unwrap_or_default();
    config::expect(json, "rope_interleaved", json!(false))?;
    for each in [json, section] {
        config::expect(each, "partial_rotary_factor", json!(1))?;
    }
    let required = |setting: &str| match parse_one(section, setting)?.unwrap_or_default() {
        Number(0.0) => Err(format!("{name} needs a positive {setting}")),
        Number(number) => Ok(number),
    };
    let Number(base) = parse_one(section, "rope_theta")?.unwrap_or(base);
    let mut frequencies = Rope::frequencies(head_size, base);
    let kind = if config::get(section, "rope_type").is_some() { "rope_type" } else { "type" };
    match &*parse_one(section, kind)?.unwrap_or(Text("default".into())).0 {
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
            let original = parse_one(json, ORIGINAL)?.or(parse_one(section, ORIGINAL)?);
            let original = original.map_or(context, |Size(size)| size) as f64;
            for frequency in &mut frequencies {
                let kept = ((*frequency * original / TAU - low) / (high - low)).clamp(0.0, 1.0);
                *frequency *= kept + (1.0 - kept) / factor;
            }
        }
        _ => return Err(format!("in {name}, {}", config::unsupported(section, kind))),
    }
    match frequencies.iter().all(|&frequency| (frequency as f32).is_finite()) {
        true => Ok(Rope::from_frequencies(&frequencies)),
        false => Err(format!("rope_theta and {name} give frequencies that are not finite")),
    }
}
