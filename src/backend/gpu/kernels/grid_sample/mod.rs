//! Sampling an image at the points of a grid.
//!
//! Any number of points may add to one pixel's gradient. They do so by atomics, in 64-bit fixed point: sums of integers
//! give the same bits in any order.

use super::common::{Call, clear};
use crate::Result;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};
use crate::backend::{Input, Operand, Support};
use crate::ir::{GridPadding, GridPass, GridSample};

/// A point's taps are unrolled.
const MAX_TAPS: usize = 16;
/// A sign, two bits for a gradient over its unit, and one for the weights of a cubic.
const SPARE_BITS: usize = 4;
/// Lavapipe cuts a thread's loops short after 65,535 passes in all.
const MAX_SOFTWARE_CHANNELS: usize = 1 << 15;
const SUM_BYTES: usize = size_of::<i64>();

params! {
    struct Params {
        threads: usize,
        points: usize,
        channels: usize,
        fraction_bits: usize,
        /// The image's, and last their product.
        sizes: [usize; 4],
        /// The three strides and the offset of each input.
        coordinates: [usize; 4],
        source: [usize; 4],
        extra: [usize; 4],
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Sample {
    pass: GridPass,
    axes: usize,
    taps: usize,
    padding: GridPadding,
    aligns_corners: bool,
}

impl Shader for Sample {
    const NAME: &str = "grid_sample";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .constant("AXES", self.axes)
            .constant("TAPS", self.taps)
            .constant("ALL_TAPS", self.taps.pow(self.axes as u32))
            .flag("PADS_WITH_ZEROS", self.padding == GridPadding::Zeros)
            .flag("REFLECTS", self.padding == GridPadding::Reflection)
            .flag("ALIGNS_CORNERS", self.aligns_corners)
            .include(include_str!("units.wgsl"))
            .include(include_str!("taps.wgsl"))
            .include(match self.pass {
                GridPass::Forward => include_str!("forward.wgsl"),
                GridPass::ImageGradient => include_str!("backward_image.wgsl"),
                GridPass::GridGradient => include_str!("backward_grid.wgsl"),
            })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ToFloats;

impl Shader for ToFloats {
    const NAME: &str = "grid_sample_floats";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new().include(include_str!("units.wgsl")).include(include_str!("to_floats.wgsl"))
    }
}

fn pixels(sampling: GridSample) -> usize {
    sampling.sizes.iter().map(|&size| size as usize).product()
}

pub(super) fn support(
    sampling: GridSample,
    pass: GridPass,
    inputs: &[Operand],
    capabilities: &Capabilities,
) -> Option<Support> {
    let (grid, channels) = (inputs[0].layout, inputs[1].layout.inner_size());
    let fits = match pass {
        GridPass::Forward => true,
        GridPass::ImageGradient => {
            (grid.shape[0] * channels * pixels(sampling)) as u64 * SUM_BYTES as u64
                <= capabilities.buffer_bytes
        }
        GridPass::GridGradient => !capabilities.is_software || channels <= MAX_SOFTWARE_CHANNELS,
    };
    (fits && usize::from(sampling.taps).pow(grid.inner_size() as u32) <= MAX_TAPS)
        .then_some(Support::PLAIN)
}

pub(super) fn encode(
    encoder: &mut Encoder,
    sampling: GridSample,
    pass: GridPass,
    call: Call,
) -> Result<()> {
    let &[batch, points, axes] = &call.inputs[0].layout.shape[..] else {
        unreachable!("it has three axes")
    };
    let channels = call.inputs[1].layout.inner_size();
    // A negative stride wraps around, as the shader's sums do.
    let [coordinates, source, extra] = [0, 1, call.inputs.len() - 1].map(|input| {
        let layout = call.inputs[input].layout;
        let stride = |axis: usize| layout.strides[axis] as u32 as usize;
        [stride(0), stride(1), stride(2), layout.offset]
    });
    let [x, y, z] = sampling.sizes.map(|size| size as usize);
    let params = |threads| Params {
        threads,
        points,
        channels,
        fraction_bits: i64::BITS as usize
            - SPARE_BITS
            - points.next_power_of_two().ilog2() as usize,
        sizes: [x, y, z, pixels(sampling)],
        coordinates,
        source,
        extra,
    };
    let GridSample { taps, padding, aligns_corners, .. } = sampling;
    let shader = Sample { pass, axes, taps: taps.into(), padding, aligns_corners };
    let inputs = Vec::from_iter(call.inputs.iter().map(Input::gpu_buffer));
    let threads = batch * points * if pass == GridPass::GridGradient { 1 } else { channels };
    if pass != GridPass::ImageGradient {
        encoder.dispatch(
            shader,
            &inputs,
            call.outputs,
            &params(threads),
            threads.div_ceil(THREADS),
        );
        return Ok(());
    }
    let count = call.targets[0].output.count();
    let sums = encoder.allocate(SUM_BYTES * count)?;
    clear(encoder, &sums, 2 * count);
    encoder.dispatch(shader, &inputs, &[&sums], &params(threads), threads.div_ceil(THREADS));
    encoder.with_work_of(count, |encoder| {
        encoder.dispatch(
            ToFloats,
            &[&sums, inputs[2]],
            call.outputs,
            &params(count),
            count.div_ceil(THREADS),
        );
    });
    Ok(())
}
