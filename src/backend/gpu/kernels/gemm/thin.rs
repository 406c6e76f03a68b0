//! The route for short vectors, tiny matrices and other shapes that would leave a tile mostly empty.

use super::epilogue::with_epilogue;
use super::launch::{Launch, Params, Parts};
use super::loader::Access;
use super::problem::Problem;
use crate::backend::gpu::kernels::common::{Epilogue, ThreadGroups};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, Width};
use crate::{DType, Result};

/// This route reads an operand once for each row or column of the other, so a narrow side must be very
/// narrow, or the whole product small enough to stay in the cache.
pub fn suits(problem: &Problem) -> bool {
    let narrow_side = problem.m().min(problem.n());
    narrow_side <= 2
        || problem.m() * problem.n() <= 64
        || narrow_side <= 16 && problem.multiply_adds() <= 1 << 22
}

pub fn encode(encoder: &mut Encoder, problem: &Problem, epilogue: Epilogue) -> Result<()> {
    let larger = problem.loaders[usize::from(problem.n() >= problem.m())];
    let (runs, multiprocessors) = (problem.count(), encoder.capabilities().multiprocessors);
    let (thread_groups, splits) =
        ThreadGroups::plan(runs, problem.k, !larger.is_k_major(), multiprocessors);
    let launch = Launch {
        store_width: Width::One,
        workgroups: thread_groups.workgroups(splits.count * runs),
        thread_groups,
        ..Launch::in_tiles(problem, Access::Element, [1, 1], splits)
    };
    with_epilogue(encoder, problem, epilogue, (splits, Width::One), |encoder, epilogue| {
        launch.dispatch(encoder, problem, epilogue, Thin);
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Thin(Parts);

impl Shader for Thin {
    const NAME: &str = "matmul_thin";
    type Params = Params;

    fn source(&self) -> Source {
        self.0.source().combine(DType::F32).thread_groups().include(include_str!("thin.wgsl"))
    }
}
