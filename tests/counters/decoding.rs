//! What one more token costs.

use tapegrad::nn::{CausalLm, KvCache};
use tapegrad::prelude::*;

use crate::{on_each_device, peak_growth};

const LAYERS: u64 = 10;
const WIDTH: usize = 64;

fn model(kind: &str, rng: &Generator) -> CausalLm {
    let config = serde_json::json!({
        "model_type": kind, "vocab_size": 64, "hidden_size": WIDTH, "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": LAYERS, "num_attention_heads": 2,
    });
    let model = CausalLm::from_config(&config.to_string(), rng).unwrap();
    // Constants would have to be stored for each pass.
    model.parameters().iter().for_each(|param| param.set(param.value().contiguous()));
    model.eval();
    model
}

#[test]
fn a_token_needs_no_plan_no_copy_of_the_cache_and_few_dispatches() {
    on_each_device(|device, rng| {
        for (kind, padding) in
            [("llama", None), ("gpt2", None), ("llama", Some([2, 0])), ("gpt2", Some([2, 0]))]
        {
            let (model, cache) = (model(kind, rng), KvCache::with_capacity(256));
            let mut cache =
                padding.iter().fold(cache, |cache, padding| cache.left_padding(padding));
            let mut feed = |count: usize| {
                let tokens = Tensor::from_slice(&vec![1; 2 * count], [2, count], device);
                no_grad(|| model.forward_cached(&tokens, &mut cache)).to_vec::<f32>().unwrap()
            };
            [3, 1, 1, 1].into_iter().for_each(|count| drop(feed(count)));
            let before = device.stats();
            let growth = peak_growth(device, || (0..10).for_each(|_| drop(feed(1))));
            let (after, context) = (device.stats(), format!("{kind} with {padding:?} on {device}"));
            assert_eq!(after.plans_built, before.plans_built, "{context}");
            assert!(growth < 4 * 2 * 256 * WIDTH as u64, "{growth} bytes for {context}");
            let each = (after.dispatches - before.dispatches) / 10;
            assert!(each <= 9 * LAYERS + 10 || !device.is_gpu(), "{each} dispatches for {context}");
        }
    });
}
