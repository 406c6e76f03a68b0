//! RMSNorm and LayerNorm, forward and backward.

use super::reduce;
use super::rows::{Call, Options, RowShader};
use crate::Result;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::Source;
use crate::ir::{Norm, Scalar};

/// The columns of a block of rows that one workgroup sums for the weights' gradients, in vec4s.
const BLOCK_VEC4S: usize = 32;
const BLOCK_ROWS: usize = 32;

pub(super) fn forward(encoder: &mut Encoder, norm: Norm, eps: Scalar, call: Call) {
    call.encode_with(encoder, Forward(norm), Options { eps: eps.to_f32(), ..Options::default() });
}

/// For a second output, the same dispatch sums each block of rows, and a reduction adds those sums up.
pub(super) fn backward(encoder: &mut Encoder, norm: Norm, call: Call) -> Result<()> {
    let &[of_x, of_parameters] = call.outputs else {
        call.encode(encoder, Backward { norm, sums_row_blocks: false });
        return Ok(());
    };
    let [rows, width] = call.shape();
    let (blocks, sums) = (rows.div_ceil(BLOCK_ROWS), norm.parameters() * width);
    let partials = (blocks > 1).then(|| encoder.allocate(4 * blocks * sums)).transpose()?;
    let outputs = &[of_x, partials.as_ref().unwrap_or(of_parameters)];
    let options = Options { eps: 0.0, extra_workgroups: blocks * width.div_ceil(4 * BLOCK_VEC4S) };
    let kernel = Backward { norm, sums_row_blocks: true };
    Call { outputs, ..call }.encode_with(encoder, kernel, options);
    partials.map_or(Ok(()), |partials| {
        reduce::sum_rows(encoder, partials, [blocks, sums], of_parameters)
    })
}

fn common(shared: Source, norm: Norm) -> Source {
    shared.flag("SUBTRACTS_MEAN", norm == Norm::Layer).include(include_str!("common.wgsl"))
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Forward(Norm);

impl RowShader for Forward {
    const NAME: &str = "norm";
    const INPUTS: &[&str] = &["x", "weight", "bias"];

    fn source(&self, shared: Source) -> Source {
        common(shared, self.0).include(include_str!("forward.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Backward {
    norm: Norm,
    sums_row_blocks: bool,
}

impl RowShader for Backward {
    const NAME: &str = "norm_backward";
    const INPUTS: &[&str] = &["x", "weight", "stats", "grad"];

    fn source(&self, shared: Source) -> Source {
        common(shared, self.norm)
            .flag("SUMS_ROW_BLOCKS", self.sums_row_blocks)
            .constant("BLOCK_ROWS", BLOCK_ROWS)
            .constant("BLOCK_VEC4S", BLOCK_VEC4S)
            .include(include_str!("backward.wgsl"))
    }
}
