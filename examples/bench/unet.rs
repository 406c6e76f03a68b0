//! Training steps of a small U-Net, which learns to reproduce its input.

use tapegrad::prelude::*;
use tapegrad::{ConvOptions, Interpolation, nn};

use crate::training::{LOW_LR, adamw, training};
use crate::{Bench, Step};

const BATCH: usize = 32;
const SIDE: usize = 64;

pub fn steps(bench: &Bench) -> Step {
    let model = UNet::new(&bench.rng);
    let images = Tensor::randn([bench.scaled(BATCH), 3, SIDE, SIDE], &bench.rng);
    training(adamw(&model, LOW_LR), bench, move || {
        nn::mse_loss(&model.forward(&images).to_dtype(DType::F32), &images)
    })
}

#[derive(Module)]
struct UNet {
    down: [Block; 3],
    up: [Block; 2],
    head: nn::Conv2d,
}

impl UNet {
    fn new(rng: &Generator) -> Self {
        let block = |(inputs, outputs)| Block::new(inputs, outputs, rng);
        Self {
            down: [(3, 64), (64, 128), (128, 256)].map(block),
            up: [(256 + 128, 128), (128 + 64, 64)].map(block),
            head: nn::Conv2d::new(64, 3, 1, &ConvOptions::new(), rng),
        }
    }

    fn forward(&self, images: &Tensor) -> Tensor {
        let full = self.down[0].forward(images);
        let half = self.down[1].forward(&full.max_pool2d(2));
        let x = self.up[0].forward(&joined(&self.down[2].forward(&half.max_pool2d(2)), &half));
        self.head.forward(&self.up[1].forward(&joined(&x, &full)))
    }
}

/// The channels of `x`, upsampled to the size of `skip`, and then those of `skip`.
fn joined(x: &Tensor, skip: &Tensor) -> Tensor {
    Tensor::cat(&[&x.interpolate([skip.shape()[2]; 2], Interpolation::Nearest), skip], 1)
}

#[derive(Module)]
struct Block {
    first: nn::Conv2d,
    norm: nn::GroupNorm,
    second: nn::Conv2d,
}

impl Block {
    fn new(inputs: usize, outputs: usize, rng: &Generator) -> Self {
        let options = ConvOptions::new().padding(1);
        Self {
            first: nn::Conv2d::new(inputs, outputs, 3, &options, rng),
            norm: nn::GroupNorm::new(8, outputs, rng.device()),
            second: nn::Conv2d::new(outputs, outputs, 3, &options, rng),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.second.forward(&self.norm.forward(&self.first.forward(x)).silu())
    }
}
