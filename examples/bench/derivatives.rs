//! Per-example gradients, and activation checkpointing.

use serde_json::{Value, json};
use tapegrad::autograd::{Weights, checkpoint, grad, vmap, with_weights};
use tapegrad::prelude::*;

use crate::compute::{Block, Call, Mlp, ffn};
use crate::timing::{median, timed};
use crate::{Bench, Result, Step, exact, rounded};

const DEEP_BLOCKS: usize = 24;

/// The gradient of `mlp` for each example of its batch, by `vmap` and by a loop of `backward`.
pub fn per_sample(bench: &Bench) -> Result<Vec<Value>> {
    let rng = &bench.rng;
    let mlp = std::rc::Rc::new(Mlp::new(Mlp::BATCH, rng));
    if let Some(count) = bench.exact_steps {
        return exact_rows(
            [("vmap", by_vmap as fn(&Mlp) -> _), ("loop", by_loop)],
            rng.device(),
            |method| exact::checksums(count, || method(&mlp), rng.device()),
        );
    }
    let [batched, looped] = [by_vmap, by_loop].map(|method| {
        let mlp = mlp.clone();
        Box::new(move || Ok(last_element(&method(&mlp)))) as Step
    });
    let [batched, looped] = [batched, looped].map(|mut step| median(&mut step, rng.device()));
    let (batched, looped) = (batched?, looped?);
    Ok(vec![json!({
        "median_ms": rounded(1e3 * batched.seconds),
        "dispatches": batched.dispatches,
        "loop_ms": rounded(1e3 * looped.seconds),
        "loop_dispatches": looped.dispatches,
        "speedup": rounded(looped.seconds / batched.seconds),
        "last_element": [batched.last_result, looped.last_result],
    })])
}

fn by_vmap(mlp: &Mlp) -> Vec<Tensor> {
    let weights = Weights::of(&mlp.layers).map_leaves(Tensor::detach);
    let gradient = |(x, label): &(Tensor, Tensor)| {
        grad(|weights| with_weights(weights, || mlp.loss(x, label)))(&weights)
    };
    vmap(gradient)(&(mlp.x.clone(), mlp.labels.clone())).leaves()
}

/// The results are not stacked, which would cost the loop a second pass over them.
fn by_loop(mlp: &Mlp) -> Vec<Tensor> {
    let (params, mut all) = (mlp.layers.parameters(), Vec::new());
    for (x, label) in mlp.x.unbind(0).iter().zip(mlp.labels.unbind(0)) {
        let gradients = mlp.loss(x, &label).backward();
        all.extend(params.iter().map(|param| gradients[param].clone()));
    }
    all
}

/// Starts the work for all of `gradients`.
fn last_element(gradients: &[Tensor]) -> Tensor {
    let last = gradients.last().expect("the model has parameters");
    last.device().flush();
    last.slice(vec![(-1).into(); last.ndim()])
}

/// Training steps of a deep `ffn`, with a checkpoint around each block and with none.
pub fn checkpointing(bench: &Bench) -> Result<Vec<Value>> {
    let device = bench.rng.device();
    let steps = |call: Call| {
        let rng = Generator::from_state(bench.rng.state(), device);
        ffn(DEEP_BLOCKS, call, &Bench { rng, ..bench.clone() })
    };
    let checkpointed: Call = |block, x| checkpoint(|| block.forward(x));
    if let Some(count) = bench.exact_steps {
        return exact_rows(
            [("checkpoint", checkpointed), ("plain", Block::forward)],
            device,
            |call| exact::losses(count, &mut steps(call), device),
        );
    }
    let measure = |call: Call| -> Result<(f64, f64, f32)> {
        let mut step = steps(call);
        let (_, second_loss) = timed(&mut step, 2)?;
        // What rests between steps is the weights, the optimizer's state and the batch.
        let resting = device.stats().live_bytes;
        device.reset_peak_bytes();
        let seconds = median(&mut step, device)?.seconds;
        Ok((
            seconds,
            (device.stats().peak_bytes - resting) as f64 / f64::from(1 << 20),
            second_loss,
        ))
    };
    let (checkpointed, plain) = (measure(checkpointed)?, measure(Block::forward)?);
    Ok(vec![json!({
        "median_ms": rounded(1e3 * checkpointed.0),
        "activation_mib": checkpointed.1.round(),
        "plain_ms": rounded(1e3 * plain.0),
        "plain_activation_mib": plain.1.round(),
        "saving": rounded(plain.1 / checkpointed.1),
        "second_loss": [checkpointed.2, plain.2],
    })])
}

/// A row of `--losses` for each named method.
fn exact_rows<M>(
    methods: [(&str, M); 2],
    device: &Device,
    row_of: impl Fn(M) -> Result<Value>,
) -> Result<Vec<Value>> {
    let named_row = |(name, method): (&str, M)| {
        device.reset_peak_bytes();
        let mut row = row_of(method)?;
        row["method"] = name.into();
        Ok(row)
    };
    methods.into_iter().map(named_row).collect()
}
