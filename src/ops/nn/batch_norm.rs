//! Batch normalisation in training, as one node of the tape that saves only its input.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Dims, Expr, Func, Moment, Reducer};
use crate::tensor::Array;

/// One example in this many gives a first estimate of the mean.
const SAMPLE: usize = 16;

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
        // A large mean would be rounded, so it comes in two parts. The first, that of a sample, is
        // within √SAMPLE standard deviations of it.
        let sample = x.narrow(0, 0, x.shape()[0].div_ceil(SAMPLE));
        let mean = sample.average(&axes);
        let remainder = (&x - &mean).average(&axes);
        let deviation =
            (&x - &mean - &remainder).moment(Moment::root_mean_square(x.terms(&axes)), &axes);
        let output =
            apply_fused(BatchNorm { eps }, &[self, weight, bias, &mean, &remainder, &deviation]);
        let statistics = [mean + remainder, deviation.square()];
        (output, statistics.map(|each| each.with_shape(&[each.numel()])))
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

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let &[x, weight, bias, mean, remainder, deviation] = inputs else {
            unreachable!("it has six inputs")
        };
        // What is the same for a whole channel is found first, since each such value that a large kernel
        // reads costs it a division for the address.
        let by_channel =
            [deviation, &deviation.scalar_like(self.eps.sqrt()), remainder, weight, bias];
        let [invstd, gain, offset] =
            Array::map(by_channel, |[deviation, floor, remainder, weight, bias]| {
                // 1 / √(deviation² + eps), where the square may be out of range.
                let larger = deviation.with(Func::Maximum, floor);
                let ratio = deviation.with(Func::Minimum, floor) / larger;
                let invstd = (ratio.literal(1) + ratio * ratio).apply(Func::Rsqrt) / larger;
                [invstd, invstd * weight, bias - remainder * invstd * weight]
            });
        let [output] = Array::map([x, mean, &gain, &offset], |[x, mean, gain, offset]| {
            [((x.widened() - mean) * gain + offset).cast_like(x)]
        });
        Some((output, vec![invstd, gain]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (x, weight, mean, remainder) = (inputs[0], inputs[1], inputs[3], inputs[4]);
        let (invstd, gain) = (&residuals[0], &residuals[1]);
        let [products] = Array::map([grad, x, mean, invstd], |[grad, x, mean, invstd]| {
            [grad.widened() * ((x.widened() - mean) * invstd)]
        });
        let axes = across_channels(x.shape().len());
        let [rough, of_bias] =
            [products, grad.widened()].map(|terms| terms.reduce(Reducer::Sum, &axes));
        let inverse_count = mean.scalar_like(mean.count() as f64 / x.count() as f64);
        let [of_weight, coefficient, constant] = Array::map(
            [&rough, &of_bias, remainder, invstd, &inverse_count],
            |[rough, total, remainder, invstd, inverse_count]| {
                let shift = remainder * invstd;
                let along = rough - shift * total;
                [along, along * inverse_count * invstd, (total - shift * along) * inverse_count]
            },
        );
        let [of_x] = Array::map([grad, x, mean, &coefficient, &constant, gain], |arguments| {
            let [grad, x, mean, coefficient, constant, gain] = arguments.map(Expr::widened);
            [((grad - ((x - mean) * coefficient + constant)) * gain).cast_like(arguments[1])]
        });
        Some(vec![of_x, of_weight.reshape(weight.shape()), of_bias.reshape(weight.shape())])
    }
}
