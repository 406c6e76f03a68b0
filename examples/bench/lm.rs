//! Training and decoding with `CausalLm`, from Hugging Face configs.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::training::{LOW_LR, adamw, random_ids, training};
use crate::{Bench, Result, Step};

/// 135 million weights.
const LLAMA: &str = r#"{
    "model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
    "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152,
    "max_position_embeddings": 8192, "tie_word_embeddings": true
}"#;
const LLAMA_1B: &str = r#"{
    "model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16,
    "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
    "max_position_embeddings": 8192, "tie_word_embeddings": true
}"#;
/// Its defaults have a dropout of 0.1.
const GPT2: &str = r#"{"model_type": "gpt2"}"#;

/// Tokens are drawn from the smallest of the vocabularies.
const VOCABULARY: usize = 49_152;
const CONTEXT: usize = 1024;
const PROMPT_TOKENS: usize = 32;
const NEW_TOKENS: usize = 128;

pub fn llama(bench: &Bench) -> Result<Step> {
    steps(LLAMA, 8, DType::F32, bench)
}

pub fn llama_1b(bench: &Bench) -> Result<Step> {
    steps(LLAMA_1B, 4, DType::BF16, bench)
}

pub fn gpt2_dropout(bench: &Bench) -> Result<Step> {
    steps(GPT2, 8, DType::F32, bench)
}

fn steps(config: &str, batch: usize, weights: DType, bench: &Bench) -> Result<Step> {
    let model = nn::CausalLm::from_config(config, &bench.rng)?;
    let tokens = random_ids(VOCABULARY, &[bench.scaled(batch), CONTEXT], &bench.rng)?;
    model.cast_to(weights);
    model.train();
    Ok(training(adamw(&model, LOW_LR), bench, move || model.loss(&tokens)))
}

/// Greedy decoding, which reads each token back. A step's result is the sum of its last logits.
pub fn decode(bench: &Bench) -> Result<Step> {
    let model = nn::CausalLm::from_config(LLAMA, &bench.rng)?;
    let prompts = random_ids(VOCABULARY, &[bench.scaled(1), PROMPT_TOKENS], &bench.rng)?;
    let mut start = 0;
    Ok(Box::new(move || {
        // A new prompt length each time, as in use.
        start = (start + 1) % 16;
        no_grad(|| generate(&model, &prompts.narrow(1, start, PROMPT_TOKENS - start)))
    }))
}

fn generate(model: &nn::CausalLm, prompts: &Tensor) -> Result<Tensor> {
    let mut cache = nn::KvCache::new();
    let mut logits = model.forward_cached(prompts, &mut cache).select(1, -1);
    for _ in 1..NEW_TOKENS {
        let next = logits.argmax(-1).to_vec::<i64>()?;
        let tokens = Tensor::from_slice(&next, [next.len(), 1], prompts.device());
        logits = model.forward_cached(&tokens, &mut cache).select(1, -1);
    }
    // The last token is read too, though nothing follows it.
    logits.argmax(-1).to_vec::<i64>()?;
    Ok(logits.to_dtype(DType::F32).sum(..))
}
