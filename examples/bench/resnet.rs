//! Training steps of ResNet-18, with torchvision's architecture and initialisation.

use tapegrad::prelude::*;
use tapegrad::{ConvOptions, PoolOptions, nn};

use crate::training::{HIGH_LR, adamw, random_labels, training};
use crate::{Bench, Step};

const BATCH: usize = 64;
const SIDE: usize = 224;
const CLASSES: usize = 1000;
/// The channels of the stem, and then of each block.
const CHANNELS: [usize; 9] = [64, 64, 64, 128, 128, 256, 256, 512, 512];

pub fn steps(bench: &Bench) -> Step {
    let (rng, batch) = (&bench.rng, bench.scaled(BATCH));
    let model = ResNet::new(rng);
    let images = Tensor::randn([batch, 3, SIDE, SIDE], rng);
    let labels = random_labels(batch, CLASSES, rng.device());
    training(adamw(&model, HIGH_LR), bench, move || {
        nn::cross_entropy(&model.forward(&images), &labels)
    })
}

#[derive(Module)]
struct ResNet {
    stem: NormedConv,
    blocks: Vec<Block>,
    head: nn::Linear,
}

impl ResNet {
    fn new(rng: &Generator) -> Self {
        Self {
            stem: NormedConv::new(3, CHANNELS[0], 7, 2, rng),
            blocks: CHANNELS.windows(2).map(|pair| Block::new(pair[0], pair[1], rng)).collect(),
            head: nn::Linear::new(CHANNELS[CHANNELS.len() - 1], CLASSES, rng),
        }
    }

    fn forward(&self, images: &Tensor) -> Tensor {
        let x =
            self.stem.forward(images).relu().max_pool2d(PoolOptions::new(3).stride(2).padding(1));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(&x));
        self.head.forward(&x.mean([2, 3]))
    }
}

#[derive(Module)]
struct Block {
    first: NormedConv,
    second: NormedConv,
    shortcut: Option<NormedConv>,
}

impl Block {
    /// One that adds channels halves each side.
    fn new(inputs: usize, outputs: usize, rng: &Generator) -> Self {
        let stride = if inputs == outputs { 1 } else { 2 };
        Self {
            first: NormedConv::new(inputs, outputs, 3, stride, rng),
            second: NormedConv::new(outputs, outputs, 3, 1, rng),
            shortcut: (stride > 1).then(|| NormedConv::new(inputs, outputs, 1, stride, rng)),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let branch = self.second.forward(&self.first.forward(x).relu());
        (branch + self.shortcut.as_ref().map_or_else(|| x.clone(), |conv| conv.forward(x))).relu()
    }
}

#[derive(Module)]
struct NormedConv {
    conv: nn::Conv2d,
    norm: nn::BatchNorm,
}

impl NormedConv {
    fn new(inputs: usize, outputs: usize, size: usize, stride: usize, rng: &Generator) -> Self {
        let options = ConvOptions::new().stride(stride).padding(size / 2);
        let conv = nn::Conv2d::new(inputs, outputs, size, &options, rng).bias(false);
        let fan_out = outputs * size * size;
        nn::init::normal(&conv.weight, 0.0, (2.0 / fan_out as f64).sqrt(), rng);
        Self { conv, norm: nn::BatchNorm::new(outputs, rng.device()) }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.norm.forward(&self.conv.forward(x))
    }
}
