//! Reductions: one dispatch, or more where long runs are split and their partial results reduced.

use std::sync::Arc;

use super::common::{Accumulation, Epilogue, ThreadGroups};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Code, ProgramArgs, ProgramWords, Shader, Source, Width, params};
use crate::backend::{self, Input};
use crate::ir::{DType, Layout, Program, Reducer, Reduction};

params! {
    struct Params {
        thread_group: ThreadGroups,
        splits: usize,
        chunk: usize,
        outputs: usize,
        /// Of each output.
        terms: usize,
        /// Of a moment.
        divisor: f32,
        words: ProgramWords,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Reduce {
    accumulation: Accumulation,
    terms: Code,
    epilogue: Code,
}

impl Shader for Reduce {
    const NAME: &str = "reduce";
    type Params = Params;

    fn source(&self) -> Source {
        let source =
            self.accumulation.source().thread_groups().include(include_str!("reduce.wgsl"));
        source.epilogue(Some(&self.terms), &self.epilogue, self.accumulation.output_dtype())
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    accumulation: Accumulation,
    (reduction, runs): (Reduction, usize),
    (program, inputs): (&Arc<Program>, &[Input]),
    epilogue: Epilogue,
) -> Result<()> {
    let Reduction { len, runs_are_adjacent, .. } = reduction;
    let (thread_groups, splits) =
        ThreadGroups::plan(runs, len, runs_are_adjacent, encoder.capabilities().multiprocessors);
    let stage = |encoder: &mut Encoder, accumulation, epilogue: Epilogue| {
        let mut args = ProgramArgs::new(0);
        let terms = args.terms(program, inputs, len);
        let code = args.code(epilogue.program, epilogue.inputs, Width::One, None);
        let params = Params {
            thread_group: thread_groups,
            splits: splits.count,
            chunk: splits.chunk,
            outputs: runs,
            terms: len,
            divisor: reduction.moment.map_or(1.0, |moment| moment.divisor as f32),
            words: args.take_words(),
        };
        let shader = Reduce { accumulation, terms, epilogue: code };
        let workgroups = thread_groups.workgroups(splits.count * runs);
        encoder.dispatch(shader, &args.inputs_after(&[]), epilogue.outputs, &params, workgroups);
    };
    if splits.count == 1 {
        stage(encoder, accumulation, epilogue);
        return Ok(());
    }
    let dtype = accumulation.into_partials().output_dtype();
    let partials = encoder.allocate(dtype.size() * splits.count * runs)?;
    let stored = Epilogue { program: &Program::result(dtype), inputs: &[], outputs: &[&partials] };
    stage(encoder, accumulation.into_partials(), stored);

    let layout = &Layout::dense(&[splits.count, runs]).permute(&[1, 0]).merged();
    let partials = [Input { source: backend::Source::Buffer(Arc::new(partials)), dtype, layout }];
    let reduction = Reduction { len: splits.count, runs_are_adjacent: true, ..reduction };
    let terms = (&Program::input(dtype), &partials[..]);
    encode(encoder, accumulation.of_partials(), (reduction, runs), terms, epilogue)
}

/// Adds up the rows of a dense f32 matrix.
pub(super) fn sum_rows(
    encoder: &mut Encoder,
    matrix: GpuBuffer,
    shape: [usize; 2],
    epilogue: Epilogue,
) -> Result<()> {
    let (dtype, layout) = (DType::F32, &Layout::dense(&shape).permute(&[1, 0]).merged());
    let terms = [Input { source: backend::Source::Buffer(Arc::new(matrix)), dtype, layout }];
    let reduction = Reduction::new(Reducer::Sum, layout, shape[0]);
    let accumulation = Accumulation::new(Reducer::Sum, dtype, dtype);
    encode(encoder, accumulation, (reduction, shape[1]), (&Program::input(dtype), &terms), epilogue)
}
