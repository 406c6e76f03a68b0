//! Batch normalisation.

use super::norm::{expect_channels, per_channel, scale_and_shift, values};
use super::optional::kept;
use crate::module::expose;
use crate::{Buffer, Device, Module, Param, Tensor, TrainingMode, Visitor};

const LAYER: &str = "BatchNorm";

/// Gives each channel a mean of 0 and a variance of 1 over the batch and all positions, and then scales
/// and shifts it. After [`ModuleExt::eval`](crate::ModuleExt::eval) it uses the running statistics instead.
/// A batch that would make those infinite or NaN leaves them as they are.
///
/// It stands for PyTorch's `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// `[channels]`
    pub weight: Option<Param>,
    /// `[channels]`
    pub bias: Option<Param>,
    /// `[channels]`
    pub running_mean: Option<Buffer>,
    /// `[channels]`, of the unbiased variances.
    pub running_var: Option<Buffer>,
    num_batches_tracked: Option<Buffer>,
    channels: usize,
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
            running_mean: Some(Buffer::new(Tensor::zeros([channels], device))),
            running_var: Some(Buffer::new(Tensor::ones([channels], device))),
            num_batches_tracked: Some(Buffer::new(Tensor::full([], 0i64, device))),
            weight,
            bias,
            channels,
            eps: 1e-5,
            momentum: Some(0.1),
            mode: TrainingMode::new(),
        }
    }

    /// Sets whether the layer keeps its weight and its bias, as it does by default.
    #[must_use]
    #[track_caller]
    pub fn affine(self, is_affine: bool) -> Self {
        let weight = kept("affine", is_affine, self.weight);
        Self { weight, bias: self.bias.filter(|_| is_affine), ..self }
    }

    /// Sets whether the layer keeps running statistics, as it does by default. Without them it uses the
    /// batch's own after [`ModuleExt::eval`](crate::ModuleExt::eval) too.
    #[must_use]
    #[track_caller]
    pub fn track_running_stats(self, is_tracking: bool) -> Self {
        const OPTION: &str = "track_running_stats";
        Self {
            running_mean: kept(OPTION, is_tracking, self.running_mean),
            running_var: kept(OPTION, is_tracking, self.running_var),
            num_batches_tracked: kept(OPTION, is_tracking, self.num_batches_tracked),
            ..self
        }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: super::norm::checked_eps(eps), ..self }
    }

    /// Sets a batch's share of the running statistics: 0.1 by default. With `None` all count equally.
    #[must_use]
    #[track_caller]
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        let momentum = momentum.into();
        if let Some(share) = momentum.filter(|share| !(0.0..=1.0).contains(share)) {
            mistake!(Value, "{LAYER}: momentum must be from 0 to 1, but is {share}");
        }
        Self { momentum, ..self }
    }

    /// From `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let [weight, bias] = values([&self.weight, &self.bias]);
        expect_channels(LAYER, x, self.channels, [&weight, &bias]);
        let (weight, bias) = (per_channel(weight, 1, x), per_channel(bias, 0, x));
        let running = self.running();
        if x.numel() > 0 && (self.mode.is_training() || running.is_none()) {
            let count = x.numel() / self.channels;
            check_shape!(
                count > 1,
                "{LAYER}: a batch's statistics need more than one value a channel, but the input is {:?}",
                x.shape()
            );
            let (output, [mean, variance]) = x.batch_normalized(&weight, &bias, self.eps);
            if let Some(running) = running {
                self.track(running, &mean, &(variance * (count as f64 / (count - 1) as f64)));
            }
            return expose(self, "output", output);
        }
        let mean = per_channel(running.map(|[mean, ..]| mean.value()), 0, x);
        let variance = per_channel(running.map(|[_, variance, _]| variance.value()), 1, x);
        let output = (x.widened() - mean) * ((variance + self.eps).rsqrt() * weight) + bias;
        expose(self, "output", output.to_dtype(x.dtype()))
    }

    /// The running mean, the running variance, and the count of batches.
    fn running(&self) -> Option<[&Buffer; 3]> {
        let (mean, variance) = (self.running_mean.as_ref()?, self.running_var.as_ref()?);
        Some([mean, variance, self.num_batches_tracked.as_ref()?])
    }

    #[track_caller]
    fn track(&self, running: [&Buffer; 3], mean: &Tensor, variance: &Tensor) {
        check_usage!(
            !mean.is_batched(),
            "{LAYER}: cannot update its statistics inside vmap; call eval"
        );
        Buffer::update_all(LAYER, running, |[running_mean, running_var, batches]| {
            let batches = batches + 1;
            let share = match self.momentum {
                Some(share) => mean.full_like(share),
                None => batches.to_dtype(mean.dtype()).reciprocal(),
            };
            let blend = |old: &Tensor, new: &Tensor| old * (1.0 - &share) + new * &share;
            [blend(running_mean, mean), blend(running_var, variance), batches]
        });
    }
}

impl Module for BatchNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
        visitor.field("running_mean", &self.running_mean);
        visitor.field("running_var", &self.running_var);
        visitor.field("num_batches_tracked", &self.num_batches_tracked);
        visitor.field("mode", &self.mode);
        let bearer = self.weight.as_ref().or(self.running_var.as_ref().map(Buffer::as_param));
        visitor.setting(bearer, "eps", Some(self.eps));
    }
}
