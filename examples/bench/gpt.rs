//! Training steps of GPT-2, written out as a user would.

use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, nn};

use crate::training::{HIGH_LR, adamw, training};
use crate::{Bench, Step};

#[derive(Clone, Copy)]
pub struct Sizes {
    batch: usize,
    context: usize,
    vocabulary: usize,
    layers: usize,
    width: usize,
    heads: usize,
}

pub const MINI: Sizes =
    Sizes { batch: 16, context: 256, vocabulary: 256, layers: 4, width: 256, heads: 4 };
pub const GPT2: Sizes =
    Sizes { batch: 8, context: 1024, vocabulary: 50_257, layers: 12, width: 768, heads: 12 };

impl Sizes {
    pub fn steps(self, bench: &Bench) -> Step {
        let (rng, batch) = (&bench.rng, bench.scaled(self.batch));
        let (model, mut host_rng) = (Gpt::new(self, rng), StdRng::seed_from_u64(0));
        let [tokens, labels] = [(); 2].map(|()| {
            let draw = |_| host_rng.random_range(0..self.vocabulary as i32);
            let ids = Vec::from_iter((0..batch * self.context).map(draw));
            Tensor::from_slice(&ids, [batch, self.context], rng.device())
        });
        training(adamw(&model, HIGH_LR), bench, move || model.loss(&tokens, &labels))
    }
}

#[derive(Module)]
struct Gpt {
    tokens: nn::Embedding,
    positions: Param,
    blocks: Vec<Block>,
    norm: nn::LayerNorm,
}

impl Gpt {
    fn new(
        Sizes { context, vocabulary, layers, width, heads, .. }: Sizes,
        rng: &Generator,
    ) -> Self {
        let table = |rows| Param::new(0.02 * Tensor::randn([rows, width], rng));
        Self {
            tokens: nn::Embedding::from_weight(table(vocabulary)),
            positions: table(context),
            blocks: (0..layers).map(|_| Block::new(width, heads, rng)).collect(),
            norm: nn::LayerNorm::new(width, rng.device()),
        }
    }

    fn loss(&self, tokens: &Tensor, labels: &Tensor) -> Tensor {
        let x = self.tokens.forward(tokens) + self.positions.value();
        let x = self.blocks.iter().fold(x, |x, block| block.forward(&x));
        nn::linear_cross_entropy(&self.norm.forward(&x), &self.tokens.weight.value(), None, labels)
    }
}

#[derive(Module)]
struct Block {
    norms: [nn::LayerNorm; 2],
    attention: nn::MultiheadAttention,
    up: nn::Linear,
    down: nn::Linear,
}

impl Block {
    fn new(width: usize, heads: usize, rng: &Generator) -> Self {
        let mut attention = nn::MultiheadAttention::new(width, heads, rng).batch_first(true);
        // The twin in PyTorch starts them as it does any other.
        let bound = (width as f64).sqrt().recip();
        for param in attention.in_proj_weight().into_iter().chain(attention.in_proj_bias()) {
            nn::init::uniform(param, -bound, bound, rng);
        }
        attention.out_proj = nn::Linear::new(width, width, rng);
        Self {
            norms: [(); 2].map(|()| nn::LayerNorm::new(width, rng.device())),
            attention,
            up: nn::Linear::new(width, 4 * width, rng),
            down: nn::Linear::new(4 * width, width, rng),
        }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let (normed, causal) = (self.norms[0].forward(x), AttentionOptions::new().causal(true));
        let x = x + self.attention.forward(&normed, &normed, &normed, &causal);
        self.down.forward(&self.up.forward(&self.norms[1].forward(&x)).gelu_tanh()) + x
    }
}
