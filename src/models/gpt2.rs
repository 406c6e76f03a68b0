//! GPT-2, with the names and layouts of `transformers`.

use super::config::{Checked, Config, Nonlinearity};
use super::past::Past;
use super::zeros;
use crate::module::expose;
use crate::nn::{Dropout, Embedding, LayerNorm, Linear, join_heads, split_heads};
use crate::{Generator, Module, Tensor};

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
    pub fn forward(&self, tokens: &Tensor, past: &mut Past) -> Tensor {
        let (len, context) = (tokens.shape()[1], self.wpe.weight.shape()[0]);
        check_shape!(
            past.len + len <= context,
            "CausalLm: {} positions are more than this model's context of {context}",
            past.len + len
        );
        let positions = self.wpe.weight.value().narrow(0, past.len, len);
        let mut x = self.drop.forward(&(self.wte.forward(tokens) + positions));
        for (layer, block) in self.h.iter().enumerate() {
            x = block.forward(&x, layer, past);
        }
        self.ln_f.forward(&x)
    }

    /// With weights of zero.
    pub fn new(config: Config, rng: &Generator) -> Checked<Self> {
        let width = config.size(config.either("hidden_size", "n_embd"), 768)?;
        let heads = config.size(config.either("num_attention_heads", "n_head"), 12)?;
        let layers = config.layers(config.either("num_hidden_layers", "n_layer"), 12)?;
        let context = config.size(config.either("max_position_embeddings", "n_positions"), 1024)?;
        let hidden = config.size("n_inner", 4 * width)?;
        if !width.is_multiple_of(heads) {
            return Err(format!("n_embd is {width}, which n_head of {heads} does not divide"));
        }
        let eps = config.number("layer_norm_epsilon", 1e-5)?;
        let is_scaled = config.flag("scale_attn_weights", true)?;
        let scale = if is_scaled { ((width / heads) as f64).sqrt().recip() } else { 1.0 };
        let scales_by_layer = config.flag("scale_attn_by_inverse_layer_idx", false)?;

        let device = rng.device();
        let dropout = |name| config.rate(name, 0.1).map(|p| Dropout::new(p, rng));
        let norm = || LayerNorm::new(width, device).eps(eps);
        let linear = |inputs, outputs| {
            let bias = Some(zeros([outputs], device));
            Linear::from_parts(zeros([inputs, outputs], device), bias).transposed()
        };
        let block = |layer: usize| {
            let attn = Attention {
                c_attn: linear(width, 3 * width),
                c_proj: linear(width, width),
                attn_dropout: dropout("attn_pdrop")?,
                heads,
                scale: if scales_by_layer { scale / (layer + 1) as f64 } else { scale },
            };
            let nonlinearity = config.nonlinearity("activation_function", "gelu_new")?;
            let mlp =
                Mlp { c_fc: linear(width, hidden), c_proj: linear(hidden, width), nonlinearity };
            Ok(Block {
                ln_1: norm(),
                attn,
                ln_2: norm(),
                mlp,
                resid_dropout: dropout("resid_pdrop")?,
            })
        };
        Ok(Self {
            wte: Embedding::from_weight(zeros([config.size("vocab_size", 50257)?, width], device)),
            wpe: Embedding::from_weight(zeros([context, width], device)),
            drop: dropout("embd_pdrop")?,
            h: (0..layers).map(block).collect::<Checked<_>>()?,
            ln_f: norm(),
        })
    }
}

impl Block {
    #[track_caller]
    fn forward(&self, x: &Tensor, layer: usize, past: &mut Past) -> Tensor {
        let Self { attn, mlp, .. } = self;
        let joined = attn.c_attn.forward(&self.ln_1.forward(x)).chunk(3, -1);
        let [q, k, v] = [0, 1, 2].map(|part| split_heads(&joined[part], attn.heads));
        let options = attn.attn_dropout.of_weights(past.causal().scale(attn.scale), x);
        let (k, v) = past.with(layer, k, v);
        let mixed = join_heads(&q.scaled_dot_product_attention(&k, &v, &options));
        let x = x + self.resid_dropout.forward(&attn.c_proj.forward(&mixed));

        let hidden = (mlp.nonlinearity)(&mlp.c_fc.forward(&self.ln_2.forward(&x)));
        expose(self, "output", x + self.resid_dropout.forward(&mlp.c_proj.forward(&hidden)))
    }
}
