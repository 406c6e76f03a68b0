//! The workloads that arithmetic bounds: a matmul, and training steps.

use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::{Step, computed};

pub const MATMUL_SIDE: usize = 4096;

pub fn matmul(rng: &Generator) -> Step {
    let [a, b] = [(); 2].map(|()| Tensor::randn([MATMUL_SIDE; 2], rng));
    Box::new(move || computed(a.matmul(&b)))
}

pub fn mlp(rng: &Generator) -> Step {
    let layers = [
        nn::Linear::new(784, 512, rng).activation(Activation::Relu),
        nn::Linear::new(512, 512, rng).activation(Activation::Relu),
        nn::Linear::new(512, 10, rng),
    ];
    let x = Tensor::randn([128, 784], rng);
    let mut host_rng = StdRng::seed_from_u64(0);
    let labels: Vec<i32> = (0..128).map(|_| host_rng.random_range(0..10)).collect();
    let labels = Tensor::from_slice(&labels, [128], rng.device());
    training(layers, move |layers| {
        nn::cross_entropy(&layers.iter().fold(x.clone(), |x, layer| layer.forward(&x)), &labels)
    })
}

pub fn ffn(rng: &Generator) -> Step {
    let blocks =
        [(); 4].map(|()| (nn::RmsNorm::new(512, rng.device()), nn::SwiGlu::new(512, 1408, rng)));
    let [x, target] = [(); 2].map(|()| Tensor::randn([8192, 512], rng));
    training(blocks, move |blocks| {
        let output =
            blocks.iter().fold(x.clone(), |x, (norm, ffn)| ffn.forward(&norm.forward(&x)) + x);
        nn::mse_loss(&output, &target)
    })
}

fn training<M: Module + 'static>(model: M, loss: impl Fn(&M) -> Tensor + 'static) -> Step {
    let mut optimizer = optim::AdamW::new(&model, 1e-3).weight_decay(0.01);
    Box::new(move || {
        let loss = loss(&model);
        optimizer.step(&loss.backward());
        loss
    })
}
