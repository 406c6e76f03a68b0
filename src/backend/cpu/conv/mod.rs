//! Convolutions and their gradients, in f32. A task gathers the windows of a few pixels, which stay in the
//! cache, and multiplies them. Depthwise ones run along the channels instead.

mod direct;
mod panels;
mod windows;

use bytemuck::cast_slice_mut;

use self::windows::Windows;
use super::place::copy_view;
use super::transpose::copy_dense;
use super::{Call, Cpu, dense, elements};
use crate::Result;
use crate::backend::Input;
use crate::ir::{Conv, ConvRole, ConvSizes, Layout, Phase};

/// Groups with at most this many pairs of channels are too small for a matmul.
const MAX_DIRECT_PAIRS: usize = 8;

fn is_direct(sizes: ConvSizes) -> bool {
    sizes.groups > 1 && sizes.channels * sizes.source_channels <= MAX_DIRECT_PAIRS
}

pub(super) fn run(Call { cpu, inputs, outputs }: Call, conv: &Conv) -> Result<()> {
    let sizes = conv.sizes([0, 1].map(|side| &inputs[side].layout.shape[..]));
    let (source, other) = (dense(&inputs[conv.source_side()]), &inputs[1 - conv.source_side()]);
    let result: &mut [f32] = cast_slice_mut(outputs[0]);
    for phase in conv.phases() {
        let windows =
            Windows { source, sizes, phase, omits_outside: conv.roles[2] == ConvRole::Input };
        if conv.roles[2] == ConvRole::Weight {
            let sum =
                if is_direct(sizes) { direct::weight_gradient } else { panels::weight_gradient };
            return sum(cpu, &windows, dense(other), result);
        }
        let repeats = Layout::dense(&phase.map(|axis| axis.repeats));
        for repeat in 0..repeats.count() {
            let mut phase = phase;
            for (axis, stride) in phase.iter_mut().zip(&repeats.strides) {
                let further = repeat / *stride as usize % axis.repeats;
                (axis.pixels.first, axis.taps.first) =
                    (axis.pixels.first + further, axis.taps.first + further);
            }
            run_phase(cpu, &Windows { phase, ..windows }, other, result)?;
        }
    }
    Ok(())
}

fn run_phase(cpu: &Cpu, windows: &Windows, weight: &Input, result: &mut [f32]) -> Result<()> {
    let ConvSizes { batch, groups, channels, .. } = windows.sizes;
    let compute = |sums: &mut [f32]| {
        if windows.terms() == 0 {
            sums.fill(0.0);
            return Ok(());
        }
        let view = weight_view(weight.layout, windows.sizes, &windows.phase);
        let mut matrix = cpu.allocate(4 * view.count())?;
        let matrix: &mut [f32] = &mut cast_slice_mut(&mut matrix)[..view.count()];
        copy_dense(elements(weight.buffer()), &view, matrix);
        let is_finite = || matrix.iter().fold(true, |all, weight| all & weight.is_finite());
        if is_direct(windows.sizes) || windows.omits_outside && !is_finite() {
            direct::correlate(windows, matrix, sums);
            return Ok(());
        }
        panels::correlate(cpu, windows, matrix, sums)
    };
    let pixels = windows.phase.map(|axis| axis.pixels);
    let whole =
        Layout::dense(&[batch, pixels[0].size, pixels[1].size, pixels[2].size, groups * channels]);
    let own = (1..)
        .zip(pixels)
        .fold(whole, |own, (axis, at)| own.slice(axis, at.first, at.count, at.step));
    if own.count() == result.len() {
        return compute(result);
    }
    let mut sums = cpu.allocate(4 * own.count())?;
    let sums = &mut cast_slice_mut(&mut sums)[..own.count()];
    compute(sums)?;
    copy_view(sums, &Layout::dense(&own.shape), result, &own);
    Ok(())
}

/// A phase's part of the weight, as `[taps.., source channels, groups, channels]`.
fn weight_view(weight: &Layout, sizes: ConvSizes, phase: &Phase) -> Layout {
    let taps = phase.map(|axis| axis.taps);
    let shape = [
        sizes.groups,
        sizes.channels,
        taps[0].size,
        taps[1].size,
        taps[2].size,
        sizes.source_channels,
    ];
    let whole = weight.reshape(&shape).expect("it only gains axes of size one");
    let own =
        (2..).zip(taps).fold(whole, |own, (axis, at)| own.slice(axis, at.first, at.count, at.step));
    own.permute(&[2, 3, 4, 5, 0, 1])
}

/// Adds all the other parts of `len` values to the first, in order.
fn add_up(parts: &mut [f32], len: usize) -> &[f32] {
    let (first, later) = parts.split_at_mut(len);
    later.chunks(len).for_each(|part| super::loops::update_with(first, part, |a, b| a + b));
    first
}
