//! Matmul: the choice of a route, and what the routes share.

mod tensor_core;
#[cfg(test)]
mod tests;
mod thin;
mod tiled;

use smallvec::SmallVec;

use self::tensor_core::TensorCoreTiling;
use self::tiled::Tiling;
use super::teams::{Splits, Teams};
use super::{GpuPass, Memory, Params, THREADS, quad_aligned};
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{Epilogue, Layout, Precision, Walk};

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

/// The epilogue, and the buffers that it uses.
#[derive(Clone, Copy)]
struct Destination<'a> {
    epilogue: Epilogue,
    bias: Option<(&'a Memory, &'a Layout)>,
    outputs: &'a [&'a Memory],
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
    epilogue: Epilogue,
    inputs: &[Input],
    outputs: &[&Memory],
) -> Result<()> {
    let view = |index: usize| inputs[index].view();
    let problem = Problem::new(view(0), view(1));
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
    route.encode(
        pass,
        &problem,
        Destination { epilogue, bias: epilogue.bias.then(|| view(2)), outputs },
    )
}

impl Route {
    fn encode(self, pass: &mut GpuPass, problem: &Problem, destination: Destination) -> Result<()> {
        match self {
            Self::Thin => thin::encode(pass, problem, destination),
            Self::Tiled(tiling) => tiling.encode(pass, problem, destination),
            Self::TensorCore(tiling) => tiling.encode(pass, problem, destination),
        }
    }
}

impl<'a> Problem<'a> {
    fn new(a: (&'a Memory, &Layout), b: (&'a Memory, &Layout)) -> Self {
        let axes = a.1.shape.len() - 2;
        let operand = |(memory, layout): (&'a Memory, &Layout), lines: usize, k: usize| {
            let stride =
                |axis: usize| if layout.shape[axis] == 1 { 0 } else { layout.strides[axis] };
            let offset = layout.offset;
            Operand {
                memory,
                offset,
                lines: layout.shape[lines],
                line_stride: stride(lines),
                k_stride: stride(k),
            }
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

    /// Covers C with square tiles, and splits k in multiples of `depth` until there are up to
    /// `wanted` workgroups. Returns the splits and the number of workgroups.
    fn tiled(&self, tile: usize, depth: usize, wanted: usize) -> (Splits, usize) {
        let tiles = self.batch.count() * self.m().div_ceil(tile) * self.n().div_ceil(tile);
        let to_fill = (wanted / tiles).min(self.k / MIN_CHUNK);
        let splits = Splits::new(self.k, to_fill.max(self.k.div_ceil(MAX_CHUNK)), depth);
        (splits, splits.count * tiles)
    }

    /// Whether a side is made of aligned vectors, along the axis that its memory runs along.
    fn is_in_quads(&self, side: usize) -> bool {
        let operand = &self.operands[side];
        let (near, far) = operand.near_and_far_strides();
        near == 1 && quad_aligned(operand.offset, self.batch.strides[side].iter().chain([&far]))
    }

    /// Dispatches `shader(epilogue)` over the splits of k, then merges them if there are several.
    fn launch<S: Shader>(
        &self,
        pass: &mut GpuPass,
        destination: Destination,
        (teams, splits): (Teams, Splits),
        groups: usize,
        shader: impl FnOnce(Epilogue) -> S,
    ) -> Result<()> {
        let params = self.params(teams, splits, destination);
        let [a, b] = self.operands.map(|operand| operand.memory);
        let with_bias = |first, second| -> SmallVec<[_; 3]> {
            [first, second].into_iter().chain(destination.bias.map(|(memory, _)| memory)).collect()
        };
        if splits.count == 1 {
            pass.dispatch(
                shader(destination.epilogue),
                &with_bias(a, b),
                destination.outputs,
                &params,
                groups,
            );
            return Ok(());
        }
        let partials = pass.allocate(4 * splits.count * self.count())?;
        pass.dispatch(shader(Epilogue::default()), &[a, b], &[&partials], &params, groups);
        // The bias has the same binding in every kernel, so the partial products take two.
        let (inputs, groups) = (with_bias(&partials, &partials), self.count().div_ceil(THREADS));
        pass.dispatch(Merge(destination.epilogue), &inputs, destination.outputs, &params, groups);
        Ok(())
    }

    /// The `Params` of `matmul.wgsl`.
    fn params(&self, teams: Teams, splits: Splits, destination: Destination) -> Params {
        let (bias_offset, bias_stride) =
            destination.bias.map_or((0, 0), |(_, bias)| (bias.offset, bias.strides[0]));
        let mut params = teams
            .params()
            .sizes([splits.count, splits.chunk, self.m(), self.n(), self.k])
            .sizes([self.batch.count(), self.batch.rank(), bias_offset])
            .strides([bias_stride])
            .align();
        for Operand { memory, offset, line_stride, k_stride, .. } in self.operands {
            params = params
                .sizes([offset])
                .strides([line_stride, k_stride])
                .sizes([memory.capacity as usize / 4 - 1]);
        }
        params.axes(&self.batch)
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

/// The start of every matmul shader. With `in_quads` it stores whole vectors.
fn shared_source(epilogue: Epilogue, in_quads: bool) -> Source {
    let activation =
        epilogue.activation.map_or(String::new(), |func| format!("{}_f32", func.name()));
    Source::new()
        .flag("BIAS", epilogue.bias)
        .flag("KEEPS_ARGUMENT", epilogue.keeps_argument)
        .flag("C_QUADS", in_quads)
        .include(&format!("fn activate(x: f32) -> f32 {{ return {activation}(x); }}"))
        .include(wgsl!("axes"))
        .include(wgsl!("matmul"))
        .include(wgsl!("matmul_epilogue"))
}

#[derive(PartialEq, Eq, Hash)]
struct Merge(Epilogue);

impl Shader for Merge {
    const NAME: &str = "matmul_merge";

    fn source(&self) -> Source {
        shared_source(self.0, false).include(wgsl!("matmul_merge"))
    }
}
