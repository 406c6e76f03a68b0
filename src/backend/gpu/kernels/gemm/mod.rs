//! Matmul: the choice of a route, and how each is launched.

mod pack;
mod problem;
mod tensor_core;
#[cfg(test)]
mod tests;
mod thin;
mod tiled;

use smallvec::SmallVec;

use self::problem::Problem;
use self::tensor_core::TensorCoreTiling;
use self::tiled::Tiling;
use super::common::{Epilogue, Splits, Teams};
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Code, Params, Shader, Source, THREADS, Width, Wiring};
use crate::ir::{DType, Precision, Program};

/// A split of k must be at least this long to repay writing and merging its partial product.
const MIN_CHUNK: usize = 512;

#[derive(Clone, Copy, Debug)]
enum Route {
    Thin,
    Tiled(Tiling),
    TensorCore(TensorCoreTiling),
}

pub(super) fn encode(
    encoder: &mut Encoder,
    precision: Precision,
    operands: [&Input; 2],
    epilogue: Epilogue,
) -> Result<()> {
    let problem =
        Problem::new(operands.map(|input| (input.gpu_buffer(), input.layout, input.dtype)));
    let route = if thin::suits(&problem) {
        Route::Thin
    } else if let Some(tiling) =
        TensorCoreTiling::choose(&problem, precision, encoder.capabilities())
        && tiling.is_trusted(encoder)?
    {
        Route::TensorCore(tiling)
    } else {
        Route::Tiled(Tiling::choose(&problem, encoder.capabilities()))
    };
    route.encode(encoder, &problem, epilogue)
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

/// How a dispatch covers C.
#[derive(Clone, Copy)]
struct Grid {
    teams: Teams,
    splits: Splits,
    width: Width,
    groups: usize,
}

impl Problem<'_> {
    /// Has `multiply` store C in this `width`, through the epilogue that it is given. That is a plain one
    /// if there are partial products to merge first, or narrow outputs, whose elements share words.
    fn launch(
        &self,
        encoder: &mut Encoder,
        epilogue: Epilogue,
        (splits, width): (Splits, Width),
        multiply: impl FnOnce(&mut Encoder, Epilogue),
    ) -> Result<()> {
        let is_narrow = epilogue.program.output_dtypes().any(|dtype| dtype.size() < 4);
        if splits.count == 1 && !(is_narrow && width == Width::One) {
            multiply(encoder, epilogue);
            return Ok(());
        }
        let partials = encoder.allocate(4 * splits.count * self.count())?;
        let program = &Program::result(DType::F32);
        multiply(encoder, Epilogue { program, inputs: &[], outputs: &[&partials] });

        let width = self.store_width();
        let groups = self.count().div_ceil(width.lanes() * THREADS);
        let grid = Grid { teams: Teams::NONE, splits, width, groups };
        self.dispatch(encoder, Merge, [&[&partials], &[]], epilogue, grid);
        Ok(())
    }

    /// Runs `shader(store)`, whose own inputs come before the epilogue's, and own outputs after.
    fn dispatch<S: Shader>(
        &self,
        encoder: &mut Encoder,
        shader: impl FnOnce(Store) -> S,
        [inputs, outputs]: [&[&GpuBuffer]; 2],
        epilogue: Epilogue,
        Grid { teams, splits, width, groups }: Grid,
    ) {
        let mut wiring = Wiring::new(inputs.len());
        let store = Store(wiring.code(epilogue.program, epilogue.inputs, width, Some(self.n())));
        // The `Params` of `matmul.wgsl`.
        let mut params = teams
            .params()
            .sizes([splits.count, splits.chunk, self.m(), self.n(), self.k])
            .sizes([self.batch.count(), self.batch.rank(), 1]);
        for operand in &self.operands {
            params = params
                .align()
                .sizes([operand.offset])
                .strides([operand.line_stride, operand.k_stride])
                .sizes([operand.last()])
                .sizes(operand.scales.unwrap_or_default());
        }
        let outputs: SmallVec<[_; 4]> = epilogue.outputs.iter().chain(outputs).copied().collect();
        let params = params.words(&wiring).axes(&self.batch);
        encoder.dispatch(shader(store), &wiring.after(inputs), &outputs, &params, groups);
    }
}

/// The epilogue of a matmul shader.
#[derive(PartialEq, Eq, Hash)]
struct Store(Code);

impl Store {
    /// The start of every matmul shader.
    fn source(&self) -> Source {
        Source::new()
            .flag("C_QUADS", self.0.width() == Width::Quad)
            .constant("LANES", self.0.width().lanes())
            .constant("DOUBT_TILE", Tiling::LARGE.tile)
            .axes()
            .include(include_str!("common.wgsl"))
            .epilogue(None, &self.0, DType::F32)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Merge(Store);

impl Shader for Merge {
    const NAME: &str = "matmul_merge";

    fn source(&self) -> Source {
        self.0.source().include(include_str!("merge.wgsl"))
    }
}
