//! Resizing, and its options.

use crate::Tensor;
use crate::ir::{Pool, PoolMode, PoolWindows};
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
        if is_linear {
            self.expect_float(OP);
        }
        if self.shape()[first..] == *sizes {
            return self.unchanged();
        }
        let windows = match options.mode {
            Interpolation::Nearest => PoolWindows::Nearest { by_centre: false },
            Interpolation::NearestExact => PoolWindows::Nearest { by_centre: true },
            Interpolation::Bilinear => {
                PoolWindows::Linear { aligns_corners: options.aligns_corners }
            }
        };
        let mode = PoolMode::Mean { counts_padding: false };
        self.pooled(OP, Pool::spread(mode, windows, &self.shape()[first..], &sizes))
    }
}
