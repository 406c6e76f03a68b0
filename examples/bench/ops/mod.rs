//! Single ops, each for its value and its gradients. `scripts/torch_ops_bench.py` times PyTorch on the rows that this gives.

mod table;

use serde::Serialize;
use serde_json::{Value, json};
use tapegrad::BackwardOptions;
use tapegrad::prelude::*;

use crate::timing::median_in_rounds_of;
use crate::{Bench, Result, Step, computed, rounded};
use table::{OPS, Op};

/// Short, since there are many ops.
const ROUND_SECONDS: f64 = 0.02;

/// Uniform values, and their shape.
#[derive(Clone, Copy, Serialize)]
pub enum Input {
    Between(f64, f64, &'static [usize]),
    Below(i64, &'static [usize]),
}

impl Input {
    fn draw(&self, rng: &Generator) -> Tensor {
        match *self {
            Self::Between(low, high, shape) => {
                (low + (high - low) * Tensor::rand(shape, rng)).requires_grad()
            }
            Self::Below(end, shape) => Tensor::randint(0, end, shape, rng),
        }
    }
}

fn steps(inputs: &[Input], op: Op, rng: Generator) -> Step {
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.draw(&rng)));
    let sample = op(&inputs, &rng);
    let upstream = sample.is_tracked().then(|| sample.detach().randn_like(&rng));
    Box::new(move || {
        let output = op(&inputs, &rng);
        let _gradients = upstream
            .as_ref()
            .map(|upstream| output.backward_with(&BackwardOptions::new().upstream(upstream)));
        Ok(computed(output.detach()))
    })
}

/// A row for each op whose name is among `names`, or for all if there are none.
pub fn measure(names: &[String], bench: &Bench) -> Result<Vec<Value>> {
    if let Some(name) = names.iter().find(|name| OPS.iter().all(|op| op.0 != *name)) {
        return Err(format!(
            "there is no op {name}; choose among {:?}",
            Vec::from_iter(OPS.iter().map(|op| op.0))
        )
        .into());
    }
    let (device, mut rows) = (bench.rng.device(), Vec::new());
    for &(name, inputs, torch, op) in
        OPS.iter().filter(|op| names.is_empty() || names.iter().any(|name| name == op.0))
    {
        let step = &mut steps(inputs, op, bench.rng.clone());
        device.sync()?;
        device.empty_cache();
        device.reset_peak_bytes();
        let held = device.stats().peak_bytes;
        drop(step()?);
        device.sync()?;
        let peak = device.stats().peak_bytes - held;
        let timing = median_in_rounds_of(ROUND_SECONDS, step, device)?;
        rows.push(json!({
            "op": name,
            "inputs": inputs,
            "torch": torch,
            "median_ms": rounded(1e3 * timing.seconds),
            "peak_mib": peak >> 20,
            "dispatches": timing.dispatches,
        }));
        bench.profile(step, &format!("-{name}"))?;
    }
    Ok(rows)
}
