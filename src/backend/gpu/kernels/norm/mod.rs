//! RMSNorm and LayerNorm, forward and backward.

use super::common::{Call, Epilogue};
use super::reduce;
use super::rows::{self, Options, RowShader};
use crate::Result;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::Source;
use crate::ir::{DType, Norm, Program, Scalar};

/// The columns of a block of rows that one workgroup sums for the weights' gradients, in vec4s.
const BLOCK_VEC4S: usize = 32;
const BLOCK_ROWS: usize = 32;

pub(super) fn forward(encoder: &mut Encoder, norm: Norm, eps: Scalar, call: Call) {
    Forward(norm).encode_with(encoder, call, Options { eps: eps.to_f32(), ..Options::default() });
}

/// For a second output, the same dispatch sums each block of rows, and a reduction adds those sums up.
pub(super) fn backward(encoder: &mut Encoder, norm: Norm, call: Call) -> Result<()> {
    let &[of_x, of_parameters] = call.outputs else {
        Backward { norm, sums_row_blocks: false }.encode(encoder, call);
        return Ok(());
    };
    let [rows, width] = rows::shape(call);
    let (blocks, sums) = (rows.div_ceil(BLOCK_ROWS), norm.parameters() * width);
    let partials = (blocks > 1).then(|| encoder.allocate(4 * blocks * sums)).transpose()?;
    let outputs = &[of_x, partials.as_ref().unwrap_or(of_parameters)];
    let options = Options { eps: 0.0, extra_workgroups: blocks * width.div_ceil(4 * BLOCK_VEC4S) };
    let kernel = Backward { norm, sums_row_blocks: true };
    kernel.encode_with(encoder, Call { outputs, ..call }, options);
    partials.map_or(Ok(()), |partials| {
        let program = &Program::result(DType::F32);
        let epilogue = Epilogue { program, inputs: &[], outputs: &[of_parameters] };
        reduce::sum_rows(encoder, partials, [blocks, sums], epilogue)
    })
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Forward(Norm);

impl RowShader for Forward {
    const NAME: &str = "norm";
    const INPUTS: &[&str] = &["x", "weight", "bias"];
    const WGSL: &[&str] = &[include_str!("common.wgsl"), include_str!("forward.wgsl")];

    fn constants(&self, source: Source) -> Source {
        source.flag("SUBTRACTS_MEAN", self.0 == Norm::Layer)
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
    const WGSL: &[&str] = &[include_str!("common.wgsl"), include_str!("backward.wgsl")];

    fn constants(&self, source: Source) -> Source {
        source
            .flag("SUBTRACTS_MEAN", self.norm == Norm::Layer)
            .flag("SUMS_ROW_BLOCKS", self.sums_row_blocks)
            .constant("BLOCK_ROWS", BLOCK_ROWS)
            .constant("BLOCK_VEC4S", BLOCK_VEC4S)
    }
}
