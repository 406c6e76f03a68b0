//! Matmul: the choice of a route, and what the routes share.

mod tensor_core;
#[cfg(test)]
mod tests;
mod thin;
mod tiled;

use self::tensor_core::TensorCoreTiling;
use self::tiled::Tiling;
use super::program::{Code, Width, Wiring};
use super::teams::{Splits, Teams};
use super::{Epilogue, GpuPass, Memory, Params, THREADS, View, quad_aligned};
use crate::Result;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Layout, Precision, Program, Walk};

/// A split of k must be at least this long to repay writing and merging its partial product.
const MIN_CHUNK: usize = 512;
/// Bounds the error of one chain of sums, and its loop: lavapipe cuts long ones short.
const MAX_CHUNK: usize = 1 << 14;

/// A or B, seen as lines that run along k: the rows of A, or the columns of B.
#[derive(Clone, Copy)]
struct Operand<'a> {
    memory: &'a Memory,
    offset: usize,
    lines: usize,
    line_stride: isize,
    k_stride: isize,
}

struct Problem<'a> {
    operands: [Operand<'a>; 2],
    k: usize,
    /// The batch axes, with the strides of A and of B.
    batch: Walk,
}

#[derive(Clone, Copy, Debug)]
enum Route {
    Thin,
    Tiled(Tiling),
    TensorCore(TensorCoreTiling),
}

pub(super) fn encode(
    pass: &mut GpuPass,
    precision: Precision,
    [a, b]: [View; 2],
    epilogue: Epilogue,
) -> Result<()> {
    let problem = Problem::new(a, b);
    let route = if thin::suits(&problem) {
        Route::Thin
    } else if precision == Precision::Fast
        && let Some(tiling) = TensorCoreTiling::choose(&problem, pass.capabilities())
        && tensor_core::is_trusted(pass, tiling)
    {
        Route::TensorCore(tiling)
    } else {
        Route::Tiled(Tiling::choose(&problem, pass.capabilities()))
    };
    route.encode(pass, &problem, epilogue)
}

impl Route {
    fn encode(self, pass: &mut GpuPass, problem: &Problem, epilogue: Epilogue) -> Result<()> {
        match self {
            Self::Thin => thin::encode(pass, problem, epilogue),
            Self::Tiled(tiling) => tiling.encode(pass, problem, epilogue),
            Self::TensorCore(tiling) => tiling.encode(pass, problem, epilogue),
        }
    }
}

impl<'a> Problem<'a> {
    fn new(a: (&'a Memory, &Layout), b: (&'a Memory, &Layout)) -> Self {
        let axes = a.1.shape.len() - 2;
        let operand = |(memory, layout): (&'a Memory, &Layout), lines: usize, k: usize| Operand {
            memory,
            offset: layout.offset,
            lines: layout.shape[lines],
            line_stride: layout.broadcast_stride(lines),
            k_stride: layout.broadcast_stride(k),
        };
        Self {
            operands: [operand(a, axes, axes + 1), operand(b, axes + 1, axes)],
            k: a.1.shape[axes + 1],
            batch: Walk::new(&a.1.shape[..axes], [&a.1.strides[..axes], &b.1.strides[..axes]]),
        }
    }

    fn m(&self) -> usize {
        self.operands[0].lines
    }

    fn n(&self) -> usize {
        self.operands[1].lines
    }

    /// Elements of C, over the whole batch.
    fn count(&self) -> usize {
        self.batch.count() * self.m() * self.n()
    }

    fn multiply_adds(&self) -> usize {
        self.count().saturating_mul(self.k)
    }

    /// Covers C with square tiles, and splits k in multiples of `depth`: into `fewest` parts, or
    /// until there are up to `wanted` workgroups. Returns the splits and the number of workgroups.
    fn tiled(&self, tile: usize, depth: usize, fewest: usize, wanted: usize) -> (Splits, usize) {
        let tiles = self.batch.count() * self.m().div_ceil(tile) * self.n().div_ceil(tile);
        let to_fill = (wanted / tiles).min(self.k / MIN_CHUNK);
        let parts = to_fill.max(fewest).max(self.k.div_ceil(MAX_CHUNK));
        let splits = Splits::new(self.k, parts, depth);
        (splits, splits.count * tiles)
    }

