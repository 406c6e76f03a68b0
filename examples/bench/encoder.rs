//! Training steps of a transformer encoder of BERT's size, with dropout and a padding mask.

use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, nn};

use crate::training::{LOW_LR, adamw, training};
use crate::{Bench, Step};

const BATCH: usize = 16;
const TOKENS: usize = 512;
const UNPADDED_TOKENS: i32 = 450;
const LAYERS: usize = 12;
const WIDTH: usize = 768;
const HEADS: usize = 12;

pub fn steps(bench: &Bench) -> Step {
    let (rng, batch) = (&bench.rng, bench.scaled(BATCH));
    let layer =
        |_| nn::TransformerEncoderLayer::new(WIDTH, HEADS, 4 * WIDTH, rng).batch_first(true);
    let layers = Vec::from_iter((0..LAYERS).map(layer));
    let [x, target] = [(); 2].map(|()| Tensor::randn([batch, TOKENS, WIDTH], rng));
    let is_text = Tensor::arange(0.0, TOKENS as f64, 1.0, rng.device()).lt(UNPADDED_TOKENS);
    let options = AttentionOptions::new().mask(&is_text.reshape([1, 1, 1, TOKENS]));
    training(adamw(&layers, LOW_LR), bench, move || {
        let encoded = layers.iter().fold(x.clone(), |x, layer| layer.forward(&x, &options));
        nn::mse_loss(&encoded.to_dtype(DType::F32), &target)
    })
}
