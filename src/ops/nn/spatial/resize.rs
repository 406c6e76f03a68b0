//! Resizing, and its options.

use super::resampling::Resampling;
use crate::Tensor;
use crate::ir::{Pool, PoolMode, PoolWindows};
use crate::ops::Shape;
use crate::ops::arguments::PerAxis;
use crate::ops::checks::expect_countable;
use crate::tensor::Site;

/// Where [`Tensor::interpolate`] takes its values from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The input pixel that an output pixel starts in.
    Nearest,
    /// The input pixel that an output pixel's centre is in.
    NearestExact,
    /// Linear along each axis, however many there are.
    Bilinear,
    /// Cubic along each axis. It may overshoot the input's range.
    Bicubic,
}

impl Interpolation {
    /// For a mode that only picks: the point of an output pixel that decides.
    pub(super) fn nearest_offset(self) -> Option<f32> {
        match self {
            Self::Nearest => Some(0.0),
            Self::NearestExact => Some(0.5),
            Self::Bilinear | Self::Bicubic => None,
        }
    }
}

/// How [`Tensor::interpolate`] resizes. A mode alone converts to these.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct InterpolateOptions {
    mode: Interpolation,
    aligns_corners: bool,
    antialiases: bool,
}

impl InterpolateOptions {
    /// Resizing by `mode`.
    pub fn new(mode: Interpolation) -> Self {
        Self { mode, aligns_corners: false, antialiases: false }
    }

    /// Sets whether a linear or cubic mode aligns the centres of the corner pixels. By default it aligns their
    /// outer edges.
    pub fn align_corners(self, aligns_corners: bool) -> Self {
        Self { aligns_corners, ..self }
    }

    /// Sets whether a linear or cubic mode widens its filter as the image shrinks, as Pillow does.
    pub fn antialias(self, antialiases: bool) -> Self {
        Self { antialiases, ..self }
    }
}

impl From<Interpolation> for InterpolateOptions {
    fn from(mode: Interpolation) -> Self {
        Self::new(mode)
    }
}

impl Tensor {
    /// Resizes the last axes to `size`.
    #[track_caller]
    pub fn interpolate<Form>(
        &self,
        size: impl Shape<Form>,
        options: impl Into<InterpolateOptions>,
    ) -> Self {
        self.resized("interpolate", &size.sizes(), None, &options.into())
    }

    /// Resizes the last axes by a factor each, with the sizes rounded down. As with PyTorch's `scale_factor`, the pixels
    /// are spaced by the factor, and not by the ratio of the sizes.
    #[track_caller]
    pub fn interpolate_by(
        &self,
        scale_factor: impl AsRef<[f64]>,
        options: impl Into<InterpolateOptions>,
    ) -> Self {
        const OP: &str = "interpolate_by";
        let factors = scale_factor.as_ref();
        let given = &self.shape()[self.first_spatial_axis(OP, factors.len())..];
        let exact =
            Vec::from_iter(given.iter().zip(factors).map(|(&size, factor)| size as f64 * factor));
        let sizes = Vec::from_iter(exact.iter().map(|&size| size as usize));
        let are_whole = exact.iter().all(|size| size.fract() == 0.0);
        self.resized(OP, &sizes, (!are_whole).then_some(factors), &options.into())
    }

    #[track_caller]
    fn resized(
        &self,
        op: &'static str,
        sizes: &[usize],
        factors: Option<&[f64]>,
        options: &InterpolateOptions,
    ) -> Self {
        let _site = Site::of(op).enter();
        let &InterpolateOptions { mode, aligns_corners, antialiases } = options;
        let first = self.first_spatial_axis(op, sizes.len());
        let (given, sizes) = (
            &self.shape()[first..],
            PerAxis::Each(sizes.into()).resolve(op, "size", sizes.len(), 1),
        );
        expect_countable(op, &[&self.shape()[..first], &sizes].concat());
        let only_picks = mode.nearest_offset().is_some();
        for (option, is_set) in [("align_corners", aligns_corners), ("antialias", antialiases)] {
            check_value!(
                !(only_picks && is_set),
                "{op}: {option} needs a linear or cubic mode, not {mode:?}"
            );
        }
        if only_picks {
            self.expect_real(op)
        } else {
            self.expect_float(op)
        }
        if *given == *sizes && factors.is_none() {
            return self.unchanged();
        }
        if mode != Interpolation::Bicubic && !antialiases && factors.is_none() {
            let windows = match mode {
                Interpolation::Bilinear => PoolWindows::Linear { aligns_corners },
                _ => PoolWindows::Nearest { by_centre: mode == Interpolation::NearestExact },
            };
            return self.pooled(
                op,
                Pool::spread(PoolMode::Mean { counts_padding: false }, windows, given, &sizes),
            );
        }
        // The last axis is the slowest to resize, so it goes where the image is smallest.
        let mut axes = Vec::from_iter(0..sizes.len());
        if sizes.iter().product::<usize>() > given.iter().product() {
            axes.reverse();
        }
        let mut x = if only_picks { self.unchanged() } else { self.widened() };
        for axis in axes {
            let size = sizes[axis];
            let step =
                factors.map_or(given[axis] as f64 / size as f64, |factors| factors[axis].recip());
            x = Resampling { mode, aligns_corners, antialiases, size, step }.along(
                op,
                &x,
                first + axis,
            );
        }
        x.to_dtype(self.dtype())
    }
}
