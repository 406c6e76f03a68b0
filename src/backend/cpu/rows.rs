//! The fused kernels along rows. [`RowKernel`] lists their inputs and outputs.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};

use super::exponential::exp;
use super::loops::{binary, max, sum, unary, update, update_with, update_with_both};
use super::{Call, Cpu, TASK, elements, reduce, split_outputs, try_for_each_task, zip_strided};
use crate::Result;
use crate::backend::{Input, Operand, Source, Support};
use crate::ir::{DType, Layout, Norm, Program, Reducer, Reduction, RowKernel};

/// A smaller mean square may have lost terms that vanished.
const LEAST_MEAN_SQUARE: f32 = 1e-28;
/// A row is one task, so wider ones are left to the definition, which spreads over the cores.
const MAX_WIDTH: usize = 1 << 20;
/// The rows whose share of a norm's `dweight` one task sums.
const BLOCK_ROWS: usize = 32;

pub(super) fn support(inputs: &[Operand]) -> Option<Support> {
    let Operand { dtype, layout } = inputs[0];
    (dtype.register() == DType::F32 && layout.inner_size() <= MAX_WIDTH).then_some(Support::PLAIN)
}

pub(super) fn run(Call { cpu, inputs, mut outputs }: Call, kernel: RowKernel) -> Result<()> {
    if let RowKernel::NormBackward(norm) = kernel
        && let Some(of_parameters) = outputs.get_mut(1)
    {
        parameter_gradients(cpu, norm, inputs, of_parameters)?;
        outputs = &mut outputs[..1];
    }
    let (rows, width) = (inputs[0].layout.shape[0], inputs[0].layout.shape[1]);
    for_each_row(outputs, [rows, width], |index, out, extra| {
        compute(cpu, kernel, inputs, index, out, extra)
    })
}

/// Calls `body` with each row of the first two outputs. Each takes about `work` elements' worth of time.
fn for_each_row(
    outputs: &mut [&mut [u8]],
    [rows, work]: [usize; 2],
    body: impl Fn(usize, &mut [f32], &mut [f32]) -> Result<()> + Sync,
) -> Result<()> {
    let per_task = TASK.div_ceil(work);
    try_for_each_task(split_outputs(outputs, rows, per_task), |task, mut outputs| {
        let first = task * per_task;
        let each_row = split_outputs(&mut outputs, per_task.min(rows - first), 1);
        for (index, row) in (first..).zip(each_row) {
            let mut row = row.into_iter().map(cast_slice_mut);
            body(index, row.next().unwrap_or_default(), row.next().unwrap_or_default())?;
        }
        Ok(())
    })
}

fn parameter_gradients(cpu: &Cpu, norm: Norm, inputs: &[Input], output: &mut [u8]) -> Result<()> {
    let [x, _, stats, grad] = inputs else { unreachable!("it has four inputs") };
    let (rows, width) = (x.layout.shape[0], x.layout.shape[1]);
    let (blocks, row_bytes) = (rows.div_ceil(BLOCK_ROWS), width * size_of::<f32>());
    let mut partials = cpu.allocate(blocks * row_bytes)?;
    let by_block = &mut [&mut cast_slice_mut(&mut partials)[..blocks * row_bytes]];
    for_each_row(by_block, [blocks, BLOCK_ROWS * width], |block, out, _| {
        out.fill(0.0);
        for at in (block * BLOCK_ROWS..rows).take(BLOCK_ROWS) {
            let [x, stats, grad] = [x, stats, grad].map(|input| row::<f32>(cpu, input, at));
            let (x, stats, grad) = (x?, stats?, grad?);
            let (scale, centred) = (stats[0], centred(norm, &x, stats[1]));
            update_with_both(out, &x, &grad, move |total, x, grad| {
                *total += grad * (centred(x) * scale);
            });
        }
        Ok(())
    })?;
    let terms = [
        (Source::Buffer(Arc::new(partials)), &Layout::dense(&[blocks, width])),
        (grad.source.clone(), grad.layout),
    ];
    for ((source, matrix), sums) in terms.into_iter().zip(output.chunks_mut(row_bytes)) {
        let layout = &matrix.permute(&[1, 0]).merged();
        let reduction = Reduction::new(Reducer::Sum, layout, matrix.shape[0]);
        let inputs = &[Input { source, dtype: DType::F32, layout }];
        let call = Call { cpu, inputs, outputs: &mut [sums] };
        reduce::run(call, reduction, &Program::input(DType::F32))?;
    }
    // As in any reduction of an array, a lone term is copied, which keeps the sign of a zero.
    if norm == Norm::Layer && rows == 1 {
        cast_slice_mut(&mut output[row_bytes..]).copy_from_slice(&row::<f32>(cpu, grad, 0)?);
    }
    Ok(())
}

