//! How sums become C: through a fused program, after partial products are merged if k was split.

use super::problem::Problem;
use crate::Result;
use crate::backend::gpu::kernels::common::{Epilogue, Splits};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{
    Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, params,
};
use crate::ir::{DType, Program};

params! {
    struct MergeParams {
        splits: usize,
        matrices: usize,
        m: usize,
        n: usize,
        words: ProgramWords,
    }
}

/// The start of a shader, with what `epilogue.wgsl` describes.
pub fn source(code: &Code) -> Source {
    Source::new()
        .flag("C_VEC4S", code.width == Width::Vec4)
        .constant("LANES", code.width.lanes())
        .include(include_str!("epilogue.wgsl"))
        .epilogue(None, code, DType::F32)
}

/// Has `multiply` store C in this `width`, through the epilogue that it is given. That is a plain one
/// if there are partial products to merge first, or narrow outputs, whose elements share words.
pub fn with_epilogue(
    encoder: &mut Encoder,
    problem: &Problem,
    epilogue: Epilogue,
    (splits, width): (Splits, Width),
    multiply: impl FnOnce(&mut Encoder, Epilogue),
) -> Result<()> {
    let is_narrow = epilogue.program.output_dtypes().any(|dtype| dtype.size() < 4);
    if splits.count == 1 && !(is_narrow && width == Width::One) {
        multiply(encoder, epilogue);
        return Ok(());
    }
    let partials = encoder.allocate(4 * splits.count * problem.count())?;
    let program = &Program::result(DType::F32);
    multiply(encoder, Epilogue { program, inputs: &[], outputs: &[&partials] });

    let (mut args, width, [m, n]) = (ProgramArgs::new(1), problem.store_width(), problem.outer);
    let shader = Merge(args.code(epilogue.program, epilogue.inputs, width, Some(n)));
    let (matrices, words) = (problem.batch.count(), args.take_words());
    let params = MergeParams { splits: splits.count, matrices, m, n, words };
    let workgroups = problem.count().div_ceil(width.lanes() * THREADS);
    let inputs = args.inputs_after(&[&partials]);
    encoder.dispatch(shader, &inputs, epilogue.outputs, &params, workgroups);
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
struct Merge(Code);

impl Shader for Merge {
    const NAME: &str = "matmul_merge";
    type Params = MergeParams;

    fn source(&self) -> Source {
        source(&self.0).include(include_str!("merge.wgsl"))
    }
}
