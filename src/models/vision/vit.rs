//! The vision transformer, with the names of `transformers` or of timm.

use serde::Deserialize;
use serde_json::json;

use crate::models::blank::zeros;
use crate::models::block::{Block, BlockConfig, Layout};
use crate::models::config::{
    self, Checked, Flag, Json, Layers, Nonlinearity, Number, Pair, Rate, Size,
};
use crate::models::pretrained::checkpoint_if;
use crate::module::expose;
use crate::nn::{Dropout, LayerNorm};
use crate::{AttentionOptions, Generator, Module, Param, Tensor, Visitor};

#[derive(Debug)]
pub(super) struct Paths {
    class_token: &'static str,
    positions: &'static str,
    projection: &'static str,
    blocks: &'static str,
    block: Layout,
    norm: &'static str,
}

pub(super) const TRANSFORMERS: Paths = Paths {
    class_token: "embeddings.cls_token",
    positions: "embeddings.position_embeddings",
    projection: "embeddings.patch_embeddings.projection",
    blocks: "encoder.layer",
    block: Layout {
        inputs: &[
            "attention.attention.query",
            "attention.attention.key",
            "attention.attention.value",
        ],
        output: "attention.output.dense",
        mlp: ["intermediate.dense", "output.dense"],
        norms: ["layernorm_before", "layernorm_after"],
        is_norm_first: true,
    },
    norm: "layernorm",
};
pub(super) const TIMM: Paths = Paths {
    class_token: "cls_token",
    positions: "pos_embed",
    projection: "patch_embed.proj",
    blocks: "blocks",
    block: Layout {
        inputs: &["attn.qkv"],
        output: "attn.proj",
        mlp: ["mlp.fc1", "mlp.fc2"],
        norms: ["norm1", "norm2"],
        is_norm_first: true,
    },
    norm: "norm",
};

/// The modules of transformers 5 beside the files' names, which it still writes. PEFT's files have the former.
const RENAMED: [(&str, &str); 7] = [
    ("vit.layers.", "vit.encoder.layer."),
    (".attention.q_proj", ".attention.attention.query"),
    (".attention.k_proj", ".attention.attention.key"),
    (".attention.v_proj", ".attention.attention.value"),
    (".attention.o_proj", ".attention.output.dense"),
    (".mlp.fc1", ".intermediate.dense"),
    (".mlp.fc2", ".output.dense"),
];

pub(super) fn file_name(name: &str) -> String {
    RENAMED.iter().fold(name.into(), |name, (module, file)| name.replace(module, file))
}

pub(super) fn module_name(name: &str) -> String {
    RENAMED.iter().fold(name.into(), |name, (module, file)| name.replace(file, module))
}

/// With the names and defaults of `transformers`.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub hidden_size: Size,
    pub num_hidden_layers: Layers,
    pub num_attention_heads: Size,
    pub intermediate_size: Size,
    pub hidden_act: Nonlinearity,
    pub hidden_dropout_prob: Rate,
    pub attention_probs_dropout_prob: Rate,
    pub layer_norm_eps: Number,
    pub image_size: Pair,
    pub patch_size: Pair,
    pub num_channels: Size,
    pub qkv_bias: Flag,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: Size(768),
            num_hidden_layers: Layers(12),
            num_attention_heads: Size(12),
            intermediate_size: Size(3072),
            hidden_act: Nonlinearity(Tensor::gelu),
            hidden_dropout_prob: Rate(0.0),
            attention_probs_dropout_prob: Rate(0.0),
            layer_norm_eps: Number(1e-12),
            image_size: Pair([224; 2]),
            patch_size: Pair([16; 2]),
            num_channels: Size(3),
            qkv_bias: Flag(true),
        }
    }
}

