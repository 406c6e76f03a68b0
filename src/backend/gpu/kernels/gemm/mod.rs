//! Matmul. A shader has three parts: a loader for each operand, a route's main loop, and an epilogue.

mod epilogue;
mod launch;
mod loader;
mod pack;
mod problem;
mod strided;
mod tensor_core;
#[cfg(test)]
mod tests;
mod thin;
mod tiled;

use self::problem::Problem;
use self::strided::StridedLoader;
use self::tensor_core::TensorCoreTiling;
use self::tiled::Tiling;
use super::common::Epilogue;
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::runtime::Encoder;
use crate::ir::Precision;

#[derive(Clone, Copy, Debug)]
enum Route {
    Thin,
    Tiled(Tiling),
    TensorCore(TensorCoreTiling),
}

type Candidate = fn(&mut Encoder, &Problem, Precision) -> Result<Option<Route>>;

/// The first that gives a route is taken.
const CANDIDATES: [Candidate; 3] = [
    |_, problem, _| Ok(thin::suits(problem).then_some(Route::Thin)),
    |encoder, problem, precision| {
        Ok(match TensorCoreTiling::choose(problem, precision, encoder.capabilities()) {
            Some(tiling) if tiling.passes_self_test(encoder)? => Some(Route::TensorCore(tiling)),
            _ => None,
        })
    },
    |encoder, problem, _| Ok(Some(Route::Tiled(Tiling::choose(problem, encoder.capabilities())))),
];

pub(super) fn encode(
    encoder: &mut Encoder,
    precision: Precision,
    operands: [&Input; 2],
    epilogue: Epilogue,
) -> Result<()> {
    let [a, b] = StridedLoader::pair(operands.map(|own| (own.gpu_buffer(), own.layout, own.dtype)));
    let problem = Problem::new([&a, &b], operands.map(|input| input.layout));
    let route = CANDIDATES.iter().find_map(|route| route(encoder, &problem, precision).transpose());
    route.expect("the tiled route takes any problem")?.encode(encoder, &problem, epilogue)
}

impl Route {
    fn encode(self, encoder: &mut Encoder, problem: &Problem, epilogue: Epilogue) -> Result<()> {
        match self {
            Self::Thin => thin::encode(encoder, problem, epilogue),
            Self::Tiled(tiling) => tiling.encode(encoder, problem, epilogue),
            Self::TensorCore(tiling) => tiling.encode(encoder, problem, epilogue),
        }
    }
}
