//! The transformer block of BERT and of ViT, under each family's names.

use super::blank;
use super::config::{Checked, Nonlinearity};
use crate::module::expose;
use crate::nn::{Dropout, LayerNorm, Linear, join_heads, project_plain, split_heads};
use crate::{AttentionOptions, Generator, Module, Tensor, Visitor};

/// A family's layout, and the paths of a block's layers in it.
#[derive(Debug)]
pub(super) struct Layout {
    /// To the queries, the keys and the values, or one to them all.
    pub inputs: &'static [&'static str],
    pub output: &'static str,
    pub mlp: [&'static str; 2],
    pub norms: [&'static str; 2],
    /// Whether each norm begins its branch, rather than following its sum.
    pub is_norm_first: bool,
}

pub(super) struct BlockConfig {
    pub width: usize,
    pub heads: usize,
    pub hidden: usize,
    pub has_input_bias: bool,
    pub nonlinearity: Nonlinearity,
    pub eps: f64,
    /// Of attention's weights, of its branch, and of the MLP's.
    pub dropout: [f64; 3],
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    layout: &'static Layout,
    inputs: Vec<Linear>,
    output: Linear,
    mlp: [Linear; 2],
    norms: [LayerNorm; 2],
    dropout: [Dropout; 3],
    heads: usize,
    nonlinearity: Nonlinearity,
}

impl Block {
    /// `count` of them, with weights of zero.
    pub fn stack(
        count: usize,
        layout: &'static Layout,
        config: &BlockConfig,
        rng: &Generator,
    ) -> Checked<Vec<Self>> {
        let (&BlockConfig { width, heads, hidden, .. }, device) = (config, rng.device());
        if !width.is_multiple_of(heads) {
            return Err(format!(
                "num_attention_heads is {heads}, which does not divide the width of {width}"
            ));
        }
        let input = |_| {
            blank::linear(width, 3 * width / layout.inputs.len(), config.has_input_bias, device)
        };
        let block = |_| Self {
            layout,
            inputs: layout.inputs.iter().map(input).collect(),
            output: blank::linear(width, width, true, device),
            mlp: [
                blank::linear(width, hidden, true, device),
                blank::linear(hidden, width, true, device),
            ],
            norms: [(); 2].map(|()| LayerNorm::new(width, device).eps(config.eps)),
            dropout: config.dropout.map(|rate| Dropout::new(rate, rng)),
            heads,
            nonlinearity: config.nonlinearity,
        };
        Ok((0..count).map(block).collect())
    }

    /// From `[batch, positions, width]` to the same shape.
    pub fn forward(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let [first, second] = &self.norms;
        let output = if self.layout.is_norm_first {
            let x = x + self.attend(&first.forward(x), options);
            &x + self.feed_forward(&second.forward(&x))
        } else {
            let x = first.forward(&(x + self.attend(x, options)));
            second.forward(&(&x + self.feed_forward(&x)))
        };
        expose(self, "output", output)
    }

    fn attend(&self, x: &Tensor, options: &AttentionOptions) -> Tensor {
        let parts = match &self.inputs[..] {
            [query, key, value] => project_plain(x, [query, key, value]).into(),
            joined => joined[0].forward(x).chunk(3, -1),
        };
        let [q, k, v] = [0, 1, 2].map(|part| split_heads(&parts[part], self.heads));
        let mixed =
            q.scaled_dot_product_attention(&k, &v, &self.dropout[0].of_weights(options.clone(), x));
        self.dropout[1].forward(&self.output.forward(&join_heads(&mixed)))
    }

    fn feed_forward(&self, x: &Tensor) -> Tensor {
        let [up, down] = &self.mlp;
        self.dropout[2].forward(&down.forward(&(self.nonlinearity.0)(&up.forward(x))))
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor) {
        let Layout { inputs, output, mlp, norms, .. } = self.layout;
        let names = inputs.iter().chain([output]).chain(mlp);
        let layers = self.inputs.iter().chain([&self.output]).chain(&self.mlp);
        names.zip(layers).for_each(|(name, layer)| visitor.field(name, layer));
        norms.iter().zip(&self.norms).for_each(|(name, norm)| visitor.field(name, norm));
        visitor.field("dropout", &self.dropout);
    }
}