impl Config {
    pub fn parse(json: &Json) -> Checked<Self> {
        let config: Self = config::parse(json, &[])?;
        config::expect(
            json,
            "head_dim",
            json!(config.hidden_size.0 / config.num_attention_heads.0),
        )?;
        Ok(config)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Vit {
    paths: &'static Paths,
    class_token: Param,
    positions: Param,
    /// A convolution's weight `[width, channels, height, width]` and bias.
    projection: [Param; 2],
    dropout: Dropout,
    blocks: Vec<Block>,
    norm: LayerNorm,
    pub image_size: [usize; 2],
}

impl Vit {
    /// With weights of zero.
    pub fn new(config: &Config, paths: &'static Paths, rng: &Generator) -> Checked<Self> {
        let (Size(width), Size(channels), device) =
            (config.hidden_size, config.num_channels, rng.device());
        let (Pair(image), Pair(patch)) = (&config.image_size, &config.patch_size);
        let patches = (image[0] / patch[0]) * (image[1] / patch[1]);
        if patches == 0 || channels * patch[0] * patch[1] > config::MAX_SIZE {
            return Err(format!(
                "patch_size is {patch:?}, which is too large for {channels} channels of {image:?}"
            ));
        }
        let Rate(dropout) = config.hidden_dropout_prob;
        let block = BlockConfig {
            width,
            heads: config.num_attention_heads.0,
            hidden: config.intermediate_size.0,
            has_input_bias: config.qkv_bias.0,
            nonlinearity: config.hidden_act,
            eps: config.layer_norm_eps.0,
            dropout: [config.attention_probs_dropout_prob.0, dropout, dropout],
        };
        Ok(Self {
            paths,
            class_token: zeros([1, 1, width], device),
            positions: zeros([1, patches + 1, width], device),
            projection: [
                zeros([width, channels, patch[0], patch[1]], device),
                zeros([width], device),
            ],
            dropout: Dropout::new(dropout, rng),
            blocks: Block::stack(config.num_hidden_layers.0, &paths.block, &block, rng)?,
            norm: LayerNorm::new(width, device).eps(block.eps),
            image_size: *image,
        })
    }

    /// `[width, channels, ..]`
    pub fn first_weight(&self) -> &Param {
        &self.projection[0]
    }

    /// From `[batch, channels, height, width]` to the class token's `[batch, width]`.
    #[track_caller]
    pub fn forward(&self, images: &Tensor, is_checkpointed: bool) -> Tensor {
        let (shape, size) = (images.shape(), self.image_size);
        check_shape!(
            shape[2..] == size,
            "ImageClassifier: images {shape:?} do not have this model's size {size:?}"
        );
        let patches = self.embed_patches(images);
        let class_token = self.class_token.value().expand([shape[0], 1, patches.shape()[2]]);
        let x = Tensor::cat(&[class_token, patches], 1) + self.positions.value();
        let (mut x, options) = (self.dropout.forward(&x), AttentionOptions::new());
        for block in &self.blocks {
            x = checkpoint_if(is_checkpointed, || block.forward(&x, &options));
        }
        expose(self, "output", self.norm.forward(&x.select(1, 0)))
    }

    /// A convolution whose windows do not overlap is one matmul.
    fn embed_patches(&self, images: &Tensor) -> Tensor {
        let [weight, bias] = self.projection.each_ref().map(Param::value);
        let &[_, channels, tall, wide] = weight.shape() else { unreachable!("it has four axes") };
        let (batch, rows, columns) =
            (images.shape()[0], self.image_size[0] / tall, self.image_size[1] / wide);
        let covered = images.narrow(2, 0, rows * tall).narrow(3, 0, columns * wide);
        let patches = covered
            .reshape([batch, channels, rows, tall, columns, wide])
            .permute([0, 2, 4, 1, 3, 5]);
        patches
            .reshape([batch, rows * columns, channels * tall * wide])
            .linear(&weight.flatten(1, 3), Some(&bias))
    }
}

impl Module for Vit {
    fn visit(&self, visitor: &mut Visitor) {
        let Paths { class_token, positions, projection, blocks, norm, .. } = self.paths;
        visitor.field(class_token, &self.class_token);
        visitor.field(positions, &self.positions);
        visitor.field(format_args!("{projection}.weight"), &self.projection[0]);
        visitor.field(format_args!("{projection}.bias"), &self.projection[1]);
        visitor.field("dropout", &self.dropout);
        visitor.field(blocks, &self.blocks);
        visitor.field(norm, &self.norm);
    }
}
