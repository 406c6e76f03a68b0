//! Batch normalisation.

use super::norm::{expect_channels, per_channel, scale_and_shift};
use crate::autograd::expose;
use crate::{Buffer, Device, Module, Param, Tensor, TrainingMode};

const LAYER: &str = "BatchNorm";

/// Gives each channel a mean of 0 and a variance of 1 over the batch and all positions, and then scales
/// and shifts it. After [`Module::eval`] it uses the running statistics instead.
///
/// It stands for PyTorch's `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
#[derive(Clone, Debug, Module)]
pub struct BatchNorm {
    /// `[channels]`
    pub weight: Param,
    /// `[channels]`
    pub bias: Param,
    /// `[channels]`
    pub running_mean: Buffer,
    /// `[channels]`, of the unbiased variances.
    pub running_var: Buffer,
    num_batches_tracked: Buffer,
    eps: f64,
    momentum: Option<f64>,
    mode: TrainingMode,
}

impl BatchNorm {
    /// A layer whose weight starts at ones, and its bias at zeros.
    #[track_caller]
    pub fn new(channels: usize, device: &Device) -> Self {
        let [weight, bias] = scale_and_shift(channels, device);
        Self {
            running_mean: Buffer::new(bias.value()),
            running_var: Buffer::new(weight.value()),
            num_batches_tracked: Buffer::new(Tensor::full([], 0i64, device)),
            weight,
            bias,
            eps: 1e-5,
            momentum: Some(0.1),
            mode: TrainingMode::new(),
        }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        assert!(eps >= 0.0, "{LAYER}: eps must not be negative, but is {eps}");
        Self { eps, ..self }
    }

    /// Sets a batch's share of the running statistics: 0.1 by default. With `None` all count equally.
    #[must_use]
    #[track_caller]
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        let momentum = momentum.into();
        if let Some(share) = momentum.filter(|share| !(0.0..=1.0).contains(share)) {
            panic!("{LAYER}: momentum must be from 0 to 1, but is {share}");
        }
        Self { momentum, ..self }
    }

    /// From `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let [weight, bias] = [&self.weight, &self.bias].map(Param::value);
        expect_channels(LAYER, x, &weight);
        if self.mode.is_training() && x.numel() > 0 {
            let count = x.numel() / weight.numel();
            assert!(
                count > 1,
                "{LAYER}: training needs more than one value a channel, but the input is {:?}",
                x.shape()
            );
            let (output, [mean, variance]) =
                x.batch_normalized(&per_channel(&weight, x), &per_channel(&bias, x), self.eps);
            self.track(&mean, &(variance * (count as f64 / (count - 1) as f64)));
            return expose(self, "output", output);
        }
        let scale = (self.running_var.value().widened() + self.eps).rsqrt() * weight.widened();
        let centred = x.widened() - per_channel(&self.running_mean.value(), x);
        let output = centred * per_channel(&scale, x) + per_channel(&bias, x);
        expose(self, "output", output.to_dtype(x.dtype()))
    }

    #[track_caller]
    fn track(&self, mean: &Tensor, variance: &Tensor) {
        assert!(!mean.is_batched(), "{LAYER}: cannot update its statistics inside vmap; call eval");
        let batches = self.num_batches_tracked.value() + 1;
        let share = match self.momentum {
            Some(share) => mean.full_like(share),
            None => batches.to_dtype(mean.dtype()).reciprocal(),
        };
        let blend = |old: &Buffer, new: &Tensor| old.value() * (1.0 - &share) + new * &share;
        let updates = [
            (&self.running_mean, &blend(&self.running_mean, mean)),
            (&self.running_var, &blend(&self.running_var, variance)),
            (&self.num_batches_tracked, &batches),
        ];
        Buffer::update_all(LAYER, updates);
    }
}
