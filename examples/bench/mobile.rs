//! Training steps of inverted residual blocks like MobileNetV2's, with depthwise convolutions.

use tapegrad::prelude::*;
use tapegrad::{ConvOptions, nn};

use crate::training::{LOW_LR, adamw, training};
use crate::{Bench, Step};

const BATCH: usize = 64;
const SIDE: usize = 56;
const BLOCKS: usize = 4;
const CHANNELS: usize = 32;
const EXPANDED: usize = 6 * CHANNELS;

pub fn steps(bench: &Bench) -> Step {
    let rng = &bench.rng;
    let blocks = Vec::from_iter((0..BLOCKS).map(|_| Block::new(rng)));
    let x = Tensor::randn([bench.scaled(BATCH), CHANNELS, SIDE, SIDE], rng);
    training(adamw(&blocks, LOW_LR), bench, move || {
        let features = blocks.iter().fold(x.clone(), |x, block| block.forward(&x));
        features.to_dtype(DType::F32).square().mean(..)
    })
}

#[derive(Module)]
struct Block {
    layers: [(nn::BatchNorm, nn::Conv2d); 3],
}

impl Block {
    fn new(rng: &Generator) -> Self {
        let layer = |inputs, outputs, size: usize, groups| {
            let options = ConvOptions::new().padding(size / 2).groups(groups);
            let conv = nn::Conv2d::new(inputs, outputs, size, &options, rng);
            (nn::BatchNorm::new(outputs, rng.device()), conv)
        };
        Self {
            layers: [
                layer(CHANNELS, EXPANDED, 1, 1),
                layer(EXPANDED, EXPANDED, 3, EXPANDED),
                layer(EXPANDED, CHANNELS, 1, 1),
            ],
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let layers = self.layers.iter();
        layers.fold(x.clone(), |x, (norm, conv)| norm.forward(&conv.forward(&x)).relu6()) + x
    }
}
