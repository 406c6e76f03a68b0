//! Pooling, one axis after another. With the last axis first, the first greatest value in row-major
//! order wins a tie, as in PyTorch.

use crate::Tensor;
use crate::ir::{Reducer, Spacing};
use crate::ops::Sizes;
use crate::ops::arguments::PerAxis;
use crate::ops::checks::expect_countable;
use crate::warning::warn_ignored;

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

#[derive(Clone, Copy, PartialEq)]
enum Statistic {
    Max,
    Mean,
}

impl Tensor {
    /// The greatest value in each window of the last axis. The first of a tie gets the gradient.
    #[track_caller]
    pub fn max_pool1d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("max_pool1d", 1, Statistic::Max, &options.into())
    }

    /// [`Tensor::max_pool1d`] over the last two axes.
    #[track_caller]
    pub fn max_pool2d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("max_pool2d", 2, Statistic::Max, &options.into())
    }

    /// The mean of each window of the last axis.
    #[track_caller]
    pub fn avg_pool1d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("avg_pool1d", 1, Statistic::Mean, &options.into())
    }

    /// [`Tensor::avg_pool1d`] over the last two axes.
    #[track_caller]
    pub fn avg_pool2d(&self, options: impl Into<PoolOptions>) -> Self {
        self.pool("avg_pool2d", 2, Statistic::Mean, &options.into())
    }

    /// [`Tensor::max_pool1d`], with windows that divide the axis into `output_size` parts.
    #[track_caller]
    pub fn adaptive_max_pool1d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_max_pool1d", 1, Statistic::Max, &output_size.per_axis())
    }

    /// [`Tensor::adaptive_max_pool1d`] over the last two axes.
    #[track_caller]
    pub fn adaptive_max_pool2d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_max_pool2d", 2, Statistic::Max, &output_size.per_axis())
    }

    /// [`Tensor::avg_pool1d`], with windows that divide the axis into `output_size` parts.
    #[track_caller]
    pub fn adaptive_avg_pool1d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_avg_pool1d", 1, Statistic::Mean, &output_size.per_axis())
    }

    /// [`Tensor::adaptive_avg_pool1d`] over the last two axes.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, output_size: impl Sizes) -> Self {
        self.adaptive_pool("adaptive_avg_pool2d", 2, Statistic::Mean, &output_size.per_axis())
    }

    #[track_caller]
    fn pool(&self, op: &str, axes: usize, statistic: Statistic, options: &PoolOptions) -> Self {
        let (first, mut x) = (self.first_spatial_axis(op, axes), self.poolable(op, statistic));
        let kernel = options.kernel_size.resolve(op, "kernel_size", axes, 1);
        let steps = options.stride.resolve(op, "stride", axes, 1);
        let paddings = options.padding.resolve(op, "padding", axes, 0);
        let dilations = options.dilation.resolve(op, "dilation", axes, 1);
        if statistic == Statistic::Max && !options.count_include_pad {
            warn_ignored(op, "count_include_pad", "only an average counts its values");
        }
        let identity = if statistic == Statistic::Max { Reducer::Max } else { Reducer::Sum }
            .identity(x.dtype());
        let filler = Self::constant(identity, x.dtype(), &[], x.device());
        for (spatial, axis) in (first..self.ndim()).enumerate().rev() {
            let [taps, step, padding, dilation] =
                [&kernel, &steps, &paddings, &dilations].map(|each| each[spatial]);
            let spacing = Spacing { step, dilation };
            let (size, span) = (x.shape()[axis], spacing.span(taps));
            assert!(
                padding <= taps / 2,
                "{op}: padding {paddings:?} is over half of kernel_size {kernel:?}"
            );
            assert!(
                statistic == Statistic::Max || dilation == 1,
                "{op}: only max pooling takes a dilation"
            );
            let overhang = if options.ceil_mode { step - 1 } else { 0 };
            let Some(room) = (size + 2 * padding + overhang).checked_sub(span) else {
                panic!(
                    "{op}: windows of {kernel:?} do not fit shape {:?}, with this padding and dilation",
                    self.shape()
                );
            };
            // No window starts past the values.
            let count = (room / step + 1).min((size + padding).div_ceil(step));
            let mut widths = vec![[0; 2]; x.ndim()];
            widths[axis] = [padding, ((count - 1) * step + span).saturating_sub(size + padding)];
            let windows = x.padded(&widths, &filler).windows(axis, taps, spacing);
            x = match statistic {
                Statistic::Max => windows.first_max(&[x.ndim()]),
                Statistic::Mean => {
                    let counted = if options.count_include_pad {
                        0..size + 2 * padding
                    } else {
                        padding..size + padding
                    };
                    let starts = (0..count).map(|window| window * step);
                    let counts = starts
                        .map(|start| (start + taps).min(counted.end) - start.max(counted.start));
                    windows.mean(-1)
                        * x.table_along(axis, counts.map(|count| taps as f64 / count as f64))
                }
            };
        }
        x.to_dtype(self.dtype())
    }

    #[track_caller]
    fn adaptive_pool(
        &self,
        op: &str,
        axes: usize,
        statistic: Statistic,
        output_size: &PerAxis,
    ) -> Self {
        let (first, mut x) = (self.first_spatial_axis(op, axes), self.poolable(op, statistic));
        let counts = output_size.resolve(op, "output_size", axes, 1);
        expect_countable(op, &[&self.shape()[..first], &counts].concat());
        for (axis, &count) in (first..self.ndim()).zip(&counts).rev() {
            let size = x.shape()[axis];
            let spans = || {
                (0..count)
                    .map(|window| window * size / count..((window + 1) * size).div_ceil(count))
            };
            let taps = spans().map(|span| span.len()).max().unwrap_or(1);
            // A shorter window repeats its last position.
            let positions = spans()
                .flat_map(|span| (0..taps).map(move |tap| (span.start + tap).min(span.end - 1)));
            let side_by_side =
                if size % count == 0 { x } else { x.selected_by(op, axis, positions) };
            let mut shape = side_by_side.shape_with(axis, count);
            shape.insert(axis + 1, taps);
            let windows = side_by_side.with_shape(&shape);
            x = match statistic {
                Statistic::Max => windows.first_max(&[axis + 1]),
                Statistic::Mean if size % count == 0 => windows.mean(axis + 1),
                Statistic::Mean => {
                    let lens = windows.table_along(axis, spans().map(|span| span.len() as f64));
                    let is_inside = windows.positions_over(op, &[axis + 1]).lt(&lens);
                    (is_inside.where_(windows, 0).mean_keepdim(axis + 1) * (taps as f64 / lens))
                        .squeeze(axis + 1)
                }
            };
        }
        x.to_dtype(self.dtype())
    }

    #[track_caller]
    fn poolable(&self, op: &str, statistic: Statistic) -> Self {
        if statistic == Statistic::Max {
            return self.clone();
        }
        self.expect_float(op);
        self.widened()
    }
}
