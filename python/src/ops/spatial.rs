//! Convolutions, pooling, padding and resampling.

use pyo3::prelude::*;
use tapegrad::{
    ConvOptions, GridPadding, GridSampleOptions, InterpolateOptions, Interpolation, PadMode,
    PoolOptions, Tensor, nn,
};

use crate::argument::{Argument, Configure, Ints, Sizes, arguments, choose};
use crate::failure::{Result, require};
use crate::operand::Real;

/// `None` for the mode that the caller names `plain`.
pub fn pad_mode(parameter: &str, mode: &str, plain: &str) -> Result<Option<PadMode>> {
    use PadMode::*;
    let modes = [
        (plain, None),
        ("reflect", Some(Reflect)),
        ("replicate", Some(Replicate)),
        ("circular", Some(Circular)),
    ];
    choose(parameter, mode, &modes)
}

enum Padding {
    Sizes(Sizes),
    Named(String),
}

arguments! {
    Padding: "Ints | str", |object|
        object.extract().map(Padding::Named).or_else(|_| Sizes::convert(object).map(Padding::Sizes));
}

fn geometry(axes: usize, stride: Sizes, padding: Padding, dilation: Sizes) -> Result<ConvOptions> {
    let options =
        ConvOptions::new().stride(&*stride.per_axis(axes)).dilation(&*dilation.per_axis(axes));
    Ok(match padding {
        Padding::Sizes(sizes) => options.padding(&*sizes.per_axis(axes)),
        Padding::Named(name) if choose("padding", &name, &[("same", true), ("valid", false)])? => {
            options.same_padding()
        }
        Padding::Named(_) => options,
    })
}

/// As in PyTorch, no stride and an empty one both stand for the kernel's size.
fn windows(
    axes: usize,
    kernel_size: Sizes,
    stride: Option<Sizes>,
    padding: Sizes,
    ceil_mode: bool,
) -> PoolOptions {
    let options = PoolOptions::new(&*kernel_size.per_axis(axes))
        .padding(&*padding.per_axis(axes))
        .ceil_mode(ceil_mode);
    options.given(stride.filter(|own| !own.0.is_empty()), |options, stride| {
        options.stride(&*stride.per_axis(axes))
    })
}

/// An output size for each axis, of which `None` keeps the input's.
struct OutputSize(Vec<Option<usize>>);

arguments! {
    OutputSize: "int | Sequence[int | None] | None", |object| {
        Vec::convert(object).or_else(|_| Ok(vec![Argument::convert(object)?])).map(OutputSize)
    };
}

impl OutputSize {
    fn for_last(self, axes: usize, input: &Tensor) -> Vec<usize> {
        let sizes = if let [size] = self.0[..] { vec![size; axes] } else { self.0 };
        let places = -(sizes.len() as isize)..0;
        sizes
            .into_iter()
            .zip(places)
            .map(|(size, axis)| size.unwrap_or_else(|| input.size(axis)))
            .collect()
    }
}

macro_rules! by_dimensions {
    ($(
        $axes:literal: $conv:ident $transposed:ident $max:ident $mean:ident
        $adaptive_max:ident $adaptive_mean:ident;
    )*) => {
        functions! { CONVOLUTIONS: $(
            /// A convolution of `[batch, channels, ..]` with `weight [out, channels / groups, ..]`.
            /// `padding` may be "same" or "valid".
            fn $conv(
                input: Tensor, weight: Tensor, bias: Option<Tensor> = None, stride: Sizes = 1,
                padding: Padding = 0, dilation: Sizes = 1, groups: usize = 1;
                padding_mode: String = "zeros",
            ) -> Tensor {
                let options = geometry($axes, stride, padding, dilation)?.groups(groups);
                let mode = pad_mode("padding_mode", &padding_mode, "zeros")?;
                input.$conv(
                    &weight,
                    bias.as_ref(),
                    &options.given(mode, ConvOptions::padding_mode),
                )
            }

            /// A transposed convolution of `[batch, channels, ..]` with `weight [channels, out /
            /// groups, ..]`.
            fn $transposed(
                input: Tensor, weight: Tensor, bias: Option<Tensor> = None, stride: Sizes = 1,
                padding: Sizes = 0, output_padding: Sizes = 0, groups: usize = 1,
                dilation: Sizes = 1,
            ) -> Tensor {
                let options =
                    geometry($axes, stride, Padding::Sizes(padding), dilation)?.groups(groups);
                input.$transposed(
                    &weight,
                    bias.as_ref(),
                    &options.output_padding(&*output_padding.per_axis($axes)),
                )
            }

            /// The greatest value of each window.
            fn $max(
                input: Tensor, kernel_size: Sizes, stride: Option<Sizes> = None, padding: Sizes = 0,
                dilation: Sizes = 1, ceil_mode: bool = False,
            ) -> Tensor {
                input.$max(
                    windows($axes, kernel_size, stride, padding, ceil_mode)
                        .dilation(&*dilation.per_axis($axes)),
                )
            }

            /// The mean of each window.
            fn $mean(
                input: Tensor, kernel_size: Sizes, stride: Option<Sizes> = None, padding: Sizes = 0,
                ceil_mode: bool = False, count_include_pad: bool = True,
            ) -> Tensor {
                input.$mean(
                    windows($axes, kernel_size, stride, padding, ceil_mode)
                        .count_include_pad(count_include_pad),
                )
            }
        )* }

        functions! { ADAPTIVE_POOLS: $(
            /// The greatest value of each of the windows that give `output_size`.
            fn $adaptive_max(input: Tensor, output_size: OutputSize) -> Tensor {
                input.$adaptive_max(&*output_size.for_last($axes, &input))
            }

            /// The mean of each of the windows that give `output_size`.
            fn $adaptive_mean(input: Tensor, output_size: OutputSize) -> Tensor {
                input.$adaptive_mean(&*output_size.for_last($axes, &input))
            }
        )* }
    };
}

