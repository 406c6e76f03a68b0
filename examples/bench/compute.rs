//! The workloads that arithmetic bounds: a matmul, and training steps.

use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::{Bench, Mode, Step, computed};

pub const MATMUL_SIDE: usize = 4096;

pub fn matmul(bench: &Bench) -> Step {
    let [a, b] = [(); 2].map(|()| bench.operand([MATMUL_SIDE; 2]));
    Box::new(move || computed(a.matmul(&b)))
}

/// The model of `mlp`, and its batch.
pub struct Mlp {
    pub layers: [nn::Linear; 3],
    pub x: Tensor,
    pub labels: Tensor,
}

impl Mlp {
    pub fn new(batch_scale: usize, rng: &Generator) -> Self {
        let layers = [
            nn::Linear::new(784, 512, rng).activation(Activation::Relu),
            nn::Linear::new(512, 512, rng).activation(Activation::Relu),
            nn::Linear::new(512, 10, rng),
        ];
        let batch = 128 * batch_scale;
        let x = Tensor::randn([batch, 784], rng);
        Self { layers, x, labels: random_labels(batch, 10, rng.device()) }
    }

    pub fn loss(&self, x: &Tensor, labels: &Tensor) -> Tensor {
        nn::cross_entropy(&self.layers.iter().fold(x.clone(), |x, layer| layer.forward(&x)), labels)
    }
}

pub fn mlp(bench: &Bench) -> Step {
    let mlp = Mlp::new(bench.batch_scale, &bench.rng);
    training(adamw(&mlp.layers), bench, move || mlp.loss(&mlp.x, &mlp.labels))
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

/// Training steps of `depth` blocks, each of which runs through `call`.
pub fn ffn(depth: usize, call: fn(&Block, &Tensor) -> Tensor, bench: &Bench) -> Step {
    let rng = &bench.rng;
    let block = |_| Block {
        norm: nn::RmsNorm::new(512, rng.device()),
        ffn: nn::SwiGlu::new(512, 1408, rng),
    };
    let blocks = Vec::from_iter((0..depth).map(block));
    let [x, target] = [(); 2].map(|()| Tensor::randn([8192 * bench.batch_scale, 512], rng));
    training(adamw(&blocks), bench, move || {
        nn::mse_loss(&blocks.iter().fold(x.clone(), |x, block| call(block, &x)), &target)
    })
}

/// From the host, as a data set's are.
pub fn random_labels(count: usize, classes: usize, device: &Device) -> Tensor {
    let mut rng = StdRng::seed_from_u64(0);
    let labels = Vec::from_iter((0..count).map(|_| rng.random_range(0..classes as i32)));
    Tensor::from_slice(&labels, [count], device)
}

pub fn adamw(model: &impl Module) -> optim::AdamW {
    optim::AdamW::new(model, 1e-3).weight_decay(0.01)
}

pub fn training(
    mut optimizer: optim::AdamW,
    bench: &Bench,
    loss: impl Fn() -> Tensor + 'static,
) -> Step {
    let mut scaler =
        (bench.mode == Mode::Mixed).then(|| optim::LossScaler::new(bench.rng.device()));
    Box::new(move || {
        let loss = loss();
        optimizer.step(
            &scaler.as_mut().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss)),
        );
        loss
    })
}
