//! Training steps of a small MLP, each of which uploads its batch and reads its loss.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::training::{LOW_LR, adamw, training};
use crate::{Bench, Result, Step};

const BATCHES: usize = 64;
const BATCH: usize = 128;
const PIXELS: usize = 784;
const CLASSES: usize = 10;

pub fn steps(bench: &Bench) -> Result<Step> {
    let (rng, batch) = (&bench.rng, bench.scaled(BATCH));
    let layers = [(PIXELS, 512), (512, 512), (512, CLASSES)]
        .map(|(inputs, outputs)| nn::Linear::new(inputs, outputs, rng));
    let images = Tensor::randn([BATCHES * batch, PIXELS], rng).to_vec::<f32>()?;
    let (device, mut at) = (rng.device().clone(), 0);
    let mut step = training(adamw(&layers, LOW_LR), bench, move || {
        at = (at + 1) % BATCHES;
        let pixels = &images[at * batch * PIXELS..][..batch * PIXELS];
        let labels = Vec::from_iter((at..at + batch).map(|i| (i % CLASSES) as i64));
        let x = Tensor::from_slice(pixels, [batch, PIXELS], &device);
        let labels = Tensor::from_slice(&labels, [batch], &device);
        let hidden = layers[1].forward(&layers[0].forward(&x).relu()).relu();
        nn::cross_entropy(&layers[2].forward(&hidden), &labels)
    });
    Ok(Box::new(move || {
        let loss = step()?;
        loss.item::<f32>()?;
        Ok(loss)
    }))
}
