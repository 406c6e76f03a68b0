//! Resizing, one axis after another.

use crate::Tensor;
use crate::ops::arguments::PerAxis;
use crate::ops::checks::expect_countable;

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
}

/// How [`Tensor::interpolate`] resizes. A mode alone converts to these.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct InterpolateOptions {
    mode: Interpolation,
    aligns_corners: bool,
}

impl InterpolateOptions {
    /// Resizing by `mode`.
    pub fn new(mode: Interpolation) -> Self {
        Self { mode, aligns_corners: false }
    }

    /// Sets whether a linear mode aligns the centres of the corner pixels. By default it aligns their
    /// outer edges.
    pub fn align_corners(self, aligns_corners: bool) -> Self {
        Self { aligns_corners, ..self }
    }

    /// Where, among `old` positions, one of `new` positions lies.
    fn source(&self, position: usize, old: usize, new: usize) -> f64 {
        let [position, old, new] = [position, old, new].map(|count| count as f64);
        // PyTorch finds the nearest in f32, which decides the pixel where the exact place is whole.
        let scale = old as f32 / new as f32;
        let source = match self.mode {
            Interpolation::Nearest => (position as f32 * scale).into(),
            Interpolation::NearestExact => ((position as f32 + 0.5) * scale).into(),
            Interpolation::Bilinear if self.aligns_corners => {
                position * (old - 1.0) / (new - 1.0).max(1.0)
            }
            Interpolation::Bilinear => (position + 0.5) * old / new - 0.5,
        };
        f64::clamp(source, 0.0, old - 1.0)
    }
}

impl From<Interpolation> for InterpolateOptions {
    fn from(mode: Interpolation) -> Self {
        Self::new(mode)
    }
}

impl Tensor {
    /// Resizes the last axes to `size`, without antialiasing.
    #[track_caller]
    pub fn interpolate(
        &self,
        size: impl AsRef<[usize]>,
        options: impl Into<InterpolateOptions>,
    ) -> Self {
        const OP: &str = "interpolate";
        let (sizes, options) = (size.as_ref(), options.into());
        let first = self.first_spatial_axis(OP, sizes.len());
        let sizes = PerAxis::Each(sizes.into()).resolve(OP, "size", sizes.len(), 1);
        expect_countable(OP, &[&self.shape()[..first], &sizes].concat());
        let is_linear = options.mode == Interpolation::Bilinear;
        check_value!(
            is_linear || !options.aligns_corners,
            "{OP}: align_corners needs a linear mode, not {:?}",
            options.mode
        );
        let mut x = self.unchanged();
        if is_linear {
            self.expect_float(OP);
            x = x.widened();
        }
        for (axis, &new) in (first..self.ndim()).zip(&sizes).rev() {
            let old = x.shape()[axis];
            if old == new {
                continue;
            }
            let sources = || (0..new).map(|position| options.source(position, old, new));
            let below = x.selected_by(OP, axis, sources().map(|source| source as usize));
            if !is_linear {
                x = below;
                continue;
            }
            let above =
                x.selected_by(OP, axis, sources().map(|source| (source as usize + 1).min(old - 1)));
            x = below * x.table_along(axis, sources().map(|source| 1.0 - source.fract()))
                + above * x.table_along(axis, sources().map(f64::fract));
        }
        x.to_dtype(self.dtype())
    }
}
