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
use crate::backend::gpu::runtime::Encoder;
use crate::backend::{Input, Operand, Support};
use crate::ir::{Conv, ConvRole, ConvSizes, DType, Precision};

/// With fewer columns, or fewer terms in a sum, a matmul's tiles are mostly empty.
const MIN_COLUMNS: usize = 8;
const MIN_TERMS: usize = 16;
/// A direct kernel has a thread for each few results. Long sums of few results are left to the
/// definition, which splits them.
const LONG_SUM: usize = 1024;
const FEW_PIXELS: usize = 4096;

pub(super) fn is_thin(sizes: ConvSizes) -> bool {
    sizes.channels < MIN_COLUMNS
        || sizes.taps * sizes.source_channels < MIN_TERMS
        || sizes.channels.max(sizes.source_channels) < MIN_TERMS
}

pub(super) fn support(conv: &Conv, inputs: &[Operand]) -> Option<Support> {
    let sizes = conv.sizes([0, 1].map(|side| &inputs[side].layout.shape[..]));
    let support = Support { reads: &[DType::F16], writes: Support::ALL_NARROW, ..Support::PLAIN };
    if !is_thin(sizes) {
        return Some(Support { width_multiple: 4, ..support });
    }
    if conv.roles[2] == ConvRole::Weight {
        return Some(Support { writes: &[], ..support });
    }
    let (terms, pixels) = (sizes.taps * sizes.source_channels, sizes.batch * conv.windows());
    if terms > MAX_CHUNK || terms > LONG_SUM && pixels * sizes.groups < FEW_PIXELS {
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
