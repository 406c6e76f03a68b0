//! The workloads that arithmetic bounds: a matmul, and training steps.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::training::{HIGH_LR, adamw, random_labels, training};
use crate::{Bench, Step, computed};

pub const MATMUL_SIDE: usize = 4096;

pub fn matmul(bench: &Bench) -> Step {
    let [a, b] = [(); 2].map(|()| bench.operand([MATMUL_SIDE; 2]));
    Box::new(move || Ok(computed(a.matmul(&b))))
}

/// The model of `mlp`, and its batch.
pub struct Mlp {
    pub layers: [nn::Linear; 3],
    pub x: Tensor,
    pub labels: Tensor,
}

impl Mlp {
    pub const BATCH: usize = 128;

    pub fn new(batch: usize, rng: &Generator) -> Self {
        let layers = [
            nn::Linear::new(784, 512, rng).activation(Activation::Relu),
            nn::Linear::new(512, 512, rng).activation(Activation::Relu),
            nn::Linear::new(512, 10, rng),
        ];
        let x = Tensor::randn([batch, 784], rng);
        Self { layers, x, labels: random_labels(batch, 10, rng.device()) }
    }

    pub fn loss(&self, x: &Tensor, labels: &Tensor) -> Tensor {
        nn::cross_entropy(&self.layers.iter().fold(x.clone(), |x, layer| layer.forward(&x)), labels)
    }
}

pub fn mlp(bench: &Bench) -> Step {
    let mlp = Mlp::new(bench.scaled(Mlp::BATCH), &bench.rng);
    training(adamw(&mlp.layers, HIGH_LR), bench, move || mlp.loss(&mlp.x, &mlp.labels))
}

#[derive(Module)]
pub struct Block {
    norm: nn::RmsNorm,
    ffn: nn::SwiGlu,
}

impl Block {
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.ffn.forward(&self.norm.forward(x)) + x
    }
}

pub type Call = fn(&Block, &Tensor) -> Tensor;

/// Training steps of `depth` blocks, each of which runs through `call`.
pub fn ffn(depth: usize, call: Call, bench: &Bench) -> Step {
    let rng = &bench.rng;
    let block = |_| Block {
        norm: nn::RmsNorm::new(512, rng.device()),
        ffn: nn::SwiGlu::new(512, 1408, rng),
    };
    let blocks = Vec::from_iter((0..depth).map(block));
    let [x, target] = [(); 2].map(|()| Tensor::randn([bench.scaled(8192), 512], rng));
    training(adamw(&blocks, HIGH_LR), bench, move || {
        nn::mse_loss(&blocks.iter().fold(x.clone(), |x, block| call(block, &x)), &target)
    })
}
