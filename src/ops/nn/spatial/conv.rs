//! The convolutions, and their options.

use super::convolution::Unrounded;
use crate::Tensor;
use crate::autograd::apply;
use crate::ir::{Conv, ConvRole as Role, Dims, Geometry, Spacing};
use crate::ops::arguments::PerAxis;
use crate::ops::autocast::{autocasts, exempt, product_dtype};
use crate::ops::checks::expect_countable;
use crate::ops::{PadMode, Sizes};

/// The stride, padding, dilation and groups of a convolution. The defaults are 1, 0, 1 and 1.
///
/// ```
/// use tapegrad::ConvOptions;
/// use tapegrad::prelude::*;
///
/// let device = Device::auto()?;
/// let (images, weight) = (Tensor::ones([8, 3, 32, 32], &device), Tensor::ones([16, 3, 3, 3], &device));
/// let features = images.conv2d(&weight, None, &ConvOptions::new().stride(2).padding([1, 0]));
/// assert_eq!(features.shape(), [8, 16, 16, 15]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ConvOptions {
    stride: PerAxis,
    /// `None` keeps the input's size.
    padding: Option<PerAxis>,
    /// `None` pads with zeros.
    padding_mode: Option<PadMode>,
    output_padding: PerAxis,
    dilation: PerAxis,
    pub(crate) groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            stride: PerAxis::All(1),
            padding: Some(PerAxis::All(0)),
            padding_mode: None,
            output_padding: PerAxis::All(0),
            dilation: PerAxis::All(1),
            groups: 1,
        }
    }
}

impl ConvOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how far apart the windows start.
    pub fn stride(self, stride: impl Sizes) -> Self {
        Self { stride: stride.per_axis(), ..self }
    }

    /// Sets how many zeros are added at both ends. A transposed convolution crops as many.
    pub fn padding(self, padding: impl Sizes) -> Self {
        Self { padding: Some(padding.per_axis()), ..self }
    }

    /// Pads so that the output has the input's size. It needs a stride of 1, and no transposition.
    pub fn same_padding(self) -> Self {
        Self { padding: None, ..self }
    }

    /// Pads with the input's own values, in place of zeros. A transposed convolution cannot.
    pub fn padding_mode(self, mode: PadMode) -> Self {
        Self { padding_mode: Some(mode), ..self }
    }

    /// Sets how much a transposed convolution adds to the end of its output.
    pub fn output_padding(self, output_padding: impl Sizes) -> Self {
        Self { output_padding: output_padding.per_axis(), ..self }
    }

    /// Sets how far apart a window's taps are.
    pub fn dilation(self, dilation: impl Sizes) -> Self {
        Self { dilation: dilation.per_axis(), ..self }
    }

    /// Divides the channels into groups that are convolved apart.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// What a layer saves with its weight, in one spelling however it was given.
    pub(crate) fn settings(&self) -> [(&'static str, String); 4] {
        let spelled = |sizes: &PerAxis| match sizes {
            PerAxis::Each(each) if each.iter().any(|size| *size != each[0]) || each.is_empty() => {
                format!("{each:?}")
            }
            PerAxis::Each(each) => each[0].to_string(),
            PerAxis::All(size) => size.to_string(),
        };
        let padding = self.padding.as_ref().map_or("same".into(), spelled);
        let [stride, dilation] = [&self.stride, &self.dilation].map(spelled);
        let mode = self.padding_mode.map_or("zeros".into(), |mode| format!("{mode:?}"));
        [("stride", stride), ("padding", padding), ("padding_mode", mode), ("dilation", dilation)]
    }

    /// Adds any padding that is not zeros to `x`, and takes it out of `geometry`.
    #[track_caller]
    pub(super) fn continue_edges(
        &self,
        op: &'static str,
        x: &Tensor,
        geometry: &mut [Geometry],
    ) -> Tensor {
        let Some(mode) = self.padding_mode else { return x.clone() };
        let widths = Vec::from_iter(geometry.iter().rev().flat_map(|along| along.padding));
        for along in geometry {
            (along.size, along.padding) = (along.padded_size(), [0; 2]);
        }
        x.continued(op, widths, mode)
    }

    #[track_caller]
    pub(super) fn expect_zeros(&self, op: &str) {
        check_value!(self.padding_mode.is_none(), "{op}: takes no padding_mode");
    }

    /// How the windows move along each spatial axis. `role` is the result's, and `shapes` are the
    /// input's and the weight's.
    #[track_caller]
    pub(super) fn geometry(
        &self,
        op: &str,
        axes: usize,
        role: Role,
        shapes: [&[usize]; 2],
    ) -> Vec<Geometry> {
        let steps = self.stride.resolve(op, "stride", axes, 1);
        let dilations = self.dilation.resolve(op, "dilation", axes, 1);
        let extras = self.output_padding.resolve(op, "output_padding", axes, 0);
        let paddings = match &self.padding {
            Some(padding) => Some(padding.resolve(op, "padding", axes, 0)),
            None if role == Role::Output && steps.iter().all(|&step| step == 1) => None,
            None => mistake!(Value, "{op}: same_padding needs a stride of 1, and no transposition"),
        };
        let mut geometry = Vec::new();
        for axis in 0..axes {
            let [size, taps] = shapes.map(|shape| shape[shape.len() - axes + axis]);
            let (step, dilation, extra) = (steps[axis], dilations[axis], extras[axis]);
            check_value!(
                extra == 0 || role == Role::Input && extra < step.max(dilation),
                "{op}: output_padding is for transposed convolutions, and must be less than the stride or the dilation"
            );
            let along = || {
                let extent = taps.checked_sub(1)?.checked_mul(dilation)?;
                let same = [extent / 2, extent.div_ceil(2)];
                let padding = paddings.as_ref().map_or(same, |each| [each[axis]; 2]);
                let added = padding[0] + padding[1];
                let (size, windows) = if role == Role::Output {
                    (size, size.checked_add(added)?.checked_sub(extent + 1)? / step + 1)
                } else {
                    let last = (size - 1).checked_mul(step)?.checked_add(extent + extra)?;
                    (last.checked_sub(added)? + 1, size)
                };
                Some(Geometry { size, padding, windows, taps, spacing: Spacing { step, dilation } })
            };
            let Some(along) = along() else {
                let [input, weight] = shapes;
                mistake!(
                    Shape,
                    "{op}: input {input:?} and weight {weight:?} leave no output, with this padding and dilation"
                );
            };
            geometry.push(along);
        }
        geometry
    }
}

