//! The kernels of an output head, recorded one chunk of rows after another. The planner keeps that
//! order, so each chunk's logits are freed before the next one's are made.

use crate::DType;
use crate::ir::{Func, Reducer, RowKernel};
use crate::ops::nn::by_rows::launch_rows;
use crate::tensor::Array;

/// Of a chunk's logits, unless the weight's gradient is larger.
const MAX_CHUNK_BYTES: usize = 256 << 20;
/// Each chunk passes once over the weight and its gradient. With this many times their bytes, and
/// enough to fill a device, a larger one would gain nothing.
const AMPLE_WEIGHTS: usize = 4;
const AMPLE_BYTES: usize = 16 << 20;
/// A matmul's largest tile.
const ROW_STEP: usize = 128;
/// Rows of logits that are padded to a multiple of this are aligned for vector loads and stores.
const CLASS_STEP: usize = 64;
/// The logits' gradient is at most 1. Stored as f16 times this, it keeps small probabilities.
const HALF_SCALE: f64 = (1 << 14) as f64;

/// What each row's loss is multiplied by: `[rows, 1]`.
pub(super) struct Coefficients<'a> {
    pub values: &'a Array,
    pub at_most_one: bool,
}

pub(super) struct Head {
    /// In the dtype of the matmuls' operands, as are the weight and the logits' gradient.
    hidden: Array,
    /// Padded with copies of its last row.
    weight: Array,
    /// Padded with −∞, so that the extra classes have no probability and no gradient.
    bias: Option<Array>,
    has_own_bias: bool,
    logits_dtype: DType,
    labels: Array,
    /// Without the padding.
    classes: usize,
    chunk_rows: usize,
}

struct Chunk {
    first: usize,
    hidden: Array,
    labels: Array,
    logits: Array,
    losses: Array,
    stats: Array,
}

impl Head {
    /// It stores the matmuls' operands as `dtype`. The bias is f32.
    pub fn new(
        hidden: &Array,
        weight: &Array,
        bias: Option<&Array>,
        labels: &Array,
        [dtype, logits_dtype]: [DType; 2],
    ) -> Self {
        let (rows, classes, width) = (hidden.shape()[0], weight.shape()[0], weight.shape()[1]);
        let aligned = classes.next_multiple_of(CLASS_STEP);
        // Sums may be stored as f32 on their way to halves.
        let storable_rows = hidden.device().max_bytes() / (aligned * DType::F32.size());
        let row_bytes = aligned * logits_dtype.size();
        let ample_rows = (AMPLE_WEIGHTS * width).max(AMPLE_BYTES / row_bytes);
        let most_bytes = MAX_CHUNK_BYTES.max(aligned * width * DType::F32.size());
        let most_rows = ample_rows.min(most_bytes / row_bytes).min(storable_rows);
        let chunk_rows = chunk_rows(rows, most_rows.max(1));
        // Padding copies the weight, which pays if it serves several chunks or is rounded anyway.
        let pads = (chunk_rows < rows || dtype != weight.dtype()) && width <= storable_rows;
        let (size, has_own_bias) = (if pads { aligned } else { classes }, bias.is_some());
        let filled =
            |value: f64, len| Array::constant(value.into(), DType::F32, &[len], weight.device());
        let own = bias.cloned().or_else(|| (size > classes).then(|| filled(0.0, classes)));
        let padding = filled(f64::NEG_INFINITY, size - classes);
        Self {
            hidden: hidden.cast(dtype),
            weight: weight.edge_padded(0, size).cast(dtype),
            bias: own.map(|own| {
                if size > classes { Array::concatenate(&[&own, &padding], 0) } else { own }
            }),
            has_own_bias,
            logits_dtype,
            labels: labels.clone(),
            classes,
            chunk_rows,
        }
    }

    /// `[rows, 1]`
    pub fn losses(&self) -> Option<Array> {
        self.chunks().map(|chunk| Some(chunk?.losses)).collect::<Option<_>>().map(stacked)
    }

