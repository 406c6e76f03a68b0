//! Normalisation layers.

use smallvec::smallvec;

use super::optional::kept;
use super::projections::LastAxisNorm;
use crate::ir::Norm;
use crate::module::expose;
use crate::ops::NormParts;
use crate::ops::autocast::precise_dtype;
use crate::{Device, Module, Param, Tensor, Visitor};

/// Divides the last axis by its root mean square, and scales it by a weight.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    /// `[width]`
    pub weight: Option<Param>,
    width: usize,
    eps: Option<f64>,
    /// Gemma stores the weight less one.
    is_zero_centered: bool,
}

impl RmsNorm {
    /// A layer whose weight starts at ones.
    #[track_caller]
    pub fn new(width: usize, device: &Device) -> Self {
        let weight = Some(Param::new(Tensor::ones([width], device)));
        Self { weight, width, eps: None, is_zero_centered: false }
    }

    pub(crate) fn zero_centered(self) -> Self {
        let weight = self.weight.map(|ones| Param::new(ones.value().zeros_like()));
        Self { weight, is_zero_centered: true, ..self }
    }

    /// Sets whether the layer keeps its weight, as it does by default.
    #[must_use]
    #[track_caller]
    pub fn elementwise_affine(self, is_affine: bool) -> Self {
        Self { weight: kept("elementwise_affine", is_affine, self.weight), ..self }
    }

    /// Sets what is added to the mean square. The default is the epsilon of the dtype that it computes
    /// in: 2.2e-16 for f64, and 1.19e-7 for all others.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(checked_eps(eps)), ..self }
    }

    /// From `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expect_width("RmsNorm", x, self.width);
        let weight = self.weight.as_ref().map(Param::value);
        let output = match weight {
            // A half would round most of the weight away.
            Some(weight) if self.is_zero_centered => (x.widened())
                .rms_norm(Some(&(weight.widened() + 1)), self.eps_for(x))
                .to_dtype(precise_dtype(x.dtype())),
            weight => x.rms_norm(weight.as_ref(), self.eps_for(x)),
        };
        expose(self, "output", output)
    }

    fn eps_for(&self, x: &Tensor) -> f64 {
        self.eps.unwrap_or_else(|| x.dtype().register().epsilon_and_largest().0)
    }
}

impl LastAxisNorm for RmsNorm {
    #[track_caller]
    fn normalize(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }

    fn parts(&self, x: &Tensor) -> Option<NormParts> {
        let parameters =
            smallvec![self.weight.as_ref().filter(|_| !self.is_zero_centered)?.value()];
        Some(NormParts { norm: Norm::Rms, parameters, eps: self.eps_for(x) })
    }
}

impl Module for RmsNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight", &self.weight);
        visitor.setting(self.weight.as_ref(), "eps", self.eps);
    }
}

/// Gives the last axis a mean of 0 and a variance of 1, and then scales and shifts it.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// `[width]`
    pub weight: Option<Param>,
    /// `[width]`
    pub bias: Option<Param>,
    width: usize,
    eps: f64,
}

impl LayerNorm {
    /// A layer whose weight starts at ones, and its bias at zeros.
    #[track_caller]
    pub fn new(width: usize, device: &Device) -> Self {
        let [weight, bias] = scale_and_shift(width, device);
        Self { weight, bias, width, eps: 1e-5 }
    }

    /// Sets whether the layer keeps its weight and its bias, as it does by default.
    #[must_use]
    #[track_caller]
    pub fn elementwise_affine(self, is_affine: bool) -> Self {
        let weight = kept("elementwise_affine", is_affine, self.weight);
        Self { weight, bias: self.bias.filter(|_| is_affine), ..self }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: checked_eps(eps), ..self }
    }

    /// From `[.., width]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expect_width("LayerNorm", x, self.width);
        let [weight, bias] = values([&self.weight, &self.bias]);
        expose(self, "output", x.layer_norm(weight.as_ref(), bias.as_ref(), self.eps))
    }
}

impl LastAxisNorm for LayerNorm {
    #[track_caller]
    fn normalize(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }

    fn parts(&self, _: &Tensor) -> Option<NormParts> {
        let parameters = smallvec![self.weight.as_ref()?.value(), self.bias.as_ref()?.value()];
        Some(NormParts { norm: Norm::Layer, parameters, eps: self.eps })
    }
}

impl Module for LayerNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
        visitor.setting(self.weight.as_ref(), "eps", Some(self.eps));
    }
}

/// Gives each group of channels of each example a mean of 0 and a variance of 1, and then scales and
/// shifts each channel.
#[derive(Clone, Debug)]
pub struct GroupNorm {
    /// `[channels]`
    pub weight: Option<Param>,
    /// `[channels]`
    pub bias: Option<Param>,
    groups: usize,
    channels: usize,
    eps: f64,
}

impl GroupNorm {
    /// A layer whose weight starts at ones, and its bias at zeros.
    #[track_caller]
    pub fn new(groups: usize, channels: usize, device: &Device) -> Self {
        let divides = groups > 0 && channels.is_multiple_of(groups);
        check_value!(divides, "GroupNorm: {channels} channels do not divide into {groups} groups");
        let [weight, bias] = scale_and_shift(channels, device);
        Self { weight, bias, groups, channels, eps: 1e-5 }
    }

