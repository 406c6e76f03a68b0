//! The fused op behind pooling and resizing. Its definition takes one axis after another. With the last
//! axis first, the first greatest value in row-major order wins a tie, as in PyTorch.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, Saves, apply_fused};
use crate::ir::{
    DType, Dims, Geometry, Kernel, MAX_AXES, Output, Pool, PoolMode, PoolWindows, Program, Reducer,
};
use crate::tensor::{Array, channels_last};

/// A kernel has a thread for each result. Longer sums are left to the definition, whose reductions share each
/// among threads, if their results are few or their windows lie apart,
const LONG_WINDOW: usize = 256;
const FEW_RESULTS: usize = 1 << 14;
/// unless it would then hold more than this many terms for each value that it reads.
const MAX_TERMS_PER_VALUE: usize = 8;

impl Tensor {
    #[track_caller]
    pub(super) fn pooled(&self, op: &'static str, pool: Pool) -> Self {
        self.expect_real(op);
        let has_batch = self.ndim() == pool.axes.len() + 2;
        let is_channels_last = has_batch && self.whole_batch().layout().is_channels_last();
        apply_fused(Pooling { op, pool, is_channels_last }, &[self])
    }
}

struct Pooling {
    op: &'static str,
    pool: Pool,
    /// Of the input, and so of the output and of both gradients.
    is_channels_last: bool,
}

impl Fused for Pooling {
    fn name(&self) -> &'static str {
        self.op
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (input, Pool { mode, axes, windows }) = (&inputs[0], &self.pool);
        let only_picks = *mode == PoolMode::Max || matches!(windows, PoolWindows::Nearest { .. });
        let x = if only_picks { input.clone() } else { input.widened() };
        let each = (0..input.ndim()).rev().zip(axes.iter().rev());
        let pooled = each.fold(x, |x, (axis, &along)| match windows {
            PoolWindows::Sliding => self.sliding(&x, axis, along),
            PoolWindows::Adaptive => self.adaptive(x, axis, along),
            _ => self.resized(x, axis, along),
        });
        pooled.to_dtype(input.dtype())
    }

    fn saves(&self, _: usize) -> Saves {
        if self.pool.mode == PoolMode::Max { Saves::INPUTS } else { Saves::NOTHING }
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let shape = self.pool.output_shape(inputs[0].shape());
        Some((self.launch(false, inputs, &shape)?, Residuals::new()))
    }

    fn backward(&self, inputs: &[&Array], _: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (x, reads) = (inputs[0], 1 + usize::from(self.pool.mode == PoolMode::Max));
        Some(vec![self.launch(true, &[grad, x][..reads], x.shape())?])
    }
}

impl Pooling {
    fn suits_the_definition(&self, is_backward: bool, results: usize) -> bool {
        let (taps, overlaps) = (self.pool.most_taps(), self.pool.most_overlaps());
        let (terms, uses) = if is_backward { (overlaps, taps) } else { (taps, overlaps) };
        terms > LONG_WINDOW
            && uses <= MAX_TERMS_PER_VALUE
            && (overlaps == 1 || results < FEW_RESULTS)
    }

    fn launch(&self, is_backward: bool, inputs: &[&Array], shape: &[usize]) -> Option<Array> {
        let (pool, dtype, rank) = (self.pool.clone(), inputs[0].dtype(), shape.len());
        if !dtype.is_float()
            || pool.axes.len() > MAX_AXES
            || !pool.axes.iter().all(Geometry::fits_i32)
            || self.suits_the_definition(is_backward, shape.iter().product())
        {
            return None;
        }
        let order = if self.is_channels_last { channels_last(rank) } else { (0..rank).collect() };
        let first = rank - pool.axes.len() - usize::from(self.is_channels_last);
        let end = first + pool.axes.len();
        let folded = |shape: &[usize]| {
            let [outer, inner] = [&shape[..first], &shape[end..]].map(|own| own.iter().product());
            [&[outer], &shape[first..end], &[inner]].concat()
        };
        let dense = Vec::from_iter(inputs.iter().map(|input| {
            let input = input.permute(&order).aligned();
            input.reshape(&folded(input.shape()))
        }));
        let shape: Dims = order.iter().map(|&axis| shape[axis]).collect();
        let kernel = Kernel::Pool { pool, is_backward, epilogue: Program::result(DType::F32) };
        let output = Output::new(DType::F32, &folded(&shape));
        let [wide] = Array::try_launch(kernel, &Vec::from_iter(&dense), [output])?;
        Some(wide.reshape(&shape).cast(dtype).unpermute(&order))
    }

    fn resized(&self, x: Tensor, axis: usize, along: Geometry) -> Tensor {
        if along.size == along.windows {
            return x;
        }
        let Pool { mode, windows, .. } = self.pool;
        let each = || (0..along.windows).map(|window| windows.taps(mode, &along, window));
        let below = x.selected_by(self.op, axis, each().map(|taps| taps.first));
        if matches!(windows, PoolWindows::Nearest { .. }) {
            return below;
        }
        let above = x.selected_by(self.op, axis, each().map(|taps| taps.first + taps.count - 1));
        // A lone tap is read twice.
        let weights = |tap: usize| each().map(move |own| own.weights[tap] * own.count as f64 / 2.0);
        below * x.table_along(axis, weights(0)) + above * x.table_along(axis, weights(1))
    }

    fn sliding(&self, x: &Tensor, axis: usize, geometry: Geometry) -> Tensor {
        let Geometry { size, padding: [before, after], windows: count, taps, spacing } = geometry;
        let padded = |x: &Tensor, ends: [usize; 2], reducer: Reducer| {
            let mut widths = vec![[0; 2]; x.ndim()];
            widths[axis] = ends;
            x.padded(
                &widths,
                &Tensor::constant(reducer.identity(x.dtype()), x.dtype(), &[], x.device()),
            )
        };
        let PoolMode::Mean { counts_padding } = self.pool.mode else {
            // A tap in the front padding repeats its window's first value, so that it wins no tie of −∞.
            let x = padded(x, [0, after], Reducer::Max);
            let repeated = |at: usize| {
                ((before - at).next_multiple_of(spacing.dilation) + at - before)
                    .min(size + after - 1)
            };
            let front =
                (before > 0).then(|| x.selected_by(self.op, axis, (0..before).map(repeated)));
            let x = Tensor::cat(&Vec::from_iter(front.into_iter().chain([x])), axis);
            return x.windows(axis, taps, spacing).first_max(&[x.ndim()]);
        };
        let counted = if counts_padding { 0..size + 2 * before } else { before..size + before };
        let starts = (0..count).map(|window| window * spacing.step);
        let counts = starts.map(|start| (start + taps).min(counted.end) - start.max(counted.start));
        padded(x, [before, after], Reducer::Sum).windows(axis, taps, spacing).mean(-1)
            * x.table_along(axis, counts.map(|count| taps as f64 / count as f64))
    }

    fn adaptive(&self, x: Tensor, axis: usize, along: Geometry) -> Tensor {
        let Geometry { size, windows: count, .. } = along;
        let spans = || (0..count).map(|window| PoolWindows::adaptive(&along, window));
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
