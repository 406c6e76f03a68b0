//! The time and memory of causal attention, forward and backward, as the text grows.

use serde_json::{Value, json};
use tapegrad::{AttentionOptions, prelude::*};

use crate::timing::median;
use crate::{Bench, Result, Step, exact, rounded};

const HEADS: usize = 12;
const HEAD_SIZE: usize = 64;

pub fn by_length(bench: &Bench) -> Result<Vec<Value>> {
    let (device, mut rows) = (bench.rng.device(), Vec::new());
    for tokens in [1024, 2048, 4096, 8192, 16_384] {
        device.sync()?;
        device.reset_peak_bytes();
        let inputs = [(); 3].map(|()| bench.operand([1, HEADS, tokens, HEAD_SIZE]).requires_grad());
        let mut row = if let Some(count) = bench.exact_steps {
            exact::checksums(count, || gradients(&inputs).into(), device)?
        } else {
            let mut step: Step = Box::new(move || Ok(gradients(&inputs)[0].slice(s![0, 0, 0, 0])));
            let seconds = median(&mut step, device)?.seconds;
            let peak_mib = device.stats().peak_bytes >> 20;
            bench.profile(&mut step, &format!("-{tokens}"))?;
            json!({ "median_ms": rounded(1e3 * seconds), "peak_mib": peak_mib })
        };
        row["tokens"] = tokens.into();
        rows.push(row);
    }
    Ok(rows)
}

/// Starts the work for the gradients of the queries, keys and values.
fn gradients([q, k, v]: &[Tensor; 3]) -> [Tensor; 3] {
    let mixed = q.scaled_dot_product_attention(k, v, &AttentionOptions::new().causal(true));
    let gradients = mixed.to_dtype(DType::F32).square().sum(..).backward();
    q.device().flush();
    [q, k, v].map(|input| gradients[input].clone())
}
