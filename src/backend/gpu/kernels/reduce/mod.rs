//! Reductions: one dispatch, or more where long runs are split and their partial results folded.

use std::sync::Arc;

use super::common::{Epilogue, Folding, Teams};
use crate::Result;
use crate::backend::gpu::runtime::{GpuPass, Memory};
use crate::backend::gpu::shader::{Code, Shader, Source, Width, Wiring};
use crate::backend::{self, Input};
use crate::ir::{DType, Layout, Program, Reducer, Reduction};

#[derive(PartialEq, Eq, Hash)]
struct Reduce {
    folding: Folding,
    terms: Code,
    epilogue: Code,
}

impl Shader for Reduce {
    const NAME: &str = "reduce";

    fn source(&self) -> Source {
        self.folding.source().teams().include(include_str!("reduce.wgsl")).epilogue(
            Some(&self.terms),
            &self.epilogue,
            self.folding.outcome(),
        )
    }
}

pub(super) fn encode(
    pass: &mut GpuPass,
    folding: Folding,
    (reduction, runs): (Reduction, usize),
    (program, inputs): (&Arc<Program>, &[Input]),
    epilogue: Epilogue,
) -> Result<()> {
    let Reduction { len, runs_are_adjacent, .. } = reduction;
    let (teams, splits) = Teams::plan(runs, len, runs_are_adjacent, pass.capabilities().width);
    let stage = |pass: &mut GpuPass, folding, epilogue: Epilogue| {
        let mut wiring = Wiring::new(&[]);
        let terms = wiring.terms(program, inputs, len);
        let code = wiring.code(epilogue.program, epilogue.inputs, Width::One, None);
        let params = teams.params().sizes([splits.count, splits.chunk, runs, len]);
        let divisor = reduction.moment.map_or(1.0, |moment| moment.divisor as f32);
        let params = params.bits([divisor.to_bits()]).words(&wiring);
        let (shader, groups) =
            (Reduce { folding, terms, epilogue: code }, teams.groups(splits.count * runs));
        pass.dispatch(shader, &wiring.buffers, epilogue.outputs, &params, groups);
    };
    if splits.count == 1 {
        stage(pass, folding, epilogue);
        return Ok(());
    }
    let dtype = folding.into_partials().outcome();
    let partials = pass.lease(dtype.size() * splits.count * runs)?;
    let stored = Epilogue { program: &Program::result(dtype), inputs: &[], outputs: &[&partials] };
    stage(pass, folding.into_partials(), stored);

    let layout = &Layout::dense(&[splits.count, runs]).permute(&[1, 0]).merged();
    let partials = [Input { source: backend::Source::Buffer(Arc::new(partials)), dtype, layout }];
    let reduction = Reduction { len: splits.count, runs_are_adjacent: true, ..reduction };
    encode(
        pass,
        folding.of_partials(),
        (reduction, runs),
        (&Program::input(dtype), &partials),
        epilogue,
    )
}

/// Adds up the rows of a dense f32 matrix.
pub(super) fn sum_rows(
    pass: &mut GpuPass,
    matrix: Memory,
    shape: [usize; 2],
    output: &Memory,
) -> Result<()> {
    let (dtype, layout) = (DType::F32, &Layout::dense(&shape).permute(&[1, 0]).merged());
    let terms = [Input { source: backend::Source::Buffer(Arc::new(matrix)), dtype, layout }];
    let reduction = Reduction::new(Reducer::Sum, layout, shape[0]);
    let epilogue = Epilogue { program: &Program::result(dtype), inputs: &[], outputs: &[output] };
    let folding = Folding::new(Reducer::Sum, dtype, dtype);
    encode(pass, folding, (reduction, shape[1]), (&Program::input(dtype), &terms), epilogue)
}
