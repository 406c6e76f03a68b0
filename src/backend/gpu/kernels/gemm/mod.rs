//! Matmul. A shader has three parts: a loader for each operand, a route's main loop, and an epilogue.

mod epilogue;
mod launch;
mod loader;
pub(super) mod matvec;
mod pack;
mod problem;
mod self_test;
mod strided;
mod tensor_core;
#[cfg(test)]
mod tests;
mod thin;
mod tiled;

pub(super) use self::launch::ScaleLayout;
pub(super) use self::loader::{Access, BoundLoader, Loader, LoaderShader};
pub(super) use self::problem::{MAX_CHUNK, Placement, Problem};
pub(super) use self::strided::StridedLoader;
pub(super) use self::tensor_core::{Converted, TensorCoreTiling};
#[cfg(test)]
pub(super) use self::tensor_core::{NARROW_SHAPES, SHAPES};
pub(super) use self::tiled::Tiling;
use super::common::Epilogue;
use crate::Result;
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer};
use crate::backend::{Input, Operand, Support};
use crate::ir::{DType, Kernel, Layout, Precision};

#[derive(Clone, Copy, Debug)]
enum Route {
    Matvec,
    Thin,
    Tiled(Tiling),
    TensorCore(TensorCoreTiling),
}

type Candidate = fn(&mut Encoder, &Problem, Precision) -> Result<Option<Route>>;

/// The first that gives a route is taken.
const CANDIDATES: [Candidate; 4] = [
    |_, problem, _| Ok(matvec::suits(problem).then_some(Route::Matvec)),
    |_, problem, _| Ok(thin::suits(problem).then_some(Route::Thin)),
    |encoder, problem, precision| {
        let choose = |own: &_| TensorCoreTiling::choose(problem, precision, own);
        Ok(TensorCoreTiling::tested(encoder, choose)?.map(Route::TensorCore))
    },
    |encoder, problem, _| Ok(Some(Route::Tiled(Tiling::choose(problem, encoder.capabilities())))),
];

/// Narrow elements share words, so an epilogue can store them only in rows of whole vec4s. Padding B's
/// columns is worth a copy if C is larger than B and is stored as halves, or in `Fast`, where the stores
/// bound the speed.
pub(super) fn support(
    precision: Precision,
    inputs: &[Operand],
    capabilities: &Capabilities,
) -> Support {
    const MIN_PADDED_COUNT: usize = 1 << 20;
    const MIN_PADDED_COLUMNS: usize = 128;
    let &[.., m, k] = &inputs[0].layout.shape[..] else { unreachable!("A is a matrix") };
    let n = inputs[1].layout.inner_size();
    let min_rows = match precision {
        _ if inputs[0].dtype.is_half() => k,
        Precision::Fast => k.saturating_mul(4),
        _ => usize::MAX,
    };
    let is_single = inputs[0].layout.count() == m * k;
    let pairs = is_single
        && tensor_core::packs_in_pairs([m, k, n], inputs[0].dtype, precision, capabilities);
    let support = Support { reads: Support::HALVES, pairs, ..Support::PLAIN };
    if n.is_multiple_of(4) {
        Support { writes: Support::ALL_NARROW, ..support }
    } else if m >= min_rows && n >= MIN_PADDED_COLUMNS && m.saturating_mul(n) >= MIN_PADDED_COUNT {
        Support { width_multiple: 8, ..support }
    } else {
        support
    }
}

pub(super) struct Matmul<'a> {
    pub precision: Precision,
    pub operands: [(&'a GpuBuffer, &'a Layout, DType); 2],
    pub epilogue: Epilogue<'a>,
}

impl<'a> Matmul<'a> {
    pub fn new(kernel: &'a Kernel, inputs: &'a [Input], outputs: &'a [&'a GpuBuffer]) -> Self {
        let Kernel::Matmul { precision, epilogue: ref program } = *kernel else {
            unreachable!("it is a matmul")
        };
        let epilogue = Epilogue { program, inputs: &inputs[2..], outputs };
        Self { precision, operands: [0, 1].map(|side| inputs[side].operand()), epilogue }
    }

    fn problem<'b>(&self, [a, b]: &'b [StridedLoader; 2]) -> Problem<'b> {
        Problem::new([a, b], self.operands.map(|(_, layout, _)| layout))
    }
}

pub(super) fn encode(encoder: &mut Encoder, matmul: Matmul) -> Result<()> {
    let loaders = StridedLoader::pair(matmul.operands);
    let problem = matmul.problem(&loaders);
    Route::choose(encoder, &problem, matmul.precision)?.encode(encoder, &problem, matmul.epilogue)
}

/// Gives each the bits that it has alone. Neither has a batch.
pub(super) fn encode_pair(encoder: &mut Encoder, matmuls: [Matmul; 2]) -> Result<()> {
    let loaders = matmuls.each_ref().map(|own| StridedLoader::pair(own.operands));
    let problems = [0, 1].map(|half| matmuls[half].problem(&loaders[half]));
    let [first, second] =
        [0, 1].map(|half| Route::choose(encoder, &problems[half], matmuls[half].precision));
    match [first?, second?] {
        [Route::TensorCore(first), Route::TensorCore(second)] => {
            let with = |tiling, half: usize| (tiling, &problems[half], matmuls[half].epilogue);
            tensor_core::encode_all(encoder, &[with(first, 0), with(second, 1)])
        }
        routes => (0..2).try_for_each(|half| {
            routes[half].encode(encoder, &problems[half], matmuls[half].epilogue)
        }),
    }
}

impl Route {
    fn choose(encoder: &mut Encoder, problem: &Problem, precision: Precision) -> Result<Self> {
        let route =
            CANDIDATES.iter().find_map(|route| route(encoder, problem, precision).transpose());
        route.expect("the tiled route takes any problem")
    }

    fn encode(self, encoder: &mut Encoder, problem: &Problem, epilogue: Epilogue) -> Result<()> {
        match self {
            Self::Matvec => matvec::encode(encoder, problem, epilogue),
            Self::Thin => thin::encode(encoder, problem, epilogue),
            Self::Tiled(tiling) => tiling.encode(encoder, problem, epilogue),
            Self::TensorCore(tiling) => tiling.encode(encoder, problem, epilogue),
        }
    }
}
