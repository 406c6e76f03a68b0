//! Llama and its relatives, with the names and layouts of `transformers`.

use serde_json::{Value, json};

use super::families::{Config, Family, GemmaConfig};
use super::pass::Pass;
use super::rope;
use crate::models::blank;
use crate::models::config::{self, Checked, Json, MAX_SIZE, Nonlinearity, Size};
use crate::module::expose;
use crate::nn::{Dropout, Embedding, Linear, RmsNorm, Rope, join_heads, project, split_heads};
use crate::{AttentionOptions, Generator, Module, Tensor};

const MAX_HEAD_SIZE: usize = 4096;

#[derive(Clone, Debug, Module)]
pub(super) struct Llama {
    pub embed_tokens: Embedding,
    layers: Vec<Block>,
    norm: RmsNorm,
    rotary_emb: Rope,
    /// For the layers with a window, if they have their own.
    rotary_emb_local: Option<Rope>,
    embedding_scale: Option<f64>,
    pub logit_cap: Option<f64>,
    pub context: usize,
}

#[derive(Clone, Debug, Module)]
struct Block {
    self_attn: Attention,
    mlp: Mlp,
    input_layernorm: RmsNorm,
    /// Before the MLP, unless the two below are there. Then it ends attention's branch.
    post_attention_layernorm: RmsNorm,
    pre_feedforward_layernorm: Option<RmsNorm>,
    post_feedforward_layernorm: Option<RmsNorm>,
}

#[derive(Clone, Debug, Module)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    q_norm: Option<RmsNorm>,
    k_norm: Option<RmsNorm>,
    dropout: Dropout,
    heads: usize,
    key_heads: usize,
    scale: Option<f64>,
    window: Option<usize>,
}

#[derive(Clone, Debug, Module)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
    #[module(skip)]
    nonlinearity: Nonlinearity,
}

/// A rotary embedding, and its cosines and sines at the positions of a pass.
type Rotation<'a> = (&'a Rope, [Tensor; 2]);

impl Llama {
    /// From tokens `[batch, positions]` to `[batch, positions, width]`.
    #[track_caller]
    pub fn forward(&self, tokens: &Tensor, pass: &mut Pass) -> Tensor {
        let mut x = self.embed_tokens.forward(tokens);
        if let Some(scale) = self.embedding_scale {
            // Gemma was trained with this rounded to the weights' dtype.
            x = &x * x.full_like(scale);
        }
        // Along the positions, before the heads.
        let (positions, dtype) = (pass.positions(tokens).unsqueeze(2), x.dtype());
        let global = (&self.rotary_emb, self.rotary_emb.tables(&positions, dtype));
        let local =
            self.rotary_emb_local.as_ref().map(|rope| (rope, rope.tables(&positions, dtype)));
        for (layer, block) in self.layers.iter().enumerate() {
            let rotation = block.self_attn.window.and(local.as_ref()).unwrap_or(&global);
            x = pass.layer(layer, &x, |pass| block.forward(&x, rotation, layer, pass));
        }
        self.norm.forward(&x)
    }