    /// The losses, and the gradients of their weighted sum for the rows, the weight and any bias.
    /// Those that are not `wanted` are zeros.
    pub fn with_gradients(
        &self,
        coefficients: Coefficients,
        wanted: [bool; 3],
    ) -> Option<(Array, Vec<Array>)> {
        let (coefficients, unit) = self.in_range(coefficients);
        let (mut losses, mut of_hidden) = (Vec::new(), Vec::new());
        let (mut of_weight, mut of_bias) = (None, None);
        for chunk in self.chunks() {
            let chunk = chunk?;
            let grad = chunk.of_logits(&coefficients)?;
            losses.push(chunk.losses);
            of_hidden.push(grad.matmul_unrounded(&self.weight));
            accumulate(&mut of_weight, grad.t().matmul_unrounded(&chunk.hidden));
            accumulate(&mut of_bias, grad.widened().reduce(Reducer::Sum, &[0]));
        }
        let unpadded =
            |sum: Option<Array>, axis| sum.expect("a chunk").slice(axis, 0, self.classes, 1);
        let of_bias = self.has_own_bias.then(|| unpadded(of_bias, 1).reshape(&[self.classes]));
        let gradients = [stacked(of_hidden), unpadded(of_weight, 0)].into_iter().chain(of_bias);
        let finished =
            gradients.zip(wanted).map(|(gradient, is_wanted)| match (is_wanted, &unit) {
                (false, _) => gradient.scalar_like(0.0).expand(gradient.shape()),
                (true, None) => gradient,
                (true, Some(unit)) => {
                    let [gradient] = Array::map([&gradient, unit], |[x, unit]| [x * unit]);
                    gradient
                }
            });
        Some((stacked(losses), finished.collect()))
    }

    /// A chunk is `None` if the back end has no cross-entropy kernel for it.
    fn chunks(&self) -> impl Iterator<Item = Option<Chunk>> {
        let rows = self.hidden.shape()[0];
        (0..rows).step_by(self.chunk_rows).map(move |first| {
            let len = self.chunk_rows.min(rows - first);
            let [hidden, labels] = [&self.hidden, &self.labels].map(|x| x.slice(0, first, len, 1));
            let mut sums = hidden.matmul_unrounded(&self.weight.t());
            if let Some(bias) = &self.bias {
                [sums] = Array::map([&sums, bias], |[product, bias]| [product + bias]);
            }
            let logits = sums.cast(self.logits_dtype);
            let arguments = [&logits, &labels];
            let [losses, stats] =
                launch_rows(RowKernel::CrossEntropy, &arguments, [&[len, 1], &[len, 2]])?;
            Some(Chunk { first, hidden, labels, logits, losses, stats })
        })
    }

    /// Coefficients that suit the logits' dtype, and what one of them is worth if they are scaled.
    fn in_range(&self, coefficients: Coefficients) -> (Array, Option<Array>) {
        let Coefficients { values, at_most_one } = coefficients;
        if self.hidden.dtype() != DType::F16 {
            return (values.clone(), None);
        }
        if at_most_one {
            let [scaled] = Array::map([values], |[x]| [x * x.literal(HALF_SCALE)]);
            return (scaled, Some(values.scalar_like(HALF_SCALE.recip())));
        }
        let least = f64::from(f32::MIN_POSITIVE) * HALF_SCALE;
        let [sizes] = Array::map([values], |[x]| [x.apply(Func::Abs)]);
        let [unit] = Array::map([&sizes.reduce(Reducer::Max, &[0, 1]).reshape(&[])], |[amax]| {
            [amax.with(Func::Maximum, amax.literal(least)) * amax.literal(HALF_SCALE.recip())]
        });
        let [scaled] = Array::map([values, &unit], |[x, unit]| [x / unit]);
        (scaled, Some(unit))
    }
}

impl Chunk {
    fn of_logits(&self, coefficients: &Array) -> Option<Array> {
        let coefficients = coefficients.slice(0, self.first, self.labels.count(), 1);
        let arguments = [&self.logits, &self.labels, &self.stats, &coefficients];
        let [grad] =
            launch_rows(RowKernel::CrossEntropyBackward, &arguments, [self.logits.shape()])?;
        Some(grad.cast(self.hidden.dtype()))
    }
}

/// The rows of a chunk, at most `most`. Equal chunks can share buffers, which is worth a few more.
fn chunk_rows(rows: usize, most: usize) -> usize {
    if rows <= most {
        return rows;
    }
    let step = if most < ROW_STEP { 1 } else { ROW_STEP };
    let fewest = rows.div_ceil(most / step * step);
    let even = (fewest..=fewest + fewest / 2).find(|count| rows.is_multiple_of(count * step));
    rows.div_ceil(even.unwrap_or(fewest)).next_multiple_of(step)
}

fn accumulate(sum: &mut Option<Array>, term: Array) {
    let [total] = match sum.take() {
        Some(sum) => Array::map([&sum, &term], |[sum, term]| [sum + term]),
        None => [term],
    };
    *sum = Some(total);
}

fn stacked(parts: Vec<Array>) -> Array {
    match &parts[..] {
        [whole] => whole.clone(),
        _ => Array::concatenate(&Vec::from_iter(&parts), 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_whole_tiles_and_equal_if_they_can_be() {
        assert_eq!(chunk_rows(1000, 1334), 1000);
        assert_eq!(chunk_rows(8192, 1334), 1024);
        assert_eq!(chunk_rows(8184, 1334), 1280);
        assert_eq!(chunk_rows(1400, 1334), 768);
        assert_eq!(chunk_rows(100, 64), 50);
    }
}
