//! Convolutions and their gradients: as a matmul that gathers its windows, or by direct kernels where
//! the channels are too few to fill its tiles.

mod convert;
mod direct;
mod implicit;
mod loader;
mod operands;
mod sites;
#[cfg(test)]
mod tests;

use self::operands::Operands;
use super::common::Epilogue;
use super::gemm::MAX_CHUNK;
use crate::Result;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::{Input, Operand, Support};
use crate::ir::{Conv, ConvRole, ConvSizes, Geometry, Precision};

/// With fewer columns, or fewer terms in a sum, a matmul's tiles are mostly empty.
const MIN_COLUMNS: usize = 8;
const MIN_TERMS: usize = 16;
/// A direct kernel has a thread for each few results. Long sums of few results are left to the
/// definition, which splits them.
const LONG_SUM: usize = 1024;
const FEW_PIXELS: usize = 4096;
/// A transposed one may pass over its terms five times, and lavapipe cuts a longer loop short.
const MAX_SOFTWARE_TERMS: usize = 4096;

pub(super) fn is_thin(sizes: ConvSizes) -> bool {
    sizes.channels < MIN_COLUMNS
        || sizes.taps * sizes.source_channels < MIN_TERMS
        || sizes.channels.max(sizes.source_channels) < MIN_TERMS
}

/// The fewest partial results that a kernel stores, or 0 if its sums are short enough to need none.
fn partial_results(conv: &Conv, sizes: ConvSizes) -> usize {
    let (terms, channels) = (sizes.taps * sizes.source_channels, sizes.groups * sizes.channels);
    let positions =
        |axis: &Geometry| if conv.roles[2] == ConvRole::Input { axis.size } else { axis.windows };
    let pixels = sizes.batch * conv.geometry.iter().map(positions).product::<usize>();
    let (results, parts) = match conv.roles[2] {
        ConvRole::Weight if is_thin(sizes) => (terms, pixels.div_ceil(direct::THREAD_STRIPS[1])),
        ConvRole::Weight => (terms, pixels.div_ceil(MAX_CHUNK)),
        _ => (pixels, terms.div_ceil(MAX_CHUNK)),
    };
    if parts > 1 { results.saturating_mul(channels).saturating_mul(parts) } else { 0 }
}

pub(super) fn support(
    conv: &Conv,
    inputs: &[Operand],
    capabilities: &Capabilities,
) -> Option<Support> {
    let sizes = conv.sizes([0, 1].map(|side| &inputs[side].layout.shape[..]));
    // The definition works in parts.
    if partial_results(conv, sizes) as u64 > capabilities.buffer_bytes / 4 {
        return None;
    }
    let support = Support { reads: Support::HALVES, writes: Support::ALL_NARROW, ..Support::PLAIN };
    if !is_thin(sizes) {
        return Some(Support { width_multiple: 4, ..support });
    }
    if conv.roles[2] == ConvRole::Weight {
        return Some(Support { writes: &[], ..support });
    }
    let (terms, pixels) = (sizes.taps * sizes.source_channels, sizes.batch * conv.windows());
    let most = if capabilities.is_software { MAX_SOFTWARE_TERMS } else { MAX_CHUNK };
    if terms > most || terms > LONG_SUM && pixels * sizes.groups < FEW_PIXELS {
        return None;
    }
    let has_vec4s = (sizes.groups * sizes.channels).is_multiple_of(4);
    Some(if has_vec4s { support } else { Support { writes: &[], ..support } })
}

pub(super) fn encode(
    encoder: &mut Encoder,
    (conv, precision): (&Conv, Precision),
    inputs: [&Input; 2],
    epilogue: Epilogue,
) -> Result<()> {
    let operands = Operands::new(conv, inputs);
    match (is_thin(operands.sizes), operands.result()) {
        (true, ConvRole::Weight) => direct::weight_gradient(encoder, operands, epilogue),
        (true, _) => direct::encode(encoder, operands, epilogue),
        (false, _) => implicit::encode(encoder, operands, precision, epilogue),
    }
}
