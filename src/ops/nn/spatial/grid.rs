//! Sampling an image at points of its own, as spatial transformers and optical flow do.

use super::Interpolation;
use super::resampling::SHARPNESS;
use crate::ops::Shape;
use crate::ops::checks::{expect_countable, expect_indexable};
use crate::tensor::Site;
use crate::{DType, Tensor};

const OP: &str = "grid_sample";
/// With this many channels, it pays to lay those of a pixel side by side first.
const MANY_CHANNELS: usize = 8;

/// What [`Tensor::grid_sample`] finds outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image, mirrored at its edges.
    Reflection,
}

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

    /// The pixels around each coordinate `[batch, 1, points]` along an axis of `size`, and their weights: `[batch, taps,
    /// points]`. The pixels are i32, and negative outside the image.
    fn taps(&self, coordinates: &Tensor, size: usize) -> [Tensor; 2] {
        let last = size as f64 - 1.0;
        let place =
            coordinates * (0.5 * if self.aligns_corners { last } else { size as f64 }) + 0.5 * last;
        let offsets = |count: usize| Tensor::positions(OP, count, place.device()).unsqueeze(1);
        let (pixels, weights) = match self.mode {
            Interpolation::Nearest | Interpolation::NearestExact => {
                (self.brought_inside(&place, last).round(), place.isnan().where_(&place, 1))
            }
            Interpolation::Bilinear => {
                let place = self.brought_inside(&place, last);
                let (below, offsets) = (place.detach().floor(), offsets(2));
                let fraction = place - &below;
                (below + &offsets, offsets.eq(0).where_(1 - &fraction, fraction))
            }
            Interpolation::Bicubic => {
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

        let (x, wide) = (self.widened(), self.dtype().register());
        let coordinates = grid.to_dtype(wide).with_shape(&[batch, 1, points, axes]).unbind(-1);
        let each =
            coordinates.iter().rev().zip(sizes).map(|(own, &size)| (options.taps(own, size), size));
        let joined = each.reduce(|([starts, outer], _), ([own, inner], size)| {
            let [starts, outer, own, inner] =
                [starts.unsqueeze(2), outer.unsqueeze(2), own.unsqueeze(1), inner.unsqueeze(1)];
            let positions = (starts.lt(0) | own.lt(0)).where_(-1, starts * size + own);
            ([positions, outer * inner].map(|all| all.flatten(1, 2)), size)
        });
        let ([positions, weights], _) = joined.expect("it has an axis");
        let sampled = if channels >= MANY_CHANNELS {
            let x = x.movedim(1, -1).contiguous().with_shape(&[batch, pixels, channels]);
            x.blended(1, &positions.unsqueeze(-1), &weights.unsqueeze(-1)).movedim(-1, 1)
        } else {
            x.with_shape(&[batch, channels, pixels]).blended(
                2,
                &positions.unsqueeze(1),
                &weights.unsqueeze(1),
            )
        };
        sampled.with_shape(&[&[batch, channels], results].concat()).to_dtype(self.dtype())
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
        let spread = [&[size[0]], &vec![1; axes][..], &[axes, axes + 1]].concat();
        let mut columns = self.widened().with_shape(&spread).unbind(-1);
        let shift = columns.pop().expect("it has a last column");
        columns.iter().zip((1..=axes).rev()).fold(shift, |grid, (column, axis)| {
            let count = size[axis + 1] as f64;
            let centred = Self::positions(OP, size[axis + 1], self.device()).to_dtype(grid.dtype())
                * 2
                - (count - 1.0);
            grid + column
                * (centred / (count - f64::from(align_corners)).max(1.0)).along(axis, axes + 2)
        })
    }
}
