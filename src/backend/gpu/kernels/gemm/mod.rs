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
use crate::backend::gpu::shader::{
    Array, Axes, Code, ProgramWords, Shader, Source, THREADS, Width, Wiring, params,
};
use crate::ir::{DType, Precision, Program};

/// A split of k must be at least this long to repay writing and merging its partial product.
const MIN_CHUNK: usize = 512;

params! {
    struct Operand {
        offset: usize,
        line_stride: isize,
        k_stride: isize,
        last: usize,
        first_scale: usize,
        scales_stride: usize,
    }

    struct Params {
        team: Teams,
        splits: usize,
        chunk: usize,
        m: usize,
        n: usize,
        k: usize,
        matrices: usize,
        batch_rank: usize,
        one: u32,
        operands: Array<Operand> [2],
        words: ProgramWords,
        axes: Axes,
    }
}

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
    fn dispatch<S: Shader<Params = Params>>(
        &self,
        encoder: &mut Encoder,
        shader: impl FnOnce(Store) -> S,
        [inputs, outputs]: [&[&GpuBuffer]; 2],
        epilogue: Epilogue,
        Grid { teams, splits, width, groups }: Grid,
    ) {
        let mut wiring = Wiring::new(inputs.len());
        let store = Store(wiring.code(epilogue.program, epilogue.inputs, width, Some(self.n())));
        let operand = |own: &problem::Operand| {
            let [first_scale, scales_stride] = own.scales.unwrap_or_default();
            let problem::Operand { offset, line_stride, k_stride, .. } = *own;
            Operand { offset, line_stride, k_stride, last: own.last(), first_scale, scales_stride }
        };
        let params = Params {
            team: teams,
            splits: splits.count,
            chunk: splits.chunk,
            m: self.m(),
            n: self.n(),
            k: self.k,
            matrices: self.batch.count(),
            batch_rank: self.batch.rank(),
            one: 1,
            operands: self.operands.iter().map(operand).collect(),
            words: wiring.take_words(),
            axes: (&self.batch).into(),
        };
        let outputs: SmallVec<[_; 4]> = epilogue.outputs.iter().chain(outputs).copied().collect();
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
    type Params = Params;

    fn source(&self) -> Source {
        self.0.source().include(include_str!("merge.wgsl"))
    }
}
