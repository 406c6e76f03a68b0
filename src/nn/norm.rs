//! Normalisation layers.

use crate::autograd::expose;
use crate::{Device, Module, Param, Tensor};

/// Divides the last axis by its root mean square, and scales it by a weight.
#[derive(Debug, Module)]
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
#[derive(Debug, Module)]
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
