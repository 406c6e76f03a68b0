//! Batch normalisation in training, as one node of the tape that saves only its input.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Dims, Expr, Func, Reducer};
use crate::tensor::Array;

impl Tensor {
    /// Normalises `[batch, channels, ..]` by its own statistics. The weight and the bias are widened, and
    /// broadcast against the channels. Also returns each channel's mean and variance, without history.
    #[track_caller]
    pub(crate) fn batch_normalized(
        &self,
        weight: &Self,
        bias: &Self,
        eps: f64,
    ) -> (Self, [Self; 2]) {
        let [mean, variance] = statistics(&self.detach().widened());
        let output = apply_fused(BatchNorm { eps }, &[self, weight, bias, &mean, &variance]);
        (output, [mean, variance].map(|each| each.with_shape(&[each.numel()])))
    }
}

fn across_channels(rank: usize) -> Dims {
    (0..rank).filter(|&axis| axis != 1).collect()
}

#[track_caller]
fn statistics(x: &Tensor) -> [Tensor; 2] {
    let axes = across_channels(x.ndim());
    let mean = x.mean_keepdim(&axes[..]);
    [mean.clone(), x.var(&axes[..], 0).with_shape(mean.shape())]
}

/// Of `x`, a weight, a bias, and the [`statistics`] of `x`, whose derivatives it includes.
struct BatchNorm {
    eps: f64,
}

impl Fused for BatchNorm {
    fn name(&self) -> &'static str {
        "batch_norm"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let x = inputs[0].widened();
        let [mean, variance] = statistics(&x);
        let scale = (variance + self.eps).rsqrt() * &inputs[1];
        ((x - mean) * scale + &inputs[2]).to_dtype(inputs[0].dtype())
    }

    fn forward(&self, inputs: &[&Array]) -> (Array, Residuals) {
        let &[x, weight, bias, mean, variance] = inputs else { unreachable!("it has five inputs") };
        let [spread] =
            Array::map([variance, &variance.scalar_like(self.eps)], |[variance, eps]| {
                [(variance + eps).apply(Func::Rsqrt)]
            });
        let [output] =
            Array::map([x, mean, &spread, weight, bias], |[x, mean, spread, weight, bias]| {
                [((x.widened() - mean) * (spread * weight) + bias).cast_like(x)]
            });
        (output, vec![spread])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let (x, weight, mean, spread) = (inputs[0], inputs[1], inputs[3], &residuals[0]);
        let [products] = Array::map([grad, x, mean, spread], |[grad, x, mean, spread]| {
            [grad.widened() * ((x.widened() - mean) * spread)]
        });
        let axes = across_channels(x.shape().len());
        let [of_weight, of_bias] =
            [products, grad.widened()].map(|terms| terms.reduce(Reducer::Sum, &axes));
        let share = mean.scalar_like(mean.count() as f64 / x.count() as f64);
        let arguments = [grad, x, mean, spread, weight, &of_weight, &of_bias, &share];
        let [of_x] = Array::map(arguments, |arguments| {
            let [grad, x, mean, spread, weight, along, total, share] = arguments.map(Expr::widened);
            let common_part = ((x - mean) * spread * along + total) * share;
            [((grad - common_part) * (spread * weight)).cast_like(arguments[1])]
        });
        vec![of_x, of_weight.reshape(weight.shape()), of_bias.reshape(weight.shape())]
    }
}
