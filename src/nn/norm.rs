//! Normalisation layers.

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
        x.rms_norm(&self.weight.value(), self.eps)
    }
}