    /// With weights of zero. `json` has the family's defaults.
    pub fn new(family: Family, json: &Json, rng: &Generator) -> Checked<Self> {
        let config: Config = config::parse(json, &[])?;
        let gemma = (family == Family::Gemma3).then(|| gemma_config(json)).transpose()?;
        let (Size(width), Size(hidden)) = (config.hidden_size, config.intermediate_size);
        let (Size(heads), Size(context)) =
            (config.num_attention_heads, config.max_position_embeddings);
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

        let (device, [input_bias, output_bias, mlp_bias]) = (rng.device(), family.biases(&config));
        let norm = |width| {
            let norm = RmsNorm::new(width, device).eps(config.rms_norm_eps.0);
            if gemma.is_some() { norm.zero_centered() } else { norm }
        };
        let head_norm =
            || matches!(family, Family::Qwen3 | Family::Gemma3).then(|| norm(head_size));
        let block = |window| Block {
            self_attn: Attention {
                q_proj: blank::linear(width, heads * head_size, input_bias, device),
                k_proj: blank::linear(width, key_heads * head_size, input_bias, device),
                v_proj: blank::linear(width, key_heads * head_size, input_bias, device),
                o_proj: blank::linear(heads * head_size, width, output_bias, device),
                q_norm: head_norm(),
                k_norm: head_norm(),
                dropout: Dropout::new(config.attention_dropout.0, rng),
                heads,
                key_heads,
                scale: gemma
                    .as_ref()
                    .map(|own| (own.query_pre_attn_scalar.0 as f64).sqrt().recip()),
                window,
            },
            mlp: Mlp {
                gate_proj: blank::linear(width, hidden, mlp_bias, device),
                up_proj: blank::linear(width, hidden, mlp_bias, device),
                down_proj: blank::linear(hidden, width, mlp_bias, device),
                nonlinearity: gemma.as_ref().map_or(config.hidden_act, |own| own.hidden_activation),
            },
            input_layernorm: norm(width),
            post_attention_layernorm: norm(width),
            pre_feedforward_layernorm: gemma.is_some().then(|| norm(width)),
            post_feedforward_layernorm: gemma.is_some().then(|| norm(width)),
        };
        let (rotary_emb, rotary_emb_local) = match gemma {
            Some(_) => rope::by_layer_type(json, head_size, context)
                .map(|[global, local]| (global, Some(local)))?,
            None => (rope::shared(json, head_size, context)?, None),
        };
        let Size(vocabulary) = config.vocab_size;
        Ok(Self {
            embed_tokens: blank::embedding(
                [vocabulary, width],
                blank::padding_row(json, vocabulary)?,
                device,
            ),
            layers: family
                .windows(json, config.num_hidden_layers.0)?
                .into_iter()
                .map(block)
                .collect(),
            norm: norm(width),
            rotary_emb,
            rotary_emb_local,
            embedding_scale: gemma.is_some().then(|| (width as f64).sqrt()),
            logit_cap: gemma.as_ref().and_then(|own| own.final_logit_softcapping).map(|cap| cap.0),
            context,
        })
    }
}

fn gemma_config(json: &Json) -> Checked<GemmaConfig> {
    config::expect(json, "use_bidirectional_attention", json!(false))?;
    // `transformers` reads it, and then leaves it out of Gemma 3's attention.
    config::expect(json, "attn_logit_softcapping", Value::Null)?;
    let config: GemmaConfig = config::parse(json, &[])?;
    match config.final_logit_softcapping {
        Some(cap) if !(1e-3..=1e4).contains(&cap.0) => {
            Err(config::unsupported(json, "final_logit_softcapping"))
        }
        _ => Ok(config),
    }
}

impl Block {
    #[track_caller]
    fn forward(
        &self,
        x: &Tensor,
        (rope, tables): &Rotation,
        layer: usize,
        pass: &mut Pass,
    ) -> Tensor {
        let Self { self_attn: attn, mlp, .. } = self;
        let [q, k, v] =
            project(x, &self.input_layernorm, [&attn.q_proj, &attn.k_proj, &attn.v_proj]);
        let heads = [
            rope.turn_heads(&by_head(&attn.q_norm, q, attn.heads), attn.heads, tables),
            rope.turn_heads(&by_head(&attn.k_norm, k, attn.key_heads), attn.key_heads, tables),
            split_heads(&v, attn.key_heads),
        ];
        let options = attn.scale.into_iter().fold(pass.options(), AttentionOptions::scale);
        let options = attn.window.into_iter().fold(options, AttentionOptions::sliding_window);
        let mixed = pass.attend(layer, heads, attn.dropout.of_weights(options, x));
        let branch = attn.o_proj.forward(&join_heads(&mixed));
        let (x, norm) = match &self.pre_feedforward_layernorm {
            Some(norm) => (x + self.post_attention_layernorm.forward(&branch), norm),
            None => (x + branch, &self.post_attention_layernorm),
        };

        let [gate, up] = project(&x, norm, [&mlp.gate_proj, &mlp.up_proj]);
        let branch = mlp.down_proj.forward(&((mlp.nonlinearity.0)(&gate) * up));
        let branch = self
            .post_feedforward_layernorm
            .iter()
            .fold(branch, |branch, norm| norm.forward(&branch));
        expose(self, "output", x + branch)
    }
}

/// Any `norm` of each head of `[batch, positions, heads · size]`.
fn by_head(norm: &Option<RmsNorm>, x: Tensor, heads: usize) -> Tensor {
    let Some(norm) = norm else { return x };
    let split = x.with_shape(&[x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads]);
    norm.forward(&split).with_shape(x.shape())
}
