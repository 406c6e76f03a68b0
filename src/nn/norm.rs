//! Normalisation layers.

use crate::autograd::expose;
use crate::ops::autocast::{autocasts, precise_dtype};
use crate::{Device, Module, Param, Tensor};

/// Divides the last axis by its root mean square, and scales it by a weight.
#[derive(Clone, Debug, Module)]
pub struct RmsNorm {
    /// `[width]`
    pub weight: Param,
    eps: f64,
}

impl RmsNorm {
    /// A layer whose weight starts at ones.
    #[track_caller]
    pub fn new(width: usize, device: &Device) -> Self {
        Self { weight: Param::new(Tensor::ones([width], device)), eps: f32::EPSILON.into() }
    }

    /// Sets what is added to the mean square. The default is f32's epsilon, 1.19e-7.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// From `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expose(self, "output", x.rms_norm(&self.weight.value(), self.eps))
    }
}

/// Gives the last axis a mean of 0 and a variance of 1, and then scales and shifts it.
#[derive(Clone, Debug, Module)]
pub struct LayerNorm {
    /// `[width]`
    pub weight: Param,
    /// `[width]`
    pub bias: Option<Param>,
    eps: f64,
}

impl LayerNorm {
    /// A layer whose weight starts at ones, and its bias at zeros.
    #[track_caller]
    pub fn new(width: usize, device: &Device) -> Self {
        let bias = Some(Param::new(Tensor::zeros([width], device)));
        Self { bias, ..Self::without_bias(width, device) }
    }

    /// A layer with a weight alone.
    #[track_caller]
    pub fn without_bias(width: usize, device: &Device) -> Self {
        Self { weight: Param::new(Tensor::ones([width], device)), bias: None, eps: 1e-5 }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// From `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let bias = self.bias.as_ref().map(Param::value);
        expose(self, "output", x.layer_norm(Some(&self.weight.value()), bias.as_ref(), self.eps))
    }
}

/// Gives each group of channels of each example a mean of 0 and a variance of 1, and then scales and
/// shifts each channel.
#[derive(Clone, Debug, Module)]
pub struct GroupNorm {
    /// `[channels]`
    pub weight: Param,
    /// `[channels]`
    pub bias: Param,
    groups: usize,
    eps: f64,
}

impl GroupNorm {
    /// A layer whose weight starts at ones, and its bias at zeros.
    #[track_caller]
    pub fn new(groups: usize, channels: usize, device: &Device) -> Self {
        assert!(
            groups > 0 && channels.is_multiple_of(groups),
            "GroupNorm: {channels} channels do not divide into {groups} groups"
        );
        let [weight, bias] = scale_and_shift(channels, device);
        Self { weight, bias, groups, eps: 1e-5 }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// From `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let [weight, bias] = [&self.weight, &self.bias].map(Param::value);
        expect_channels("GroupNorm", x, &weight);
        let in_group = x.shape()[1..].iter().product::<usize>() / self.groups;
        let grouped = x.to_dtype(if autocasts([x]) { x.dtype() } else { x.dtype().register() });
        let grouped = grouped.reshape([x.shape()[0], self.groups, in_group]);
        let normal = grouped.layer_norm(None, None, self.eps).reshape(x.shape());
        let output = normal * per_channel(&weight, x) + per_channel(&bias, x);
        expose(self, "output", output.to_dtype(precise_dtype(x.dtype())))
    }
}

#[track_caller]
pub(super) fn scale_and_shift(channels: usize, device: &Device) -> [Param; 2] {
    [Param::new(Tensor::ones([channels], device)), Param::new(Tensor::zeros([channels], device))]
}

#[track_caller]
pub(super) fn expect_channels(layer: &str, x: &Tensor, weight: &Tensor) {
    x.expect_mixable_floats(layer, weight);
    assert!(
        x.shape().get(1) == weight.shape().first(),
        "{layer}: input {:?} is not [batch, {}, ..]",
        x.shape(),
        weight.numel()
    );
}

/// Widened, and shaped to broadcast against the channels of `x`.
pub(super) fn per_channel(values: &Tensor, x: &Tensor) -> Tensor {
    values.widened().reshape([&[values.numel()], &vec![1; x.ndim() - 2][..]].concat())
}
