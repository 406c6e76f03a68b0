//! Sampling an image at points of its own, as spatial transformers and optical flow do.

use super::Interpolation;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Func, GridPadding, GridPass, GridSample, Kernel, Output, Reducer};
use crate::ops::Shape;
use crate::ops::checks::{expect_countable, expect_indexable};
use crate::tensor::{Array, Site};
use crate::{DType, Tensor};

const OP: &str = "grid_sample";
const SHARPNESS: f64 = GridSample::SHARPNESS;

/// How [`Tensor::grid_sample`] samples. A mode alone converts to these.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct GridSampleOptions {
    mode: Interpolation,
    padding: GridPadding,
    aligns_corners: bool,
}

impl GridSampleOptions {
    /// Sampling by `mode`. Both nearest modes take the pixel whose centre is nearest.
    pub fn new(mode: Interpolation) -> Self {
        Self { mode, padding: GridPadding::Zeros, aligns_corners: false }
    }

    /// Sets what lies outside the image: zeros by default.
    pub fn padding_mode(self, padding: GridPadding) -> Self {
        Self { padding, ..self }
    }

    /// Sets whether −1 and 1 are the centres of the corner pixels. By default they are their outer edges.
    pub fn align_corners(self, aligns_corners: bool) -> Self {
        Self { aligns_corners, ..self }
    }
}

impl From<Interpolation> for GridSampleOptions {
    fn from(mode: Interpolation) -> Self {
        Self::new(mode)
    }
}

impl Tensor {
    /// The values of images `[batch, channels, height, width]` at the points of `grid [batch, rows, columns, 2]`:
    /// `[batch, channels, rows, columns]`. A point is (x, y), each from −1 to 1 across the image.
    ///
    /// Volumes take a grid `[batch, layers, rows, columns, 3]` of (x, y, z). The grid may be wider floats than the images.
    #[track_caller]
    pub fn grid_sample(&self, grid: &Self, options: impl Into<GridSampleOptions>) -> Self {
        let (options, _site) = (options.into(), Site::of(OP).enter());
        self.expect_float(OP);
        grid.expect_float(OP);
        self.expect_same_device(OP, grid);
        let (input, given) = (self.shape(), grid.shape());
        let (&[batch, channels, ref sizes @ ..], &[examples, ref results @ .., axes @ 1..=3]) =
            (input, given)
        else {
            mistake!(
                Shape,
                "{OP}: needs [batch, channels, ..] and a grid [batch, .., axes], not {input:?} and {given:?}"
            );
        };
        let fits = batch == examples
            && sizes.len() == axes
            && results.len() == axes
            && !sizes.contains(&0);
        check_shape!(fits, "{OP}: grid {given:?} does not fit input {input:?}");
        let (pixels, points) = (sizes.iter().product(), results.iter().product());
        expect_indexable(OP, pixels);
        expect_countable(OP, &[batch, channels, points, 1 << (2 * axes)]);

        let taps = match options.mode {
            Interpolation::Nearest | Interpolation::NearestExact => 1,
            Interpolation::Bilinear => 2,
            Interpolation::Bicubic => 4,
        };
        let sampling = GridSample {
            taps,
            padding: options.padding,
            aligns_corners: options.aligns_corners,
            sizes: std::array::from_fn(|axis| {
                sizes.iter().nth_back(axis).map_or(1, |&size| size as u32)
            }),
        };
        let image = self.movedim(1, -1).with_shape(&[batch, pixels, channels]);
        let grid = grid.to_dtype(self.dtype().register()).with_shape(&[batch, points, axes]);
        apply_fused(sampling, &[&image, &grid])
            .with_shape(&[&[batch], results, &[channels]].concat())
            .movedim(-1, 1)
    }

    /// The grid for [`Tensor::grid_sample`] that these matrices `[batch, 2, 3]` make of an output of `size`, which is
    /// `[batch, channels, height, width]`. For volumes they are `[batch, 3, 4]`. Halves give f32.
    #[track_caller]
    pub fn affine_grid<Form>(&self, size: impl Shape<Form>, align_corners: bool) -> Self {
        const OP: &str = "affine_grid";
        let (size, _site) = (size.sizes(), Site::of(OP).enter());
        self.expect_float(OP);
        let (axes, own) = (size.len().saturating_sub(2), self.shape());
        let fits = (1..=3).contains(&axes) && own == [size[0], axes, axes + 1];
        check_shape!(fits, "{OP}: matrices {own:?} do not fit an output of {size:?}");
        expect_countable(OP, &[&[size[0], axes], &size[2..]].concat());
        // The coordinates go last only in a view, so that each is a long run.
        let spread = [&[size[0], axes], &vec![1; axes][..], &[axes + 1]].concat();
        let mut columns = self.widened().with_shape(&spread).unbind(-1);
        let shift = columns.pop().expect("it has a last column");
        let planes = columns.iter().zip((1..=axes).rev()).fold(shift, |grid, (column, axis)| {
            let count = size[axis + 1] as f64;
            let centred = Self::positions(OP, size[axis + 1], self.device()).to_dtype(grid.dtype())
                * 2
                - (count - 1.0);
            grid + column
                * (centred / (count - f64::from(align_corners)).max(1.0)).along(axis + 1, axes + 2)
        });
        planes.movedim(1, -1)
    }
}

