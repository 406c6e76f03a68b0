//! Batch normalisation in training, as one node of the tape that saves only its input.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Dims, Expr, Func, Moment, Reducer};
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
        let (x, axes) = (self.detach().widened(), across_channels(self.ndim()));
        // A large mean is rounded, so a second one finds what it missed.
        let mean = x.average(&axes);
        let missed = (&x - &mean).average(&axes);
        let deviation =
            (&x - &mean - &missed).moment(Moment::root_mean_square(x.terms(&axes)), &axes);
        let output =
            apply_fused(BatchNorm { eps }, &[self, weight, bias, &mean, &missed, &deviation]);
        (output, [mean, deviation.square()].map(|each| each.with_shape(&[each.numel()])))
    }
}

fn across_channels(rank: usize) -> Dims {
    (0..rank).filter(|&axis| axis != 1).collect()
}

/// Of `x`, a weight, a bias, and the mean of `x` in two parts and its standard deviation, whose
/// derivatives it includes.
struct BatchNorm {
    eps: f64,
}

impl Fused for BatchNorm {
    fn name(&self) -> &'static str {
        "batch_norm"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let axes = across_channels(inputs[0].ndim());
        let normal = inputs[0].widened().centred(&axes).over_root_mean_square(&axes, self.eps);
        (normal * &inputs[1] + &inputs[2]).to_dtype(inputs[0].dtype())
    }

    fn forward(&self, inputs: &[&Array]) -> (Array, Residuals) {
        let &[x, weight, bias, mean, missed, deviation] = inputs else {
            unreachable!("it has six inputs")
        };
        let floor = &deviation.scalar_like(self.eps.sqrt());
        let [spread, shift] =
            Array::map([deviation, floor, missed], |[deviation, floor, missed]| {
                // 1 / √(deviation² + eps), where the square may be out of range.
                let larger = deviation.with(Func::Maximum, floor);
                let ratio = deviation.with(Func::Minimum, floor) / larger;
                let spread = (ratio.literal(1) + ratio * ratio).apply(Func::Rsqrt) / larger;
                [spread, missed * spread]
            });
        let [output] = Array::map(
            [x, mean, &spread, &shift, weight, bias],
            |[x, mean, spread, shift, weight, bias]| {
                [(((x.widened() - mean) * spread - shift) * weight + bias).cast_like(x)]
            },
        );
        (output, vec![spread, shift])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let (x, weight, mean, spread, shift) =
            (inputs[0], inputs[1], inputs[3], &residuals[0], &residuals[1]);
        let [products] =
            Array::map([grad, x, mean, spread, shift], |[grad, x, mean, spread, shift]| {
                [grad.widened() * ((x.widened() - mean) * spread - shift)]
            });
        let axes = across_channels(x.shape().len());
        let [of_weight, of_bias] =
            [products, grad.widened()].map(|terms| terms.reduce(Reducer::Sum, &axes));
        // Apart, which keeps the next kernel within WebGPU's eight buffers.
        let [rest] = Array::map([&of_bias, shift, &of_weight], |[total, shift, along]| {
            [total - shift * along]
        });
        let share = mean.scalar_like(mean.count() as f64 / x.count() as f64);
        let arguments = [grad, x, mean, spread, weight, &of_weight, &rest, &share];
        let [of_x] = Array::map(arguments, |arguments| {
            let [grad, x, mean, spread, weight, along, rest, share] = arguments.map(Expr::widened);
            let common_part = ((x - mean) * spread * along + rest) * share;
            [((grad - common_part) * (spread * weight)).cast_like(arguments[1])]
        });
        vec![of_x, of_weight.reshape(weight.shape()), of_bias.reshape(weight.shape())]
    }
}
