//! The fused op behind all pooling. Its definition pools one axis after another. With the last axis
//! first, the first greatest value in row-major order wins a tie, as in PyTorch.

use crate::Tensor;
use crate::autograd::{Fused, Residuals};
use crate::ir::{Geometry, Kernel, Output, Pool, PoolMode, PoolWindows, Reducer};
use crate::tensor::Array;

pub(super) struct Pooling {
    pub op: &'static str,
    pub pool: Pool,
}

impl Fused for Pooling {
    fn name(&self) -> &'static str {
        self.op
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (input, axes) = (&inputs[0], (0..inputs[0].ndim()).rev());
        let x = if self.pool.mode == PoolMode::Max { input.clone() } else { input.widened() };
        let pooled = match &self.pool.windows {
            PoolWindows::Sliding(geometry) => axes
                .zip(geometry.iter().rev())
                .fold(x, |x, (axis, &along)| self.sliding(&x, axis, along)),
            PoolWindows::Adaptive(counts) => axes
                .zip(counts.iter().rev())
                .fold(x, |x, (axis, &count)| self.adaptive(x, axis, count)),
        };
        pooled.to_dtype(input.dtype())
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let output = Output::new(inputs[0].dtype(), &self.pool.output_shape(inputs[0].shape()));
        let [y] = Array::try_launch(Kernel::Pool(self.pool.clone()), inputs, [output])?;
        Some((y, Residuals::new()))
    }

    fn backward(&self, inputs: &[&Array], _: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (x, kernel) = (inputs[0], Kernel::PoolBackward(self.pool.clone()));
        Array::try_launch(kernel, &[x, grad], [Output::new(x.dtype(), x.shape())]).map(Vec::from)
    }
}

impl Pooling {
    fn sliding(&self, x: &Tensor, axis: usize, geometry: Geometry) -> Tensor {
        let Geometry { size, padding: [before, after], windows: count, taps, spacing } = geometry;
        let mut widths = vec![[0; 2]; x.ndim()];
        widths[axis] = [before, after];
        let windows = |reducer: Reducer| {
            let filler = Tensor::constant(reducer.identity(x.dtype()), x.dtype(), &[], x.device());
            x.padded(&widths, &filler).windows(axis, taps, spacing)
        };
        let PoolMode::Mean { counts_padding } = self.pool.mode else {
            return windows(Reducer::Max).first_max(&[x.ndim()]);
        };
        let counted = if counts_padding { 0..size + 2 * before } else { before..size + before };
        let starts = (0..count).map(|window| window * spacing.step);
        let counts = starts.map(|start| (start + taps).min(counted.end) - start.max(counted.start));
        windows(Reducer::Sum).mean(-1)
            * x.table_along(axis, counts.map(|count| taps as f64 / count as f64))
    }

    fn adaptive(&self, x: Tensor, axis: usize, count: usize) -> Tensor {
        let size = x.shape()[axis];
        let spans = || {
            (0..count).map(|window| window * size / count..((window + 1) * size).div_ceil(count))
        };
        let taps = spans().map(|span| span.len()).max().unwrap_or(1);
        // A shorter window repeats its last position.
        let positions =
            spans().flat_map(|span| (0..taps).map(move |tap| (span.start + tap).min(span.end - 1)));
        let is_even = size.is_multiple_of(count);
        let side_by_side = if is_even { x } else { x.selected_by(self.op, axis, positions) };
        let mut shape = side_by_side.shape_with(axis, count);
        shape.insert(axis + 1, taps);
        let windows = side_by_side.with_shape(&shape);
        match self.pool.mode {
            PoolMode::Max => windows.first_max(&[axis + 1]),
            PoolMode::Mean { .. } if is_even => windows.mean(axis + 1),
            PoolMode::Mean { .. } => {
                let lens = windows.table_along(axis, spans().map(|span| span.len() as f64));
                let is_inside = windows.positions_over(self.op, &[axis + 1]).lt(&lens);
                (is_inside.where_(windows, 0).mean_keepdim(axis + 1) * (taps as f64 / lens))
                    .squeeze(axis + 1)
            }
        }
    }
}
