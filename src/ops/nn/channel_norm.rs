//! Batch and group normalisation, each as one node of the tape that saves only its input.
//!
//! Both scale and shift each cell of `[batch, channels, ..]` as a whole. A cell is a channel of all the
//! examples for a batch norm, and of one example for a group norm.

use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Dims, Expr, Func, Moment, Reducer};
use crate::tensor::Array;
use crate::{DType, Tensor};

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
        let norm = ChannelNorm { groups: None, eps, dtype: self.dtype() };
        let (output, [mean, remainder, deviation]) = norm.of(self, weight, bias);
        let statistics = [mean + remainder, deviation.square()];
        (output, statistics.map(|each| each.with_shape(&[each.numel()])))
    }

    /// Normalises each example's `groups` of channels, into `dtype`. The weight and the bias are as for
    /// [`Self::batch_normalized`].
    #[track_caller]
    pub(crate) fn group_normalized(
        &self,
        groups: usize,
        [weight, bias]: [&Self; 2],
        eps: f64,
        dtype: DType,
    ) -> Self {
        ChannelNorm { groups: Some(groups), eps, dtype }.of(self, weight, bias).0
    }
}

/// Of `x`, a weight, a bias, and the mean of `x` in two parts and its standard deviation, whose
/// derivatives it includes.
#[derive(Clone, Copy)]
struct ChannelNorm {
    /// `None` for a batch norm.
    groups: Option<usize>,
    eps: f64,
    /// Of the output.
    dtype: DType,
}

impl ChannelNorm {
    #[track_caller]
    fn of(self, x: &Tensor, weight: &Tensor, bias: &Tensor) -> (Tensor, [Tensor; 3]) {
        let (shape, axes) = self.grouped(x.shape());
        let grouped = x.detach().with_shape(&shape);
        let statistics = grouped.moments(Moment::root_mean_square(grouped.terms(&axes)), &axes);
        let [mean, remainder, deviation] = &statistics;
        (apply_fused(self, &[x, weight, bias, mean, remainder, deviation]), statistics)
    }

    /// `shape` with an axis for any groups, and the axes that one statistic covers.
    fn grouped(self, shape: &[usize]) -> (Dims, Dims) {
        match self.groups {
            None => (shape.into(), self.within_cells(shape.len())),
            Some(groups) => {
                let grouped = [&[shape[0], groups, shape[1] / groups], &shape[2..]].concat();
                (grouped.into(), (2..=shape.len()).collect())
            }
        }
    }

    fn within_cells(self, rank: usize) -> Dims {
        self.groups.is_none().then_some(0).into_iter().chain(2..rank).collect()
    }

    /// A statistic, repeated for each cell of `x` that it covers.
    fn for_each_cell(self, statistic: &Array, x: &Array) -> Array {
        let mut cells = Dims::from_slice(x.shape());
        self.within_cells(cells.len()).iter().for_each(|&axis| cells[axis] = 1);
        statistic.expand(&self.grouped(&cells).0).reshape(&cells)
    }

    /// For each cell, the sum over the cells that share its statistics.
    fn summed_over_group(self, by_cell: &Array, x: &Array) -> Array {
        let (shape, axes) = self.grouped(by_cell.shape());
        self.for_each_cell(&by_cell.reshape(&shape).reduce(Reducer::Sum, &axes), x)
    }
}

impl Fused for ChannelNorm {
    fn name(&self) -> &'static str {
        if self.groups.is_some() { "group_norm" } else { "batch_norm" }
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (x, (shape, axes)) = (inputs[0].widened(), self.grouped(inputs[0].shape()));
        let normal = x.with_shape(&shape).centred(&axes).over_root_mean_square(&axes, self.eps);
        // `gradcheck` replays the op in f64.
        let dtype = if x.dtype() == DType::F64 { DType::F64 } else { self.dtype };
        (normal.with_shape(x.shape()) * &inputs[1] + &inputs[2]).to_dtype(dtype)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let &[x, weight, bias, mean, remainder, deviation] = inputs else {
            unreachable!("it has six inputs")
        };
        let [mean, remainder, deviation] =
            [mean, remainder, deviation].map(|statistic| self.for_each_cell(statistic, x));
        // What is the same for a whole cell is found first, to keep the large kernel short.
        let by_cell =
            [&deviation, &deviation.scalar_like(self.eps.sqrt()), &remainder, weight, bias];
        let [invstd, shift, gain, offset] =
            Array::map(by_cell, |[deviation, floor, remainder, weight, bias]| {
                // 1 / √(deviation² + eps), where the square may be out of range.
                let larger = deviation.with(Func::Maximum, floor);
                let ratio = deviation.with(Func::Minimum, floor) / larger;
                let invstd = (ratio.literal(1) + ratio * ratio).apply(Func::Rsqrt) / larger;
                let shift = remainder * invstd;
                [invstd, shift, invstd * weight, bias - shift * weight]
            });
        let [output] = Array::map([x, &mean, &gain, &offset], |[x, mean, gain, offset]| {
            [((x.widened() - mean) * gain + offset).cast(self.dtype)]
        });
        Some((output, vec![mean, invstd, shift]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (x, weight) = (inputs[0], inputs[1]);
        let [mean, invstd, shift] = residuals else { unreachable!("it has three residuals") };
        let [total, rough] =
            x.gradient_sums(grad, [mean, invstd], &self.within_cells(x.shape().len()));
        let [along, weighted_total, weighted_along] =
            Array::map([&total, &rough, shift, weight], |[total, rough, shift, weight]| {
                let along = rough - shift * total;
                [along, total * weight, along * weight]
            });
        let [of_group, along_group] =
            [weighted_total, weighted_along].map(|by_cell| self.summed_over_group(&by_cell, x));
        let inverse_count = mean.scalar_like(inputs[3].count() as f64 / x.count() as f64);
        let [coefficient, constant] = Array::map(
            [&of_group, &along_group, shift, invstd, &inverse_count],
            |[total, along, shift, invstd, inverse_count]| {
                [along * inverse_count * invstd, (total - shift * along) * inverse_count]
            },
        );
        let [of_x] = Array::map([x, grad, weight, mean, &coefficient, &constant, invstd], |own| {
            let [x, grad, weight, mean, coefficient, constant, invstd] = own.map(Expr::widened);
            [((grad * weight - ((x - mean) * coefficient + constant)) * invstd).cast_like(own[0])]
        });
        let [of_weight, of_bias] = [along, total]
            .map(|by_cell| by_cell.reduce(Reducer::Sum, &[0]).reshape(weight.shape()));
        Some(vec![of_x, of_weight, of_bias])
    }
}
