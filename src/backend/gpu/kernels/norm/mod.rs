//! RMSNorm and LayerNorm, forward and backward.

use super::rows::{Call, Options, RowShader};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::Source;
use crate::ir::{Norm, RowKernel, Scalar};

/// The columns of a block of rows that one workgroup sums for the weights' gradients, in vec4s.
const BLOCK_VEC4S: usize = 32;

pub(super) fn forward(encoder: &mut Encoder, norm: Norm, eps: Scalar, call: Call) {
    call.encode_with(encoder, Forward(norm), Options { eps: eps.to_f32(), ..Options::default() });
}

/// A second output gets the weights' gradients, summed over each block of rows.
pub(super) fn backward(encoder: &mut Encoder, norm: Norm, call: Call) {
    let ([rows, width], sums_row_blocks) = (call.shape(), call.outputs.len() > 1);
    let blocks = rows.div_ceil(RowKernel::BAND) * width.div_ceil(4 * BLOCK_VEC4S);
    let options = Options { eps: 0.0, extra_workgroups: if sums_row_blocks { blocks } else { 0 } };
    call.encode_with(encoder, Backward { norm, sums_row_blocks }, options);
}

fn common(shared: Source, norm: Norm) -> Source {
    shared.flag("CENTRES", norm == Norm::Layer).include(include_str!("common.wgsl"))
}

#[derive(PartialEq, Eq, Hash)]
struct Forward(Norm);

impl RowShader for Forward {
    const NAME: &str = "norm";
    const INPUTS: &[&str] = &["x", "weight", "bias"];

    fn source(&self, shared: Source) -> Source {
        common(shared, self.0).include(include_str!("forward.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Backward {
    norm: Norm,
    sums_row_blocks: bool,
}

impl RowShader for Backward {
    const NAME: &str = "norm_backward";
    const INPUTS: &[&str] = &["x", "weight", "stats", "grad"];

    fn source(&self, shared: Source) -> Source {
        common(shared, self.norm)
            .flag("SUMS_BANDS", self.sums_row_blocks)
            .constant("BAND", RowKernel::BAND)
            .constant("BAND_QUADS", BLOCK_VEC4S)
            .include(include_str!("backward.wgsl"))
    }
}
