//! The fused kernels along rows. [`RowKernel`] lists their inputs and outputs.

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice_mut};

use super::{TASK, elements, for_each_task, split_outputs, zip_strided};
use crate::backend::Input;
use crate::ir::{Norm, RowKernel};

pub(super) fn run(kernel: RowKernel, inputs: &[Input], outputs: &mut [&mut [u8]]) {
    let (rows, width) = (inputs[0].layout.shape[0], inputs[0].layout.shape[1]);
    let (units, unit_size) = match kernel {
        RowKernel::NormWeightBackward(_) => {
            (rows.div_ceil(RowKernel::BAND), RowKernel::BAND * width)
        }
        _ => (rows, width),
    };
    let per_task = TASK.div_ceil(unit_size);
    for_each_task(split_outputs(outputs, units, per_task), |task, mut outputs| {
        let first = task * per_task;
        for (index, unit) in split_outputs(&mut outputs, per_task.min(units - first), 1).enumerate()
        {
            let mut unit = unit.into_iter().map(cast_slice_mut);
            let (out, extra) = (unit.next().unwrap_or_default(), unit.next().unwrap_or_default());
            compute(kernel, inputs, first + index, out, extra);
        }
    });
}

fn compute(kernel: RowKernel, inputs: &[Input], index: usize, out: &mut [f32], extra: &mut [f32]) {
    let floats = |input: usize| row::<f32>(&inputs[input], index);
    let label = || row::<i32>(&inputs[1], index)[0] as usize;
    let width = inputs[0].layout.shape[1];
    match kernel {
        RowKernel::Softmax => {
            let x = floats(0);
            let peak = peak(&x);
            fill(out, |i| (x[i] - peak).exp());
            let total = sum(width, |i| out[i]);
            out.iter_mut().for_each(|y| *y /= total);
        }
        RowKernel::SoftmaxBackward => {
            let (y, grad) = (floats(0), floats(1));
            let along = sum(width, |i| grad[i] * y[i]);
            fill(out, |i| y[i] * (grad[i] - along));
        }
        RowKernel::Norm { norm, eps } => {
            let (x, weight) = (floats(0), row::<f32>(&inputs[1], 0));
            let mean = if norm == Norm::Layer { average(width, |i| x[i] - x[0]) } else { 0.0 };
            let centred = centred(norm, &x, mean);
            let scale = (average(width, |i| centred(i).powi(2)) + eps.to_f32()).sqrt().recip();
            fill(out, |i| centred(i) * scale * weight[i]);
            if let Some(bias) = inputs.get(2) {
                out.iter_mut().zip(&*row::<f32>(bias, 0)).for_each(|(y, bias)| *y += bias);
            }
            extra.copy_from_slice(&[scale, mean]);
        }
        RowKernel::NormBackward(norm) => {
            let (x, weight, stats, grad) =
                (floats(0), row::<f32>(&inputs[1], 0), floats(2), floats(3));
            let (scale, centred) = (stats[0], centred(norm, &x, stats[1]));
            let weighted = |i: usize| grad[i] * weight[i];
            let along = average(width, |i| weighted(i) * (centred(i) * scale));
            let shared = if norm == Norm::Layer { average(width, weighted) } else { 0.0 };
            fill(out, |i| scale * (weighted(i) - shared - centred(i) * scale * along));
        }
        RowKernel::NormWeightBackward(norm) => {
            out.fill(0.0);
            for at in (index * RowKernel::BAND..inputs[0].layout.shape[0]).take(RowKernel::BAND) {
                let [x, stats, grad] = [0, 1, 2].map(|input| row::<f32>(&inputs[input], at));
                let centred = centred(norm, &x, stats[1]);
                for (i, (total, grad)) in out.iter_mut().zip(grad.iter()).enumerate() {
                    *total += grad * (centred(i) * stats[0]);
                }
            }
        }
        RowKernel::CrossEntropy => {
            let x = floats(0);
            let peak = peak(&x);
            let total = sum(width, |i| (x[i] - peak).exp());
            out[0] = (peak - x[label()]) + total.ln();
            extra.copy_from_slice(&[peak, total]);
        }
        RowKernel::CrossEntropyBackward => {
            let (x, label, stats, grad) = (floats(0), label(), floats(2), floats(3)[0]);
            fill(out, |i| grad * ((x[i] - stats[0]).exp() / stats[1] - f32::from(i == label)));
        }
    }
}

fn row<'a, T: Pod>(input: &'a Input, index: usize) -> Cow<'a, [T]> {
    let (layout, data) = (input.layout, elements::<T>(input.buffer()));
    let start = layout.offset.wrapping_add_signed(index as isize * layout.strides[0]);
    let (width, stride) = (layout.shape[1], layout.strides[1]);
    if stride == 1 || width == 1 {
        return Cow::Borrowed(&data[start..start + width]);
    }
    let mut gathered = vec![T::zeroed(); width];
    zip_strided(&mut gathered, data, start, stride, |slot, value| *slot = value);
    Cow::Owned(gathered)
}

fn fill(out: &mut [f32], value: impl Fn(usize) -> f32) {
    out.iter_mut().enumerate().for_each(|(i, slot)| *slot = value(i));
}

pub(super) fn sum(len: usize, term: impl Fn(usize) -> f32) -> f32 {
    (0..len).map(|i| f64::from(term(i))).sum::<f64>() as f32
}

fn average(len: usize, term: impl Fn(usize) -> f32) -> f32 {
    sum(len, term) / len as f32
}

/// The row less its mean, which is relative to its first value.
fn centred(norm: Norm, x: &[f32], mean: f32) -> impl Fn(usize) -> f32 {
    let first = if norm == Norm::Layer { x[0] } else { 0.0 };
    move |i| (x[i] - first) - mean
}

/// Skips NaN, which then reaches the result through the sum of exponentials.
pub(super) fn peak(x: &[f32]) -> f32 {
    x.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}