    /// Whether a side is made of aligned vectors, along the axis that its memory runs along.
    fn is_in_quads(&self, side: usize) -> bool {
        let operand = &self.operands[side];
        let (near, far) = operand.near_and_far_strides();
        near == 1 && quad_aligned(operand.offset, self.batch.strides[side].iter().chain([&far]))
    }

    /// How the tiled kernels store C.
    fn store_width(&self) -> Width {
        if self.n().is_multiple_of(4) { Width::Quad } else { Width::One }
    }

    /// Dispatches `shader(store)` over the splits of k, then merges them if there are several.
    fn launch<S: MatmulShader>(
        &self,
        pass: &mut GpuPass,
        (epilogue, width): (Epilogue, Width),
        grid @ (_, splits): (Teams, Splits),
        groups: usize,
        shader: impl FnOnce(Store) -> S,
    ) -> Result<()> {
        let operands = &self.operands.map(|operand| operand.memory);
        let (store, wiring) = self.store(operands, epilogue, width);
        if splits.count == 1 && (S::STREAMS || store.0.streamed().next().is_none()) {
            pass.dispatch(
                shader(store),
                &wiring.buffers,
                epilogue.outputs,
                &self.params(grid, &wiring),
                groups,
            );
            return Ok(());
        }
        let partials = pass.lease(4 * splits.count * self.count())?;
        let plain =
            Epilogue { program: &Program::result(DType::F32), inputs: &[], outputs: &[&partials] };
        let (store, wiring) = self.store(operands, plain, width);
        pass.dispatch(
            shader(store),
            &wiring.buffers,
            plain.outputs,
            &self.params(grid, &wiring),
            groups,
        );

        let (store, wiring) = self.store(&[&partials], epilogue, self.store_width());
        let groups = self.count().div_ceil(self.store_width().lanes() * THREADS);
        pass.dispatch(
            Merge(store),
            &wiring.buffers,
            epilogue.outputs,
            &self.params(grid, &wiring),
            groups,
        );
        Ok(())
    }

    fn store<'w>(
        &self,
        own: &[&'w Memory],
        epilogue: Epilogue<'w>,
        width: Width,
    ) -> (Store, Wiring<'w>) {
        let mut wiring = Wiring::new(own);
        (Store(wiring.code(epilogue.program, epilogue.inputs, width, Some(self.n()))), wiring)
    }

    /// The `Params` of `matmul.wgsl`.
    fn params(&self, (teams, splits): (Teams, Splits), wiring: &Wiring) -> Params {
        let mut params = teams
            .params()
            .sizes([splits.count, splits.chunk, self.m(), self.n(), self.k])
            .sizes([self.batch.count(), self.batch.rank()])
            .align();
        for Operand { memory, offset, line_stride, k_stride, .. } in self.operands {
            params = params
                .sizes([offset])
                .strides([line_stride, k_stride])
                .sizes([memory.capacity as usize / 4 - 1]);
        }
        params.words(wiring).axes(&self.batch)
    }
}

impl Operand<'_> {
    fn runs_along_k(&self) -> bool {
        self.line_stride == 0 || self.k_stride != 0 && self.k_stride.abs() <= self.line_stride.abs()
    }

    fn near_and_far_strides(&self) -> (isize, isize) {
        if self.runs_along_k() {
            (self.k_stride, self.line_stride)
        } else {
            (self.line_stride, self.k_stride)
        }
    }
}

trait MatmulShader: Shader {
    /// Whether its epilogue may read as much as it writes. If not, a second dispatch does that.
    const STREAMS: bool = true;
}

/// The epilogue of a matmul shader.
#[derive(PartialEq, Eq, Hash)]
struct Store(Code);

impl Store {
    /// The start of every matmul shader.
    fn source(&self) -> Source {
        Source::new()
            .flag("C_QUADS", self.0.width() == Width::Quad)
            .include(wgsl!("axes"))
            .include(wgsl!("matmul"))
            .epilogue(None, &self.0, DType::F32)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Merge(Store);

impl Shader for Merge {
    const NAME: &str = "matmul_merge";

    fn source(&self) -> Source {
        self.0.source().include(wgsl!("matmul_merge"))
    }
}
