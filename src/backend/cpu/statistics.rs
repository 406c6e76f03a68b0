//! Reductions with several results. Their sums are in f64, where no square of an f32 is out of range.

use bytemuck::cast_slice_mut;

use super::loops::vectorized;
use super::{Call, TASK, dense, try_for_each_task};
use crate::Result;
use crate::ir::Statistics;

/// Narrow rows are taken several at a time, up to this many values, so that the loop vectorises.
const LANES: usize = 32;
/// The fewest rows of a task, which keeps its partial sums small beside them.
const MIN_ROWS: usize = 64;

pub(super) fn run(Call { cpu, inputs, outputs }: Call, statistics: Statistics) -> Result<()> {
    let &[before, outer, len, inner, after] = &inputs[0].layout.shape[..] else {
        unreachable!("statistics are of five axes")
    };
    let (x, width, results) = (dense::<f32>(&inputs[0]), inner * after, outer * inner);
    let others = Vec::from_iter(inputs[1..].iter().map(dense::<f32>));
    // The moments are taken about a result's first value.
    let centre = |result: usize| match statistics {
        Statistics::Moments(_) => x[result / inner * len * width + result % inner * after],
        Statistics::GradientSums => others[1][result],
    };
    let chunk = (4 * TASK / width).max(MIN_ROWS).min(len);
    let (splits, period) = (len.div_ceil(chunk), width * LANES.div_ceil(width).min(chunk));
    let per_task = (4 * TASK).div_ceil(chunk * width);
    let mut partials = cpu.scratch(before * outer * splits * inner, [0.0; 2])?;
    try_for_each_task(partials.chunks_mut(per_task * inner), |task, partials| {
        let (mut centres, mut scales) = (cpu.scratch(period, 0.0)?, cpu.scratch(period, 0.0)?);
        let mut sums = [cpu.scratch(period, 0.0)?, cpu.scratch(period, 0.0)?];
        for (part, totals) in (task * per_task..).zip(partials.chunks_mut(inner)) {
            let (matrix, first) = (part / splits, part % splits * chunk);
            let values =
                (matrix * len + first) * width..(matrix * len + len.min(first + chunk)) * width;
            let columns =
                || (0..inner).cycle().flat_map(|column| std::iter::repeat_n(column, after));
            let results = || columns().map(|column| matrix % outer * inner + column);
            centres.iter_mut().zip(results()).for_each(|(own, result)| *own = centre(result));
            if let [grad, _, scale] = others[..] {
                scales.iter_mut().zip(results()).for_each(|(own, result)| *own = scale[result]);
                add_gradients(&mut sums, [&x[values.clone()], &grad[values]], [&centres, &scales]);
            } else {
                add_moments(&mut sums, &x[values], &centres);
            }
            for (which, sums) in sums.iter_mut().enumerate() {
                sums.iter_mut()
                    .zip(columns())
                    .for_each(|(sum, column)| totals[column][which] += std::mem::take(sum));
            }
        }
        Ok(())
    })?;

    let mut outputs =
        Vec::from_iter(outputs.iter_mut().map(|output| cast_slice_mut::<_, f32>(output)));
    for result in 0..results {
        let matrices = (0..before).map(|earlier| earlier * outer + result / inner);
        let parts = matrices.flat_map(|matrix| matrix * splits..(matrix + 1) * splits);
        let own = parts.map(|part| partials[part * inner + result % inner]);
        let [first, second]: [f64; 2] = own.fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        let values = match statistics {
            Statistics::GradientSums => [first, second, 0.0],
            Statistics::Moments(spread) => {
                let (offset, centre) =
                    (first / (before * len * after) as f64, f64::from(centre(result)));
                let (mean, squares) =
                    (f64::from((centre + offset) as f32), second - first * offset);
                let variance = if squares < 0.0 { 0.0 } else { squares } / spread.divisor as f64;
                [
                    mean,
                    centre - mean + offset,
                    if spread.takes_root { variance.sqrt() } else { variance },
                ]
            }
        };
        outputs.iter_mut().zip(values).for_each(|(output, value)| output[result] = value as f32);
    }
    Ok(())
}

fn add_moments([distances, squares]: &mut [Vec<f64>; 2], x: &[f32], centres: &[f32]) {
    vectorized(
        #[inline(always)]
        || {
            for x in x.chunks(centres.len()) {
                for ((total, square), (&x, &centre)) in
                    distances.iter_mut().zip(&mut *squares).zip(x.iter().zip(centres))
                {
                    let distance = f64::from(x) - f64::from(centre);
                    (*total, *square) = (*total + distance, *square + distance * distance);
                }
            }
        },
    );
}

fn add_gradients(
    [totals, products]: &mut [Vec<f64>; 2],
    [x, grad]: [&[f32]; 2],
    [means, scales]: [&[f32]; 2],
) {
    vectorized(
        #[inline(always)]
        || {
            for (x, grad) in x.chunks(means.len()).zip(grad.chunks(means.len())) {
                let terms = x.iter().zip(grad).zip(means.iter().zip(scales));
                for ((total, product), ((x, &grad), (mean, scale))) in
                    totals.iter_mut().zip(&mut *products).zip(terms)
                {
                    *total += f64::from(grad);
                    *product += f64::from(grad * ((x - mean) * scale));
                }
            }
        },
    );
}