impl Tensor {
    /// Convolves `[batch, in, length]` with a weight `[out, in / groups, taps]`, and adds a bias
    /// `[out]`. As in PyTorch the weight is not flipped, and the batch axis may be left out.
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: &ConvOptions) -> Self {
        self.convolve("conv1d", 1, Role::Output, weight, bias, options)
    }

    /// [`Tensor::conv1d`] over two axes: the weight is `[out, in / groups, height, width]`.
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: &ConvOptions) -> Self {
        self.convolve("conv2d", 2, Role::Output, weight, bias, options)
    }

    /// [`Tensor::conv1d`] over three axes.
    #[track_caller]
    pub fn conv3d(&self, weight: &Self, bias: Option<&Self>, options: &ConvOptions) -> Self {
        self.convolve("conv3d", 3, Role::Output, weight, bias, options)
    }

    /// The transpose of [`Tensor::conv1d`]: the weight is `[in, out / groups, taps]`.
    #[track_caller]
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Self {
        self.convolve("conv_transpose1d", 1, Role::Input, weight, bias, options)
    }

    /// The transpose of [`Tensor::conv2d`]: the weight is `[in, out / groups, height, width]`.
    #[track_caller]
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Self {
        self.convolve("conv_transpose2d", 2, Role::Input, weight, bias, options)
    }

    /// The transpose of [`Tensor::conv3d`].
    #[track_caller]
    pub fn conv_transpose3d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Self {
        self.convolve("conv_transpose3d", 3, Role::Input, weight, bias, options)
    }

    /// A transposed convolution finds the input of a plain one from its output.
    #[track_caller]
    fn convolve(
        &self,
        op: &'static str,
        axes: usize,
        wanted: Role,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Self {
        self.expect_mixable_floats(op, weight);
        let (first, groups) = (self.first_spatial_axis(op, axes), options.groups);
        let (input, filters) = (self.shape(), weight.shape());
        let (batch, channels) = (&input[..first - 1], input[first - 1]);
        let grouped = filters.split_first_chunk().filter(|&(&[rows, _], taps)| {
            taps.len() == axes && groups > 0 && rows % groups == 0 && channels % groups == 0
        });
        let per_group = grouped.map(|(&[rows, columns], _)| match wanted {
            Role::Output => [columns, rows / groups],
            _ => [rows / groups, columns],
        });
        let Some([inputs, outputs]) = per_group.filter(|[inputs, _]| inputs * groups == channels)
        else {
            mistake!(
                Shape,
                "{op}: input {input:?} does not fit weight {filters:?} in {groups} groups"
            );
        };
        if wanted == Role::Input {
            options.expect_zeros(op);
        }
        let mut geometry = options.geometry(op, axes, wanted, [input, filters]);
        let sizes = geometry.iter().map(|axis| wanted.size_along(axis));
        let shape: Dims = batch.iter().copied().chain([groups * outputs]).chain(sizes).collect();
        expect_countable(op, &shape);
        let padded: Dims = geometry.iter().map(Geometry::padded_size).collect();
        expect_countable(op, &[batch, &[channels], &padded].concat());

        let dtype = product_dtype(self);
        let _exempt = exempt(dtype);
        let x = options.continue_edges(op, &self.to_operand(dtype), &mut geometry);
        let x_shape = [&[batch.iter().product(), groups, inputs], &x.shape()[first..]].concat();
        let weight_shape = [&[groups, filters[0] / groups], &filters[1..]].concat();
        let x = x.with_shape(&x_shape);
        let weight = weight.to_operand(dtype).with_shape(&weight_shape);
        let given = if wanted == Role::Output { Role::Input } else { Role::Output };
        let conv = Conv { geometry: geometry.into(), roles: [given, Role::Weight, wanted] };
        let output = match bias.is_some() && dtype.is_half() && !autocasts([self]) {
            true => apply(Unrounded { conv, half: dtype }, &[&x, &weight]),
            false => apply(conv, &[&x, &weight]),
        };
        let mut output = output.with_shape(&shape);
        if let Some(bias) = bias {
            self.expect_mixable_floats(op, bias);
            check_shape!(
                bias.shape() == [groups * outputs],
                "{op}: bias {:?} does not fit weight {filters:?} in {groups} groups",
                bias.shape()
            );
            output += bias.to_operand(output.dtype()).along(first - 1, shape.len());
        }
        output.to_dtype(dtype)
    }
}
