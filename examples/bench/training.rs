//! What the training workloads share: their step, and random indices.

use rand::prelude::*;
use tapegrad::optim;
use tapegrad::prelude::*;

use crate::{Bench, Mode, Result, Step};

pub const HIGH_LR: f64 = 1e-3;
pub const LOW_LR: f64 = 1e-4;

pub fn adamw(model: &impl Module, lr: f64) -> optim::AdamW {
    optim::AdamW::new(model, lr).weight_decay(0.01)
}

pub fn training(
    mut optimizer: optim::AdamW,
    bench: &Bench,
    mut loss: impl FnMut() -> Tensor + 'static,
) -> Step {
    let mut scaler =
        (bench.mode == Mode::Mixed).then(|| optim::LossScaler::new(bench.rng.device()));
    Box::new(move || {
        let loss = loss();
        optimizer.step(
            &scaler.as_mut().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss)),
        );
        Ok(loss)
    })
}

/// From the host, as a data set's are.
pub fn random_labels(count: usize, classes: usize, device: &Device) -> Tensor {
    let mut rng = StdRng::seed_from_u64(0);
    let labels = Vec::from_iter((0..count).map(|_| rng.random_range(0..classes as i32)));
    Tensor::from_slice(&labels, [count], device)
}

/// Also from the host, but in i64 and different at each call.
pub fn random_ids(below: usize, shape: &[usize], rng: &Generator) -> Result<Tensor> {
    let ids = Tensor::randint(0, below as i64, shape, rng).to_vec::<i64>()?;
    Ok(Tensor::from_slice(&ids, shape, rng.device()))
}
