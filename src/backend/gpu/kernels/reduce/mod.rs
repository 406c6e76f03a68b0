//! Reductions: one dispatch, or more where long runs are split and their partial results folded.

use std::sync::Arc;

use super::common::{Epilogue, Folding, Teams};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Code, ProgramWords, Shader, Source, Width, Wiring, params};
use crate::backend::{self, Input};
use crate::ir::{DType, Layout, Program, Reducer, Reduction};

params! {
    struct Params {
        team: Teams,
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
    folding: Folding,
    terms: Code,
    epilogue: Code,
}

impl Shader for Reduce {
    const NAME: &str = "reduce";
    type Params = Params;

    fn source(&self) -> Source {
        self.folding.source().teams().include(include_str!("reduce.wgsl")).epilogue(
            Some(&self.terms),
            &self.epilogue,
            self.folding.outcome(),
        )
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    folding: Folding,
    (reduction, runs): (Reduction, usize),
    (program, inputs): (&Arc<Program>, &[Input]),
    epilogue: Epilogue,
) -> Result<()> {
    let Reduction { len, runs_are_adjacent, .. } = reduction;
    let (teams, splits) =
        Teams::plan(runs, len, runs_are_adjacent, encoder.capabilities().multiprocessors);
    let stage = |encoder: &mut Encoder, folding, epilogue: Epilogue| {
        let mut wiring = Wiring::new(0);
        let terms = wiring.terms(program, inputs, len);
        let code = wiring.code(epilogue.program, epilogue.inputs, Width::One, None);
        let params = Params {
            team: teams,
            splits: splits.count,
            chunk: splits.chunk,
            outputs: runs,
            terms: len,
            divisor: reduction.moment.map_or(1.0, |moment| moment.divisor as f32),
            words: wiring.take_words(),
        };
        let (shader, groups) =
            (Reduce { folding, terms, epilogue: code }, teams.groups(splits.count * runs));
        encoder.dispatch(shader, &wiring.after(&[]), epilogue.outputs, &params, groups);
    };
    if splits.count == 1 {
        stage(encoder, folding, epilogue);
        return Ok(());
    }
    let dtype = folding.into_partials().outcome();
    let partials = encoder.allocate(dtype.size() * splits.count * runs)?;
    let stored = Epilogue { program: &Program::result(dtype), inputs: &[], outputs: &[&partials] };
    stage(encoder, folding.into_partials(), stored);

    let layout = &Layout::dense(&[splits.count, runs]).permute(&[1, 0]).merged();
    let partials = [Input { source: backend::Source::Buffer(Arc::new(partials)), dtype, layout }];
    let reduction = Reduction { len: splits.count, runs_are_adjacent: true, ..reduction };
    encode(
        encoder,
        folding.of_partials(),
        (reduction, runs),
        (&Program::input(dtype), &partials),
        epilogue,
    )
}

/// Adds up the rows of a dense f32 matrix.
pub(super) fn sum_rows(
    encoder: &mut Encoder,
    matrix: GpuBuffer,
    shape: [usize; 2],
    output: &GpuBuffer,
) -> Result<()> {
    let (dtype, layout) = (DType::F32, &Layout::dense(&shape).permute(&[1, 0]).merged());
    let terms = [Input { source: backend::Source::Buffer(Arc::new(matrix)), dtype, layout }];
    let reduction = Reduction::new(Reducer::Sum, layout, shape[0]);
    let epilogue = Epilogue { program: &Program::result(dtype), inputs: &[], outputs: &[output] };
    let folding = Folding::new(Reducer::Sum, dtype, dtype);
    encode(encoder, folding, (reduction, shape[1]), (&Program::input(dtype), &terms), epilogue)
}