by_dimensions! {
    1: conv1d conv_transpose1d max_pool1d avg_pool1d adaptive_max_pool1d adaptive_avg_pool1d;
    2: conv2d conv_transpose2d max_pool2d avg_pool2d adaptive_max_pool2d adaptive_avg_pool2d;
    3: conv3d conv_transpose3d max_pool3d avg_pool3d adaptive_max_pool3d adaptive_avg_pool3d;
}

functions! { FUNCTIONAL:
    /// Pads by pairs of widths, starting with the last axis. `mode` is "constant", "reflect",
    /// "replicate" or "circular".
    fn pad(
        input: Tensor, pad: Ints, mode: String = "constant", value: Option<Real> = None,
    ) -> Tensor {
        let value = value.unwrap_or(Real::Int(0));
        match pad_mode("mode", &mode, "constant")? {
            None => with_real!(value => input.pad(pad.0, value)),
            Some(mode) => {
                require(value.to_f64() == 0.0, "pad: only the mode 'constant' takes a value")?;
                input.pad_with(pad.0, mode)
            }
        }
    }

    /// The patches of `[batch, channels, height, width]`, as `[batch, channels · taps, patches]`.
    fn unfold(
        input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> Tensor {
        nn::unfold(
            &input,
            &*kernel_size.per_axis(2),
            &geometry(2, stride, Padding::Sizes(padding), dilation)?,
        )
    }

    /// Adds up the patches that `unfold` would take from an image of `output_size`.
    fn fold(
        input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1,
        padding: Sizes = 0, stride: Sizes = 1,
    ) -> Tensor {
        let options = geometry(2, stride, Padding::Sizes(padding), dilation)?;
        nn::fold(&input, &*output_size.per_axis(2), &*kernel_size.per_axis(2), &options)
    }

    /// Turns channels into pixels.
    fn pixel_shuffle(input: Tensor, upscale_factor: usize) -> Tensor {
        input.pixel_shuffle(upscale_factor)
    }

    /// Undoes `pixel_shuffle`.
    fn pixel_unshuffle(input: Tensor, downscale_factor: usize) -> Tensor {
        input.pixel_unshuffle(downscale_factor)
    }

    /// Samples an image at the points of `grid`, whose coordinates run from −1 to 1.
    fn grid_sample(
        input: Tensor, grid: Tensor, mode: String = "bilinear", padding_mode: String = "zeros",
        align_corners: Option<bool> = None,
    ) -> Tensor {
        use {GridPadding::*, Interpolation::*};
        let mode = choose(
            "mode",
            &mode,
            &[("bilinear", Bilinear), ("nearest", Nearest), ("bicubic", Bicubic)],
        )?;
        let padding = choose(
            "padding_mode",
            &padding_mode,
            &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)],
        )?;
        input.grid_sample(
            &grid,
            GridSampleOptions::new(mode)
                .padding_mode(padding)
                .align_corners(align_corners == Some(true)),
        )
    }

    /// The grid for `grid_sample` that applies the affine maps `theta` to images of the shape
    /// `size`.
    fn affine_grid(theta: Tensor, size: Sizes, align_corners: Option<bool> = None) -> Tensor {
        theta.affine_grid(size.0, align_corners == Some(true))
    }
}

functions! { PRIMITIVES:
    /// By `factors` if there are any, and otherwise to `size`.
    fn interpolate(
        input: Tensor, size: Sizes, factors: Vec<f64>, mode: String, align_corners: bool,
        antialias: bool,
    ) -> Tensor {
        use Interpolation::*;
        let modes = [
            ("nearest", Nearest),
            ("nearest-exact", NearestExact),
            ("linear", Bilinear),
            ("bilinear", Bilinear),
            ("trilinear", Bilinear),
            ("bicubic", Bicubic),
        ];
        let options = InterpolateOptions::new(choose("mode", &mode, &modes)?)
            .align_corners(align_corners)
            .antialias(antialias);
        if factors.is_empty() {
            input.interpolate(size.0, options)
        } else {
            input.interpolate_by(factors, options)
        }
    }
}