/// `out` also holds the terms of each sum.
fn compute(
    cpu: &Cpu,
    kernel: RowKernel,
    inputs: &[Input],
    index: usize,
    out: &mut [f32],
    extra: &mut [f32],
) -> Result<()> {
    let floats = |input: usize| row::<f32>(cpu, &inputs[input], index);
    let label = || row::<i32>(cpu, &inputs[1], index).map(|labels| labels[0] as usize);
    match kernel {
        RowKernel::Softmax => {
            let x = floats(0)?;
            exponentials(out, &x, max(&x));
            let total = sum(out) as f32;
            update(out, move |y| y / total);
        }
        RowKernel::SoftmaxBackward => {
            let (y, grad) = (floats(0)?, floats(1)?);
            binary(out, &y, &grad, |y, grad| grad * y);
            let along = sum(out) as f32;
            binary(out, &y, &grad, move |y, grad| y * (grad - along));
        }
        RowKernel::Norm { norm, eps } => {
            let (x, weight) = (floats(0)?, row::<f32>(cpu, &inputs[1], 0)?);
            let mut mean = 0.0;
            if norm == Norm::Layer {
                unary(out, &x, centred(norm, &x, 0.0));
                mean = average(out);
            }
            let centred = centred(norm, &x, mean);
            unary(out, &x, move |x| centred(x) * centred(x));
            let mean_square = average(out) + eps.to_f32();
            let scale = if (LEAST_MEAN_SQUARE..f32::INFINITY).contains(&mean_square) {
                mean_square.sqrt().recip()
            } else {
                let squares = x.iter().map(|&x| f64::from(centred(x)).powi(2));
                (squares.sum::<f64>() / x.len() as f64 + eps.to_f64()).sqrt().recip() as f32
            };
            binary(out, &x, &weight, move |x, weight| centred(x) * scale * weight);
            if let Some(bias) = inputs.get(2) {
                update_with(out, &row::<f32>(cpu, bias, 0)?, |y, bias| y + bias);
            }
            extra.copy_from_slice(&[scale, mean]);
        }
        RowKernel::NormBackward(norm) => {
            let (x, weight, stats, grad) =
                (floats(0)?, row::<f32>(cpu, &inputs[1], 0)?, floats(2)?, floats(3)?);
            let (scale, centred) = (stats[0], centred(norm, &x, stats[1]));
            let weigh = |out: &mut [f32]| binary(out, &grad, &weight, |grad, weight| grad * weight);
            weigh(out);
            let shared = if norm == Norm::Layer { average(out) } else { 0.0 };
            update_with(out, &x, move |weighted, x| weighted * (centred(x) * scale));
            let along = average(out);
            weigh(out);
            update_with(out, &x, move |weighted, x| {
                scale * (weighted - shared - centred(x) * scale * along)
            });
        }
        RowKernel::CrossEntropy => {
            let x = floats(0)?;
            let (row_max, mut terms) = (max(&x), [0.0; 256]);
            let sums = x.chunks(terms.len()).map(|x| {
                exponentials(&mut terms, x, row_max);
                sum(&terms[..x.len()])
            });
            let total = sums.sum::<f64>() as f32;
            out[0] = (row_max - x[label()?]) + total.ln();
            extra.copy_from_slice(&[row_max, total]);
        }
        RowKernel::CrossEntropyBackward => {
            let (label, stats, grad) = (label()?, floats(2)?, floats(3)?[0]);
            exponentials(out, &floats(0)?, stats[0]);
            let (at_label, total) = (out[label], stats[1]);
            update(out, move |term| grad * (term / total));
            out[label] = grad * (at_label / total - 1.0);
        }
    }
    Ok(())
}

fn row<'a, T: Pod>(cpu: &Cpu, input: &'a Input, index: usize) -> Result<Cow<'a, [T]>> {
    let (layout, data) = (input.layout, elements::<T>(input.buffer()));
    let start = layout.offset.wrapping_add_signed(index as isize * layout.strides[0]);
    let (width, stride) = (layout.shape[1], layout.strides[1]);
    if stride == 1 || width == 1 {
        return Ok(Cow::Borrowed(&data[start..start + width]));
    }
    let mut gathered = cpu.scratch(width, T::zeroed())?;
    zip_strided(&mut gathered, data, start, stride, |slot, value| *slot = value);
    Ok(Cow::Owned(gathered))
}

fn exponentials(out: &mut [f32], x: &[f32], row_max: f32) {
    unary(
        out,
        x,
        #[inline(always)]
        move |x| exp(x - row_max),
    );
}

fn average(x: &[f32]) -> f32 {
    (sum(x) / x.len() as f64) as f32
}

/// Subtracts the row's mean, which is relative to its first value.
fn centred(norm: Norm, row: &[f32], mean: f32) -> impl Fn(f32) -> f32 + Copy + use<> {
    let first = if norm == Norm::Layer { row[0] } else { 0.0 };
    move |x| (x - first) - mean
}
