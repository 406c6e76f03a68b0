//! The route for vectors, tiny matrices and other shapes that would leave a tile mostly empty.

use super::problem::Reads;
use super::{Encoder, Epilogue, Grid, Problem, Shader, Source, Store, Teams, Width};
use crate::{DType, Result};

/// This route reads an operand once for each line of the other, so a narrow side must be very
/// narrow, or the whole product small enough to stay in the cache.
pub(super) fn suits(problem: &Problem) -> bool {
    let narrow_side = problem.m().min(problem.n());
    narrow_side <= 2
        || problem.m() * problem.n() <= 64
        || narrow_side <= 16 && problem.multiply_adds() <= 1 << 22
}

pub(super) fn encode(encoder: &mut Encoder, problem: &Problem, epilogue: Epilogue) -> Result<()> {
    let larger = &problem.operands[usize::from(problem.n() >= problem.m())];
    let (runs, width) = (problem.count(), encoder.capabilities().multiprocessors);
    let (teams, splits) = Teams::plan(runs, problem.k, !larger.along_k, width);
    let grid = Grid { teams, splits, width: Width::One, groups: teams.groups(splits.count * runs) };
    let reads = Reads { in_halves: problem.reads().in_halves, ..Reads::default() };
    problem.launch(encoder, epilogue, (splits, grid.width), |encoder, epilogue| {
        let operands = problem.operands.map(|operand| operand.buffer);
        problem.dispatch(encoder, |store| Thin(reads, store), [&operands, &[]], epilogue, grid);
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Thin(Reads, Store);

impl Shader for Thin {
    const NAME: &str = "matmul_thin";
    type Params = super::Params;

    fn source(&self) -> Source {
        self.1
            .source()
            .operands(self.0)
            .values(DType::F32)
            .teams()
            .include(include_str!("thin.wgsl"))
    }
}
