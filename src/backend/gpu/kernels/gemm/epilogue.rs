//! How sums become C: through a fused program, after partial products are merged if k was split.

use super::problem::{Placement, Problem};
use crate::Result;
use crate::backend::gpu::kernels::common::{Epilogue, Splits};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{
    Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, params,
};
use crate::ir::{DType, Program};

/// With this many partial products, as a weight's gradient has, several threads share each sum.
const MANY_SPLITS: usize = 24;
const THREADS_A_SUM: usize = 8;

params! {
    struct MergeParams {
        splits: usize,
        matrices: usize,
        m: usize,
        n: usize,
        placement: Placement,
        words: ProgramWords,
    }
}

/// The start of a shader, with what `epilogue.wgsl` describes.
pub fn source(code: &Code, is_placed: bool) -> Source {
    Source::new()
        .digits()
        .flag("IS_PLACED", is_placed)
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
    let code = args.code(epilogue.program, epilogue.inputs, width, Some(n));
    let sharers = if splits.count >= MANY_SPLITS { THREADS_A_SUM } else { 1 };
    let shader = Merge { code, is_placed: problem.placement.is_some(), sharers };
    let placement = problem.placement.unwrap_or_default();
    let (matrices, words) = (problem.batch.count(), args.take_words());
    let params = MergeParams { splits: splits.count, matrices, m, n, placement, words };
    let workgroups = problem.count().div_ceil(width.lanes() * THREADS / sharers);
    let inputs = args.inputs_after(&[&partials]);
    encoder.dispatch(shader, &inputs, epilogue.outputs, &params, workgroups);
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
struct Merge {
    code: Code,
    is_placed: bool,
    sharers: usize,
}

impl Shader for Merge {
    const NAME: &str = "matmul_merge";
    type Params = MergeParams;

    fn source(&self) -> Source {
        source(&self.code, self.is_placed)
            .constant("SHARERS", self.sharers)
            .flag("IS_SHARED", self.sharers > 1)
            .include(include_str!("merge.wgsl"))
    }
}
