//! The fused kernels along rows. [`RowKernel`] lists their inputs and outputs.

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice_mut};

use super::{TASK, elements, for_each_task, split_outputs, zip_strided};
use crate::backend::Input;
use crate::ir::RowKernel;

pub(super) fn run(kernel: RowKernel, inputs: &[Input], outputs: &mut [&mut [u8]]) {
    let (rows, width) = (inputs[0].layout.shape[0], inputs[0].layout.shape[1]);
    let (units, unit_size) = match kernel {
        RowKernel::RmsNormWeightBackward => {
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
        RowKernel::RmsNorm { eps } => {
            let (x, weight) = (floats(0), row::<f32>(&inputs[1], 0));
            let scale = (sum(width, |i| x[i] * x[i]) / width as f32 + eps.to_f32()).sqrt().recip();
            fill(out, |i| x[i] * scale * weight[i]);
            extra[0] = scale;
        }
        RowKernel::RmsNormBackward => {
            let (x, weight, scale, grad) =
                (floats(0), row::<f32>(&inputs[1], 0), floats(2)[0], floats(3));
            let along = sum(width, |i| grad[i] * weight[i] * (x[i] * scale)) / width as f32;
            fill(out, |i| scale * (grad[i] * weight[i] - x[i] * scale * along));
        }
        RowKernel::RmsNormWeightBackward => {
            out.fill(0.0);
            for at in (index * RowKernel::BAND..inputs[0].layout.shape[0]).take(RowKernel::BAND) {
                let [x, scale, grad] = [0, 1, 2].map(|input| row::<f32>(&inputs[input], at));
                for (total, (x, grad)) in out.iter_mut().zip(x.iter().zip(grad.iter())) {
                    *total += grad * (x * scale[0]);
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

fn sum(len: usize, term: impl Fn(usize) -> f32) -> f32 {
    (0..len).map(|i| f64::from(term(i))).sum::<f64>() as f32
}

/// Skips NaN, which then reaches the result through the sum of exponentials.
fn peak(x: &[f32]) -> f32 {
    x.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}