impl Fused for GridSample {
    fn name(&self) -> &'static str {
        OP
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let [image, grid] = inputs else { unreachable!("it has two inputs") };
        let coordinates = grid.unsqueeze(1).unbind(-1);
        let sizes = self.sizes.map(|size| size as usize);
        let each = coordinates
            .iter()
            .zip(sizes)
            .rev()
            .map(|(own, size)| (self.taps_around(own, size), size));
        let joined = each.reduce(|([starts, outer], _), ([own, inner], size)| {
            let [starts, outer, own, inner] =
                [starts.unsqueeze(2), outer.unsqueeze(2), own.unsqueeze(1), inner.unsqueeze(1)];
            let positions = (starts.lt(0) | own.lt(0)).where_(-1, starts * size + own);
            ([positions, outer * inner].map(|all| all.flatten(1, 2)), size)
        });
        let ([positions, weights], _) = joined.expect("it has an axis");
        image
            .widened()
            .blended(1, &positions.unsqueeze(-1), &weights.unsqueeze(-1))
            .to_dtype(image.dtype())
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let &[image, grid] = inputs else { unreachable!("it has two inputs") };
        let output =
            Output::new(image.dtype(), &[grid.shape()[0], grid.shape()[1], image.shape()[2]]);
        Some((self.launch(GridPass::Forward, &[grid, image], output)?, Vec::new()))
    }

    fn backward(&self, inputs: &[&Array], _: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let &[image, grid] = inputs else { unreachable!("it has two inputs") };
        let [magnitudes] = Array::map([&grad.widened()], |[x]| [x.apply(Func::Abs)]);
        let like = |input: &Array| Output::new(input.dtype(), input.shape());
        Some(vec![
            self.launch(
                GridPass::ImageGradient,
                &[grid, grad, &magnitudes.reduce(Reducer::Max, &[1])],
                like(image),
            )?,
            self.launch(GridPass::GridGradient, &[grid, image, grad], like(grid))?,
        ])
    }
}

impl GridSample {
    fn launch(self, pass: GridPass, inputs: &[&Array], output: Output) -> Option<Array> {
        Array::try_launch(Kernel::GridSample(self, pass), inputs, [output]).map(|[result]| result)
    }

    /// The pixels around each coordinate `[batch, 1, points]` along an axis of `size`, and their weights: `[batch, taps,
    /// points]`. The pixels are i32, and negative outside the image.
    fn taps_around(&self, coordinates: &Tensor, size: usize) -> [Tensor; 2] {
        let last = size as f64 - 1.0;
        let place =
            coordinates * (0.5 * if self.aligns_corners { last } else { size as f64 }) + 0.5 * last;
        let offsets = |count: usize| Tensor::positions(OP, count, place.device()).unsqueeze(1);
        let (pixels, weights) = match self.taps {
            1 => (self.brought_inside(&place, last).round(), place.isnan().where_(&place, 1)),
            2 => {
                let place = self.brought_inside(&place, last);
                let (below, offsets) = (place.detach().floor(), offsets(2));
                let fraction = place - &below;
                (below + &offsets, offsets.eq(0).where_(1 - &fraction, fraction))
            }
            _ => {
                let (below, offsets) = (place.detach().floor(), offsets(4) - 1);
                let past = place - &below - &offsets;
                let distance = offsets.gt(0).where_(-&past, past);
                let near =
                    ((SHARPNESS + 2.0) * &distance - (SHARPNESS + 3.0)) * distance.square() + 1;
                let far = SHARPNESS * (&distance - 1) * (distance - 2).square();
                let weights = (offsets.eq(0) | offsets.eq(1)).where_(near, far);
                (self.brought_inside(&(below + offsets), last), weights)
            }
        };
        // A NaN reads the first pixel, and spoils the result by its weight.
        [(pixels.lt(0) | pixels.gt(last)).where_(-1, pixels.to_dtype(DType::I32)), weights]
    }

    /// The place among the pixels from 0 to `last` that stands in for each.
    fn brought_inside(&self, place: &Tensor, last: f64) -> Tensor {
        let margin = if self.aligns_corners { 0.0 } else { 0.5 };
        match (self.padding, last + 2.0 * margin) {
            (GridPadding::Zeros, _) => place.clone(),
            (GridPadding::Border, _) | (_, 0.0) => place.hardtanh(0.0, last),
            (GridPadding::Reflection, span) => {
                let phase = (place + margin).abs().fmod(2.0 * span);
                (phase.lt(span).where_(&phase, 2.0 * span - &phase) - margin).hardtanh(0.0, last)
            }
        }
    }
}
