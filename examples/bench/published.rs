//! Fine-tuning steps of BERT-base and ViT-base, from their configs' defaults.

use tapegrad::models::{ImageClassifier, TextClassifier, TokenBatch};
use tapegrad::{nn, prelude::*};

use crate::training::{LOW_LR, adamw, random_ids, random_labels, training};
use crate::{Bench, Result, Step};

/// BERT's authors fine-tune on GLUE with this batch and length.
const BATCH: usize = 32;
const TOKENS: usize = 128;
const VOCABULARY: usize = 30_522;
const SIDE: usize = 224;
const IMAGE_CLASSES: usize = 1000;

/// With a dropout of 0.1, and texts that fill from half of their rows to all.
pub fn bert(bench: &Bench) -> Result<Step> {
    let (rng, rows) = (&bench.rng, bench.scaled(BATCH));
    let model = TextClassifier::from_config(r#"{"model_type": "bert"}"#, rng)?;
    let is_token =
        (0..rows * TOKENS).map(|at| at % TOKENS < TOKENS - at / TOKENS * 2 % (TOKENS / 2));
    let mask = Tensor::from_slice(&Vec::from_iter(is_token), [rows, TOKENS], rng.device());
    let batch =
        TokenBatch::new(&random_ids(VOCABULARY, &[rows, TOKENS], rng)?).attention_mask(&mask);
    let labels = random_labels(rows, 2, rng.device());
    Ok(training(adamw(&model, LOW_LR), bench, move || {
        nn::cross_entropy(&model.forward(&batch), &labels)
    }))
}

pub fn vit(bench: &Bench) -> Result<Step> {
    let (rng, rows) = (&bench.rng, bench.scaled(BATCH));
    let model = ImageClassifier::from_config(
        &format!(r#"{{"model_type": "vit", "num_labels": {IMAGE_CLASSES}}}"#),
        rng,
    )?;
    let (images, labels) = (
        Tensor::randn([rows, 3, SIDE, SIDE], rng),
        random_labels(rows, IMAGE_CLASSES, rng.device()),
    );
    Ok(training(adamw(&model, LOW_LR), bench, move || {
        nn::cross_entropy(&model.forward(&images), &labels)
    }))
}
