//! ResNet, with the names of `transformers` or of timm, whose are torchvision's too.

use serde::Deserialize;

use crate::models::blank::zeros;
use crate::models::config::{
    self, Checked, Flag, Json, MAX_LAYERS, Nonlinearity, Size, Sizes, Text,
};
use crate::models::pretrained::checkpoint_if;
use crate::module::expose;
use crate::nn::{BatchNorm, Conv2d};
use crate::{ConvOptions, Device, Module, Param, PoolOptions, Tensor, Visitor};

/// A bottleneck's outputs over its usual inner channels.
pub(super) const EXPANSION: usize = 4;

/// With the names and defaults of `transformers`.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub num_channels: Size,
    pub embedding_size: Size,
    pub hidden_sizes: Sizes,
    pub depths: Sizes,
    pub layer_type: Text,
    pub hidden_act: Nonlinearity,
    pub downsample_in_first_stage: Flag,
    pub downsample_in_bottleneck: Flag,
    /// Only timm has these: a bottleneck's groups, and the width of each where 64 is the usual.
    #[serde(skip)]
    pub cardinality: usize,
    #[serde(skip)]
    pub base_width: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            num_channels: Size(3),
            embedding_size: Size(64),
            hidden_sizes: Sizes(vec![256, 512, 1024, 2048]),
            depths: Sizes(vec![3, 4, 6, 3]),
            layer_type: Text("bottleneck".into()),
            hidden_act: Nonlinearity(Tensor::relu),
            downsample_in_first_stage: Flag(false),
            downsample_in_bottleneck: Flag(false),
            cardinality: 1,
            base_width: 64,
        }
    }
}

impl Config {
    pub fn parse(json: &Json) -> Checked<Self> {
        let config: Self = config::parse(json, &[])?;
        match &*config.layer_type.0 {
            "basic" | "bottleneck" => Ok(config),
            _ => Err(config::unsupported(json, "layer_type")),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ResNet {
    stem: ConvNorm,
    stages: Vec<Vec<Block>>,
    nonlinearity: Nonlinearity,
    is_timm: bool,
}

#[derive(Clone, Debug)]
struct Block {
    branch: Vec<ConvNorm>,
    shortcut: Option<ConvNorm>,
    is_timm: bool,
}

#[derive(Clone, Debug, Module)]
struct ConvNorm {
    convolution: Conv2d,
    normalization: BatchNorm,
}

impl ResNet {
    /// With weights of zero.
    pub fn new(config: &Config, is_timm: bool, device: &Device) -> Checked<Self> {
        let (Sizes(widths), Sizes(depths)) = (&config.hidden_sizes, &config.depths);
        if widths.len() != depths.len() || depths.iter().sum::<usize>() > MAX_LAYERS {
            return Err(format!(
                "depths is {depths:?}, which does not fit {widths:?} or is over {MAX_LAYERS} in all"
            ));
        }
        let layer =
            |channels, size, stride, groups| ConvNorm::new(channels, size, stride, groups, device);
        let (mut inputs, mut stages) = (config.embedding_size.0, Vec::new());
        for (stage, (&outputs, &depth)) in widths.iter().zip(depths).enumerate() {
            let inner = outputs / EXPANSION * config.base_width / 64 * config.cardinality;
            let is_basic = config.layer_type.0 == "basic";
            if !is_basic && !(1..=config::MAX_SIZE).contains(&inner) {
                return Err(format!(
                    "hidden_sizes has {outputs}, which gives a bottleneck {inner} channels"
                ));
            }
            let block = |index| {
                let stride = if index == 0 && (stage > 0 || config.downsample_in_first_stage.0) {
                    2
                } else {
                    1
                };
                let [early, late] =
                    if config.downsample_in_bottleneck.0 { [stride, 1] } else { [1, stride] };
                let inputs = std::mem::replace(&mut inputs, outputs);
                let branch = match is_basic {
                    true => vec![
                        layer([inputs, outputs], 3, stride, 1),
                        layer([outputs, outputs], 3, 1, 1),
                    ],
                    false => vec![
                        layer([inputs, inner], 1, early, 1),
                        layer([inner, inner], 3, late, config.cardinality),
                        layer([inner, outputs], 1, 1, 1),
                    ],
                };
                let shortcut = (inputs != outputs || stride > 1)
                    .then(|| layer([inputs, outputs], 1, stride, 1));
                Block { branch, shortcut, is_timm }
            };
            stages.push((0..depth).map(block).collect());
        }
        let stem = layer([config.num_channels.0, config.embedding_size.0], 7, 2, 1);
        Ok(Self { stem, stages, nonlinearity: config.hidden_act, is_timm })
    }

    /// `[width, channels, ..]`
    pub fn first_weight(&self) -> &Param {
        &self.stem.convolution.weight
    }

    /// From `[batch, channels, height, width]` to the last stage's means, `[batch, width]`.
    #[track_caller]
    pub fn forward(&self, images: &Tensor, is_checkpointed: bool) -> Tensor {
        let Nonlinearity(activate) = self.nonlinearity;
        let mut x = activate(&self.stem.forward(images))
            .max_pool2d(PoolOptions::new(3).stride(2).padding(1));
        for block in self.stages.iter().flatten() {
            x = checkpoint_if(is_checkpointed, || block.forward(&x, activate));
        }
        expose(self, "output", x.mean([2, 3]))
    }
}

impl Block {
    /// `transformers` has ReLU inside the branch, whatever the config says.
    fn forward(&self, x: &Tensor, activate: fn(&Tensor) -> Tensor) -> Tensor {
        let first = self.branch[0].forward(x);
        let branch = self.branch[1..].iter().fold(first, |x, layer| layer.forward(&x.relu()));
        let shortcut = self.shortcut.as_ref().map_or(x.clone(), |layer| layer.forward(x));
        expose(self, "output", activate(&(branch + shortcut)))
    }
}

impl ConvNorm {
    fn new(
        [inputs, outputs]: [usize; 2],
        size: usize,
        stride: usize,
        groups: usize,
        device: &Device,
    ) -> Self {
        let options = ConvOptions::new().stride(stride).padding(size / 2).groups(groups);
        let convolution =
            Conv2d::from_weight(zeros([outputs, inputs / groups, size, size], device), options);
        Self { convolution, normalization: BatchNorm::new(outputs, device) }
    }

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.normalization.forward(&self.convolution.forward(x))
    }

    /// timm has its two layers side by side with others.
    fn visit_apart(&self, [convolution, normalization]: [&str; 2], visitor: &mut Visitor) {
        visitor.field(convolution, &self.convolution);
        visitor.field(normalization, &self.normalization);
    }
}

impl Module for ResNet {
    fn visit(&self, visitor: &mut Visitor) {
        match self.is_timm {
            true => self.stem.visit_apart(["conv1", "bn1"], visitor),
            false => visitor.field("embedder.embedder", &self.stem),
        }
        for (stage, blocks) in self.stages.iter().enumerate() {
            match self.is_timm {
                true => visitor.field(format_args!("layer{}", stage + 1), blocks),
                false => visitor.field(format_args!("encoder.stages.{stage}.layers"), blocks),
            }
        }
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor) {
        if !self.is_timm {
            visitor.field("shortcut", &self.shortcut);
            return visitor.field("layer", &self.branch);
        }
        let names = [["conv1", "bn1"], ["conv2", "bn2"], ["conv3", "bn3"]];
        self.branch.iter().zip(names).for_each(|(layer, names)| layer.visit_apart(names, visitor));
        self.shortcut
            .iter()
            .for_each(|layer| layer.visit_apart(["downsample.0", "downsample.1"], visitor));
    }
}
