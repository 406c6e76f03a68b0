//! Training steps of a two-layer LSTM.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::training::{LOW_LR, adamw, training};
use crate::{Bench, Step};

const LENGTH: usize = 128;
const BATCH: usize = 64;
const WIDTH: usize = 512;

pub fn steps(bench: &Bench) -> Step {
    let (rng, batch) = (&bench.rng, bench.scaled(BATCH));
    let model = nn::Lstm::new(WIDTH, WIDTH, &nn::RnnOptions::new().num_layers(2), rng);
    let [x, target] = [(); 2].map(|()| Tensor::randn([LENGTH, batch, WIDTH], rng));
    training(adamw(&model, LOW_LR), bench, move || {
        nn::mse_loss(&model.forward(&x, None).0.to_dtype(DType::F32), &target)
    })
}
