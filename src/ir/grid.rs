//! Sampling an image at points of its own.

use super::MAX_AXES;

/// What [`Tensor::grid_sample`](crate::Tensor::grid_sample) finds outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

/// Images are `[batch, pixels, channels]`, and results `[batch, points, channels]`. A grid is `[batch, points, axes]`,
/// whose first coordinate is along the image's innermost axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GridSample {
    /// Along each axis: 1 for the nearest pixel, 2 for a line and 4 for a cubic.
    pub taps: u8,
    pub padding: GridPadding,
    pub aligns_corners: bool,
    /// The image's, in the order of the coordinates. Those of axes that it lacks are 1.
    pub sizes: [u32; MAX_AXES],
}

impl GridSample {
    /// Keys' parameter of the cubic, as PyTorch has it.
    pub const SHARPNESS: f64 = -0.75;
}

/// Each takes the grid first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GridPass {
    /// Takes the image.
    Forward,
    /// Takes the result's gradient, and its greatest magnitude in each channel, `[batch, 1, channels]`.
    ImageGradient,
    /// Takes the image and the result's gradient.
    GridGradient,
}

impl GridPass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "grid_sample",
            Self::ImageGradient => "grid_sample_backward_image",
            Self::GridGradient => "grid_sample_backward_grid",
        }
    }
}
