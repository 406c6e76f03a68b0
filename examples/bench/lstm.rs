//! Training steps of a two-layer LSTM: the library's, and one with a cell as a user would write it.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::training::{LOW_LR, adamw, training};
use crate::{Bench, Step};

const LAYERS: usize = 2;
const LENGTH: usize = 128;
const BATCH: usize = 64;
const WIDTH: usize = 512;

pub fn steps(bench: &Bench) -> Step {
    let model = nn::Lstm::new(WIDTH, WIDTH, &nn::RnnOptions::new().num_layers(LAYERS), &bench.rng);
    regression(model, bench, |model, x| model.forward(x, None).0)
}

pub fn steps_by_cell(bench: &Bench) -> Step {
    let projection = || nn::Linear::new(WIDTH, 4 * WIDTH, &bench.rng);
    let layers = Vec::from_iter(
        (0..LAYERS).map(|_| Layer { from_input: projection(), from_hidden: projection() }),
    );
    regression(layers, bench, |layers, x| {
        layers.iter().fold(x.clone(), |x, layer| layer.forward(&x))
    })
}

fn regression<M: Module + 'static>(
    model: M,
    bench: &Bench,
    forward: fn(&M, &Tensor) -> Tensor,
) -> Step {
    let [x, target] =
        [(); 2].map(|()| Tensor::randn([LENGTH, bench.scaled(BATCH), WIDTH], &bench.rng));
    training(adamw(&model, LOW_LR), bench, move || {
        nn::mse_loss(&forward(&model, &x).to_dtype(DType::F32), &target)
    })
}

#[derive(Module)]
struct Layer {
    from_input: nn::Linear,
    from_hidden: nn::Linear,
}

impl Layer {
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut hidden = Tensor::zeros([x.shape()[1], WIDTH], x.device());
        let (mut cell, mut outputs) = (hidden.clone(), Vec::new());
        for projected in self.from_input.forward(x).unbind(0) {
            let [input, forget, candidate, output] =
                (projected + self.from_hidden.forward(&hidden)).chunk_exact(-1);
            cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
            hidden = output.sigmoid() * cell.tanh();
            outputs.push(hidden.clone());
        }
        Tensor::stack(&outputs, 0)
    }
}
