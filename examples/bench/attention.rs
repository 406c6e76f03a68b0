//! The time and memory of causal attention, forward and backward, as the text grows.

use serde_json::{Value, json};
use tapegrad::{AttentionOptions, prelude::*};

use crate::{Result, Step, computed, median, rounded};

const HEADS: usize = 12;
const HEAD_SIZE: usize = 64;

pub fn by_length(rng: &Generator) -> Result<Vec<Value>> {
    let (device, mut rows) = (rng.device(), Vec::new());
    for tokens in [1024, 2048, 4096, 8192, 16_384] {
        device.sync()?;
        device.reset_peak_bytes();
        let [q, k, v] =
            [(); 3].map(|()| Tensor::randn([1, HEADS, tokens, HEAD_SIZE], rng).requires_grad());
        let mut step: Step = Box::new(move || {
            let mixed =
                q.scaled_dot_product_attention(&k, &v, &AttentionOptions::new().causal(true));
            let gradients = mixed.square().sum(..).backward();
            computed(gradients[&q].clone())
        });
        let seconds = median(&mut step, device)?.seconds;
        let peak_mib = device.stats().peak_bytes >> 20;
        rows.push(
            json!({ "tokens": tokens, "median_ms": rounded(1e3 * seconds), "peak_mib": peak_mib }),
        );
    }
    Ok(rows)
}