    /// Sets whether the layer keeps its weight and its bias, as it does by default.
    #[must_use]
    #[track_caller]
    pub fn affine(self, is_affine: bool) -> Self {
        let weight = kept("affine", is_affine, self.weight);
        Self { weight, bias: self.bias.filter(|_| is_affine), ..self }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: checked_eps(eps), ..self }
    }

    /// From `[batch, channels, ..]` to the same shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let [weight, bias] = values([&self.weight, &self.bias]);
        expect_channels("GroupNorm", x, self.channels, [&weight, &bias]);
        let parts = [&per_channel(weight, 1, x), &per_channel(bias, 0, x)];
        let output = x.group_normalized(self.groups, parts, self.eps, precise_dtype(x.dtype()));
        expose(self, "output", output)
    }
}

impl Module for GroupNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
        visitor.setting(self.weight.as_ref(), "groups", Some(self.groups));
        visitor.setting(self.weight.as_ref(), "eps", Some(self.eps));
    }
}

/// Gives each channel of each example a mean of 0 and a variance of 1. It keeps no running statistics.
///
/// It stands for PyTorch's `InstanceNorm1d`, `InstanceNorm2d` and `InstanceNorm3d`.
#[derive(Clone, Debug)]
pub struct InstanceNorm {
    /// `[channels]`
    pub weight: Option<Param>,
    /// `[channels]`
    pub bias: Option<Param>,
    channels: usize,
    eps: f64,
    device: Device,
}

impl InstanceNorm {
    /// A layer with no parameters, as in PyTorch.
    #[track_caller]
    pub fn new(channels: usize, device: &Device) -> Self {
        check_value!(channels > 0, "InstanceNorm: needs a channel");
        Self { weight: None, bias: None, channels, eps: 1e-5, device: device.clone() }
    }

    /// Sets whether it then scales and shifts each channel, by a new weight of ones and a bias of zeros.
    #[must_use]
    #[track_caller]
    pub fn affine(self, is_affine: bool) -> Self {
        let [weight, bias] =
            if is_affine { scale_and_shift(self.channels, &self.device) } else { [None, None] };
        Self { weight, bias, ..self }
    }

    /// Sets what is added to the variance. The default is 1e-5.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: checked_eps(eps), ..self }
    }

    /// From `[batch, channels, ..]` to the same shape. The batch axis cannot be left out.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let ([weight, bias], shape) = (values([&self.weight, &self.bias]), x.shape());
        expect_channels("InstanceNorm", x, self.channels, [&weight, &bias]);
        let has_spread = shape[2..].iter().product::<usize>() != 1;
        check_shape!(
            has_spread,
            "InstanceNorm: needs more than one value a channel, but the input is {shape:?}"
        );
        let parts = [&per_channel(weight, 1, x), &per_channel(bias, 0, x)];
        expose(self, "output", x.group_normalized(self.channels, parts, self.eps, x.dtype()))
    }
}

impl Module for InstanceNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
        visitor.setting(self.weight.as_ref(), "eps", Some(self.eps));
    }
}

#[track_caller]
pub(super) fn scale_and_shift(size: usize, device: &Device) -> [Option<Param>; 2] {
    [Tensor::ones([size], device), Tensor::zeros([size], device)].map(|x| Some(Param::new(x)))
}

pub(super) fn values(params: [&Option<Param>; 2]) -> [Option<Tensor>; 2] {
    params.map(|param| param.as_ref().map(Param::value))
}

#[track_caller]
pub(super) fn checked_eps(eps: f64) -> f64 {
    check_value!(eps >= 0.0, "eps must not be negative, but is {eps}");
    eps
}

#[track_caller]
fn expect_width(layer: &str, x: &Tensor, width: usize) {
    let shape = x.shape();
    check_shape!(shape.ends_with(&[width]), "{layer}: input {shape:?} is not [.., {width}]");
}

#[track_caller]
pub(super) fn expect_channels(op: &str, x: &Tensor, channels: usize, parts: [&Option<Tensor>; 2]) {
    x.expect_float(op);
    let (fits, shape) = (x.shape().get(1) == Some(&channels), x.shape());
    check_shape!(fits, "{op}: input {shape:?} is not [batch, {channels}, ..]");
    for part in parts.into_iter().flatten() {
        x.expect_mixable_floats(op, part);
        check_shape!(part.shape() == [channels], "{op}: {part:?} does not fit {channels} channels");
    }
}

/// `values`, or else `neutral` for each channel: widened, and shaped to broadcast against `x`.
#[track_caller]
pub(super) fn per_channel(values: Option<Tensor>, neutral: i64, x: &Tensor) -> Tensor {
    let shape = [&x.shape()[1..2], &vec![1; x.ndim() - 2]].concat();
    match values {
        Some(values) => values.widened().reshape(shape),
        None => Tensor::constant(neutral.into(), x.dtype().register(), &shape, x.device()),
    }
}
