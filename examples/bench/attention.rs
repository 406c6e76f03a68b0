//! The time and memory of causal attention, forward and backward, as the text grows.

use serde_json::{Value, json};
use tapegrad::{AttentionOptions, prelude::*};

use crate::{Bench, Result, Step, computed, median, rounded};

const HEADS: usize = 12;
const HEAD_SIZE: usize = 64;

pub fn by_length(bench: &Bench) -> Result<Vec<Value>> {
    let (device, mut rows) = (bench.rng.device(), Vec::new());
    for tokens in [1024, 2048, 4096, 8192, 16_384] {
        device.sync()?;
        device.reset_peak_bytes();
        let [q, k, v] =
            [(); 3].map(|()| bench.operand([1, HEADS, tokens, HEAD_SIZE]).requires_grad());
        let mut step: Step = Box::new(move || {
            let mixed =
                q.scaled_dot_product_attention(&k, &v, &AttentionOptions::new().causal(true));
            let gradients = mixed.to_dtype(DType::F32).square().sum(..).backward();
            computed(gradients[&q].clone())
        });
        let seconds = median(&mut step, device)?.seconds;
        let peak_mib = device.stats().peak_bytes >> 20;
        bench.profile(&mut step, &format!("-{tokens}"))?;
        rows.push(
            json!({ "tokens": tokens, "median_ms": rounded(1e3 * seconds), "peak_mib": peak_mib }),
        );
    }
    Ok(rows)
}
