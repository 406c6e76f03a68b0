//! GPT-2, with the names and layouts of `transformers`.

use serde::Deserialize;

use super::pass::Pass;
use crate::models::blank::zeros;
use crate::models::config::{self, Checked, Flag, Json, Layers, Nonlinearity, Number, Rate, Size};
use crate::module::expose;
use crate::nn::{Dropout, Embedding, LayerNorm, Linear, join_heads, project, split_heads};
use crate::{Generator, Module, Tensor};

/// The names that other families use, which win over GPT-2's own.
const ALIASES: [(&str, &str); 4] = [
    ("hidden_size", "n_embd"),
    ("num_attention_heads", "n_head"),
    ("num_hidden_layers", "n_layer"),
    ("max_position_embeddings", "n_positions"),
];

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    vocab_size: Size,
    #[serde(alias = "n_embd")]
    hidden_size: Size,
    #[serde(alias = "n_head")]
    num_attention_heads: Size,
    #[serde(alias = "n_layer")]
    num_hidden_layers: Layers,
    #[serde(alias = "n_positions")]
    max_position_embeddings: Size,
    n_inner: Option<Size>,
    activation_function: Nonlinearity,
    layer_norm_epsilon: Number,
    scale_attn_weights: Flag,
    scale_attn_by_inverse_layer_idx: Flag,
    attn_pdrop: Rate,
    embd_pdrop: Rate,
    resid_pdrop: Rate,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: Size(50257),
            hidden_size: Size(768),
            num_attention_heads: Size(12),
            num_hidden_layers: Layers(12),
            max_position_embeddings: Size(1024),
            n_inner: None,
            activation_function: Nonlinearity(Tensor::gelu_tanh),
            layer_norm_epsilon: Number(1e-5),
            scale_attn_weights: Flag(true),
            scale_attn_by_inverse_layer_idx: Flag(false),
            attn_pdrop: Rate(0.1),
            embd_pdrop: Rate(0.1),
            resid_pdrop: Rate(0.1),
        }
    }
}

#[derive(Clone, Debug, Module)]
pub(super) struct Gpt2 {
    pub wte: Embedding,
    pub wpe: Embedding,
    drop: Dropout,
    pub h: Vec<Block>,
    ln_f: LayerNorm,
}

#[derive(Clone, Debug, Module)]
pub(super) struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Mlp,
    resid_dropout: Dropout,
}

#[derive(Clone, Debug, Module)]
struct Attention {
    c_attn: Linear,
    c_proj: Linear,
    attn_dropout: Dropout,
    heads: usize,
    scale: f64,
}

#[derive(Clone, Debug, Module)]
struct Mlp {
    c_fc: Linear,
    c_proj: Linear,
    #[module(skip)]
    nonlinearity: Nonlinearity,
}

impl Gpt2 {
    /// From tokens `[batch, positions]` to `[batch, positions, width]`.
    #[track_caller]
    pub fn forward(&self, tokens: &Tensor, pass: &mut Pass) -> Tensor {
        let (len, context) = (tokens.shape()[1], self.wpe.weight.shape()[0]);
        let longest = pass.len_after(len).unwrap_or(0);
        check_shape!(
            longest <= context,
            "CausalLm: {longest} positions are more than this model's context of {context}"
        );
        let positions = match pass.shared_start() {
            Some(start) => self.wpe.weight.value().narrow(0, start, len),
            None => self.wpe.forward(&pass.positions(tokens)),
        };
        let mut x = self.drop.forward(&(self.wte.forward(tokens) + positions));
        for (layer, block) in self.h.iter().enumerate() {
            x = pass.layer(layer, &x, |pass| block.forward(&x, layer, pass));
        }
        self.ln_f.forward(&x)
    }

    /// With weights of zero.
    pub fn new(json: &Json, rng: &Generator) -> Checked<Self> {
        let config: Config = config::parse(json, &ALIASES)?;
        config::expect_no_windows(json)?;
        let (Size(width), Size(heads)) = (config.hidden_size, config.num_attention_heads);
        let hidden = config.n_inner.map_or(4 * width, |size| size.0);
        if !width.is_multiple_of(heads) {
            return Err(format!("n_embd is {width}, which n_head of {heads} does not divide"));
        }
        let is_scaled = config.scale_attn_weights.0;
        let scale = if is_scaled { ((width / heads) as f64).sqrt().recip() } else { 1.0 };
        let scales_by_layer = config.scale_attn_by_inverse_layer_idx.0;

        let device = rng.device();
        let norm = || LayerNorm::new(width, device).eps(config.layer_norm_epsilon.0);
        let linear = |inputs, outputs| {
            let bias = Some(zeros([outputs], device));
            Linear::from_parts(zeros([inputs, outputs], device), bias).transposed()
        };
        let block = |layer: usize| {
            let attn = Attention {
                c_attn: linear(width, 3 * width),
                c_proj: linear(width, width),
                attn_dropout: Dropout::new(config.attn_pdrop.0, rng),
                heads,
                scale: if scales_by_layer { scale / (layer + 1) as f64 } else { scale },
            };
            let nonlinearity = config.activation_function;
            let mlp =
                Mlp { c_fc: linear(width, hidden), c_proj: linear(hidden, width), nonlinearity };
            let resid_dropout = Dropout::new(config.resid_pdrop.0, rng);
            Block { ln_1: norm(), attn, ln_2: norm(), mlp, resid_dropout }
        };
        Ok(Self {
            wte: Embedding::from_weight(zeros([config.vocab_size.0, width], device)),
            wpe: Embedding::from_weight(zeros([config.max_position_embeddings.0, width], device)),
            drop: Dropout::new(config.embd_pdrop.0, rng),
            h: (0..config.num_hidden_layers.0).map(block).collect(),
            ln_f: norm(),
        })
    }
}

impl Block {
    #[track_caller]
    fn forward(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Tensor {
        let Self { attn, mlp, .. } = self;
        let [joined] = project(x, &self.ln_1, [&attn.c_attn]);
        let parts = joined.chunk(3, -1);
        let heads = [0, 1, 2].map(|part| split_heads(&parts[part], attn.heads));
        let options = attn.attn_dropout.of_weights(pass.options().scale(attn.scale), x);
        let mixed = join_heads(&pass.attend(layer, heads, options));
        let x = x + self.resid_dropout.forward(&attn.c_proj.forward(&mixed));

        let [hidden] = project(&x, &self.ln_2, [&mlp.c_fc]);
        let hidden = (mlp.nonlinearity.0)(&hidden);
        expose(self, "output", x + self.resid_dropout.forward(&mlp.c_proj.forward(&hidden)))
    }
}
