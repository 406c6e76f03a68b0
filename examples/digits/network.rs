//! The two networks, and how they are trained. `scripts/digits.py` has their PyTorch twins, and the
//! page in `web/` shares this file.

use tapegrad::nn::{Linear, RmsNorm, SwiGlu};
use tapegrad::prelude::*;

use crate::data::{CLASSES, PIXELS};

pub const BATCH: usize = 64;
pub const WEIGHT_DECAY: f64 = 0.1;

const WIDTH: usize = 64;
const HIDDEN: usize = 128;
const BLOCKS: usize = 2;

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
    pub fn ffn(rng: &Generator) -> Self {
        let norm = || RmsNorm::new(WIDTH, rng.device());
        Self::Ffn {
            embed: Linear::new(PIXELS, WIDTH, rng),
            blocks: (0..BLOCKS)
                .map(|_| Block { norm: norm(), ffn: SwiGlu::new(WIDTH, HIDDEN, rng) })
                .collect(),
            norm: norm(),
            head: Linear::new(WIDTH, CLASSES, rng),
        }
    }

    pub fn mlp(rng: &Generator) -> Self {
        Self::Mlp {
            layers: vec![
                Linear::new(PIXELS, HIDDEN, rng).activation(Activation::Relu),
                Linear::new(HIDDEN, HIDDEN, rng).activation(Activation::Relu),
                Linear::new(HIDDEN, CLASSES, rng),
            ],
        }
    }

    /// The name of the first parameter that holds NaN or infinity.
    pub fn first_non_finite(&self) -> tapegrad::Result<Option<String>> {
        for (name, param) in self.named_parameters() {
            if !param.value().to_vec::<f32>()?.iter().all(|value| value.is_finite()) {
                return Ok(Some(name));
            }
        }
        Ok(None)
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
