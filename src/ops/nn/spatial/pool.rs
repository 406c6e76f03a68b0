//! The pooling ops, and their options.

use crate::Tensor;
use crate::ir::{Geometry, Pool, PoolMode, PoolWindows, Spacing};
use crate::ops::Sizes;
use crate::ops::arguments::PerAxis;
use crate::ops::checks::expect_countable;
use crate::tensor::warn_ignored;

/// The windows of a pooling. A size alone converts to these: `x.max_pool2d(2)`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct PoolOptions {
    kernel_size: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl PoolOptions {
    /// Windows of `kernel_size`, side by side.
    pub fn new(kernel_size: impl Sizes) -> Self {
        let kernel_size = kernel_size.per_axis();
        Self {
            stride: kernel_size.clone(),
            kernel_size,
            padding: PerAxis::All(0),
            dilation: PerAxis::All(1),
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// Sets how far apart the windows start.
    pub fn stride(self, stride: impl Sizes) -> Self {
        Self { stride: stride.per_axis(), ..self }
    }

    /// Sets how far the windows may reach past both ends: at most half their size.
    pub fn padding(self, padding: impl Sizes) -> Self {
        Self { padding: padding.per_axis(), ..self }
    }

    /// Sets how far apart a window's taps are, for max pooling.
    pub fn dilation(self, dilation: impl Sizes) -> Self {
        Self { dilation: dilation.per_axis(), ..self }
    }

    /// Sets whether a last window that is not whole is kept. By default it is not.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Sets whether an average counts the padding as zeros. By default it does.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }
}

impl<S: Sizes> From<S> for PoolOptions {
    fn from(kernel_size: S) -> Self {
        Self::new(kernel_size)
    }
}

impl From<&Self> for PoolOptions {
    fn from(options: &Self) -> Self {
        options.clone()
    }
}

impl Tensor {
    /// The greatest value in each window of the last axis. The first of a tie gets the gradient.
    #[track_caller]
    pub fn max_pool1d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("max_pool1d", 1, PoolMode::Max, &options.into())
    }

    /// [`Tensor::max_pool1d`] over the last two axes.
    #[track_caller]
    pub fn max_pool2d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("max_pool2d", 2, PoolMode::Max, &options.into())
    }

    /// [`Tensor::max_pool1d`] over the last three axes.
    #[track_caller]
    pub fn max_pool3d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("max_pool3d", 3, PoolMode::Max, &options.into())
    }

    /// The mean of each window of the last axis.
    #[track_caller]
    pub fn avg_pool1d(&self, options: impl Into<PoolOptions>) -> Self {
        self.avg_pool("avg_pool1d", 1, &options.into())
    }

    /// [`Tensor::avg_pool1d`] over the last two axes.
    #[track_caller]
    pub fn avg_pool2d(&self, options: impl Into<PoolOptions>) -> Self {
        self.avg_pool("avg_pool2d", 2, &options.into())
    }

    /// [`Tensor::avg_pool1d`] over the last three axes.
    #[track_caller]
    pub fn avg_pool3d(&self, options: impl Into<PoolOptions>) -> Self {
        self.avg_pool("avg_pool3d", 3, &options.into())
    }

    /// [`Tensor::max_pool1d`], with windows that divide the axis into `output_size` parts.
    #[track_caller]
    pub fn adaptive_max_pool1d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_max_pool1d", 1, PoolMode::Max, &output_size.per_axis())
    }

    /// [`Tensor::adaptive_max_pool1d`] over the last two axes.
    #[track_caller]
    pub fn adaptive_max_pool2d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_max_pool2d", 2, PoolMode::Max, &output_size.per_axis())
    }

    /// [`Tensor::adaptive_max_pool1d`] over the last three axes.
    #[track_caller]
    pub fn adaptive_max_pool3d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_max_pool3d", 3, PoolMode::Max, &output_size.per_axis())
    }

    /// [`Tensor::avg_pool1d`], with windows that divide the axis into `output_size` parts.
    #[track_caller]
    pub fn adaptive_avg_pool1d(&self, output_size: impl Sizes) -> Self {
        let mode = PoolMode::Mean { counts_padding: false };
        self.adaptive_pool("adaptive_avg_pool1d", 1, mode, &output_size.per_axis())
    }

    /// [`Tensor::adaptive_avg_pool1d`] over the last two axes.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, output_size: impl Sizes) -> Self {
        let mode = PoolMode::Mean { counts_padding: false };
        self.adaptive_pool("adaptive_avg_pool2d", 2, mode, &output_size.per_axis())
    }

    /// [`Tensor::adaptive_avg_pool1d`] over the last three axes.
    #[track_caller]
    pub fn adaptive_avg_pool3d(&self, output_size: impl Sizes) -> Self {
        let mode = PoolMode::Mean { counts_padding: false };
        self.adaptive_pool("adaptive_avg_pool3d", 3, mode, &output_size.per_axis())
    }

    #[track_caller]
    fn avg_pool(&self, op: &'static str, axes: usize, options: &PoolOptions) -> Self {
        self.pool(op, axes, PoolMode::Mean { counts_padding: options.count_include_pad }, options)
    }

    #[track_caller]
    fn pool(&self, op: &'static str, axes: usize, mode: PoolMode, options: &PoolOptions) -> Self {
        let first = self.first_pooled_axis(op, axes, mode);
        let kernel = options.kernel_size.resolve(op, "kernel_size", axes, 1);
        let steps = options.stride.resolve(op, "stride", axes, 1);
        let paddings = options.padding.resolve(op, "padding", axes, 0);
        let dilations = options.dilation.resolve(op, "dilation", axes, 1);
        if mode == PoolMode::Max && !options.count_include_pad {
            warn_ignored(op, "count_include_pad", "only an average counts its values");
        }
        let mut geometry = Vec::new();
        for (axis, &size) in self.shape()[first..].iter().enumerate() {
            let [taps, step, padding, dilation] =
                [&kernel, &steps, &paddings, &dilations].map(|each| each[axis]);
            let spacing = Spacing { step, dilation };
            let span = spacing.span(taps);
            let fits = padding <= taps / 2;
            check_value!(fits, "{op}: padding {paddings:?} is over half of kernel_size {kernel:?}");
            let is_allowed = mode == PoolMode::Max || dilation == 1;
            check_value!(is_allowed, "{op}: only max pooling takes a dilation");
            let overhang = if options.ceil_mode { step - 1 } else { 0 };
            let Some(room) = (size + 2 * padding + overhang).checked_sub(span) else {
                mistake!(
                    Shape,
                    "{op}: windows of {kernel:?} do not fit shape {:?}, with this padding and dilation",
                    self.shape()
                );
            };
            // No window starts past the values.
            let windows = (room / step + 1).min((size + padding).div_ceil(step));
            let padding = [padding, ((windows - 1) * step + span).saturating_sub(size + padding)];
            geometry.push(Geometry { size, padding, windows, taps, spacing });
        }
        self.pooled(op, Pool { mode, axes: geometry.into(), windows: PoolWindows::Sliding })
    }

    #[track_caller]
    fn adaptive_pool(&self, op: &'static str, axes: usize, mode: PoolMode, size: &PerAxis) -> Self {
        let first = self.first_pooled_axis(op, axes, mode);
        let counts = size.resolve(op, "output_size", axes, 1);
        let pool = Pool::spread(mode, PoolWindows::Adaptive, &self.shape()[first..], &counts);
        expect_countable(op, &pool.output_shape(self.shape()));
        self.pooled(op, pool)
    }

    #[track_caller]
    fn first_pooled_axis(&self, op: &str, axes: usize, mode: PoolMode) -> usize {
        let first = self.first_spatial_axis(op, axes);
        if mode != PoolMode::Max {
            self.expect_float(op);
        }
        first
    }
}
