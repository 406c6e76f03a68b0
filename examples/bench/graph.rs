//! Training steps of a graph network, which gathers and scatters along fixed random edges.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::training::{LOW_LR, adamw, random_ids, training};
use crate::{Bench, Result, Step};

const NODES: usize = 170_000;
const EDGES: usize = 1_200_000;
const WIDTH: usize = 128;

/// The whole graph is the batch, so `--batch-scale` multiplies its nodes and its edges.
pub fn steps(bench: &Bench) -> Result<Step> {
    let (rng, [nodes, edges]) = (&bench.rng, [NODES, EDGES].map(|n| bench.scaled(n)));
    let layers = [(); 3].map(|()| nn::Linear::new(WIDTH, WIDTH, rng));
    let x = Tensor::randn([nodes, WIDTH], rng);
    let (sources, targets) = (random_ids(nodes, &[edges], rng)?, random_ids(nodes, &[edges], rng)?);
    Ok(training(adamw(&layers, LOW_LR), bench, move || {
        let features = layers.iter().fold(x.clone(), |x, layer| {
            let summed = x.index_add(0, &targets, &x.index_select(0, &sources));
            (layer.forward(&summed) / 8.0).relu()
        });
        features.to_dtype(DType::F32).square().mean(..)
    }))
}
