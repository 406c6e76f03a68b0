//! The two networks. `scripts/digits.py` has their PyTorch twins.

use std::fmt;
use std::path::Path;

use tapegrad::nn::{Linear, RmsNorm, SwiGlu};
use tapegrad::prelude::*;

use crate::Result;
use crate::data::{CLASSES, PIXELS};

const WIDTH: usize = 64;
const HIDDEN: usize = 128;
const BLOCKS: usize = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Architecture {
    /// Residual blocks of RMSNorm and SwiGLU
    Ffn,
    /// Two hidden layers with ReLU
    Mlp,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ffn => "ffn",
            Self::Mlp => "mlp",
        })
    }
}

#[derive(Module)]
pub enum Classifier {
    Ffn { embed: Linear, blocks: Vec<Block>, norm: RmsNorm, head: Linear },
    Mlp { layers: Vec<Linear> },
}

#[derive(Module)]
pub struct Block {
    norm: RmsNorm,
    ffn: SwiGlu,
}

impl Classifier {
    pub fn load(architecture: Architecture, path: &Path, device: &Device) -> Result<Self> {
        let model = Self::new(architecture, &Generator::new(0, device));
        model.load_safetensors(path)?;
        for (name, param) in model.named_parameters() {
            if !param.value().to_vec::<f32>()?.iter().all(|value| value.is_finite()) {
                return Err(format!("{}: {name} holds NaN or infinity", path.display()).into());
            }
        }
        Ok(model)
    }

    fn new(architecture: Architecture, rng: &Generator) -> Self {
        let norm = || RmsNorm::new(WIDTH, rng.device());
        match architecture {
            Architecture::Ffn => Self::Ffn {
                embed: Linear::new(PIXELS, WIDTH, rng),
                blocks: (0..BLOCKS)
                    .map(|_| Block { norm: norm(), ffn: SwiGlu::new(WIDTH, HIDDEN, rng) })
                    .collect(),
                norm: norm(),
                head: Linear::new(WIDTH, CLASSES, rng),
            },
            Architecture::Mlp => Self::Mlp {
                layers: vec![
                    Linear::new(PIXELS, HIDDEN, rng).activation(Activation::Relu),
                    Linear::new(HIDDEN, HIDDEN, rng).activation(Activation::Relu),
                    Linear::new(HIDDEN, CLASSES, rng),
                ],
            },
        }
    }

    /// The learning rate of the first epoch, from which it falls linearly.
    pub fn peak_lr(&self) -> f64 {
        match self {
            Self::Ffn { .. } => 7e-3,
            Self::Mlp { .. } => 2e-2,
        }
    }

    /// From images `[batch, 64]` to logits `[batch, 10]`.
    pub fn forward(&self, images: &Tensor) -> Tensor {
        match self {
            Self::Ffn { embed, blocks, norm, head } => {
                let mut x = embed.forward(images);
                for block in blocks {
                    x += block.ffn.forward(&block.norm.forward(&x));
                }
                head.forward(&norm.forward(&x))
            }
            Self::Mlp { layers } => {
                layers.iter().fold(images.clone(), |x, layer| layer.forward(&x))
            }
        }
    }
}
