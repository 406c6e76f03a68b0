//! The route of `fast` precision: both operands are packed into f16, then multiplied as
//! cooperative matrices.

use super::{
    Epilogue, GpuPass, Layout, MatmulShader, Memory, Operand, Problem, Program, Route, Shader,
    Source, Splits, Store, Teams, Tiling, Walk, wgsl,
};
use crate::backend::gpu::adapter::{Capabilities, TensorCores};
use crate::{DType, Error, Result};

/// Values along k in one vector of a packed operand.
const OCTET: usize = 8;
const OCTET_BYTES: usize = 16;
/// Below this many multiply-adds for each workgroup that the device runs at once, packing costs
/// more than tensor cores save.
const MIN_WORK: usize = 1 << 21;

/// Workgroups that share a multiprocessor.
const RESIDENT: usize = 2;

/// The sides of a workgroup's tile and of a subgroup's patch, and the depth of a slab, in fragments.
const TILE: usize = 8;
const PATCH: usize = 4;
const DEPTH: usize = 2;

/// The constants of `matmul_tensor_core.wgsl`, which follow from the adapter's fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TensorCoreTiling(pub TensorCores);

impl TensorCoreTiling {
    fn tile(&self) -> usize {
        TILE * self.0.fragment
    }

    fn depth(&self) -> usize {
        DEPTH * self.0.fragment
    }

    /// The tiling, if the adapter has tensor cores and the problem gains from them.
    pub fn choose(problem: &Problem, capabilities: &Capabilities) -> Option<Self> {
        let tiling = Self(capabilities.tensor_cores?);
        let (splits, _) = tiling.grid(problem, capabilities);
        let fits = |side| {
            tiling.packing(problem, side, splits).bytes() as u64 <= capabilities.buffer_bytes
        };
        let gains = 2 * problem.m().min(problem.n()).min(problem.k) >= tiling.tile()
            && problem.multiply_adds() >= MIN_WORK * capabilities.width;
        (gains && fits(0) && fits(1)).then_some(tiling)
    }

    fn grid(&self, problem: &Problem, capabilities: &Capabilities) -> (Splits, usize) {
        problem.tiled(self.tile(), self.depth(), 1, RESIDENT * capabilities.width)
    }

    fn packing(&self, problem: &Problem, side: usize, splits: Splits) -> Packing {
        let is_shared = problem.batch.strides[side].iter().all(|&stride| stride == 0);
        Packing {
            matrices: if is_shared { 1 } else { problem.batch.count() },
            lines: problem.operands[side].lines.next_multiple_of(self.tile()),
            octets: problem.k.next_multiple_of(self.depth()) / OCTET,
            splits,
        }
    }

    pub fn encode(self, pass: &mut GpuPass, problem: &Problem, epilogue: Epilogue) -> Result<()> {
        let (splits, groups) = self.grid(problem, pass.capabilities());
        let packings = [0, 1].map(|side| self.packing(problem, side, splits));
        let memories =
            [packings[0].encode(pass, problem, 0)?, packings[1].encode(pass, problem, 1)?];
        let matrix_strides = packings.each_ref().map(|packing| [packing.matrix_stride()]);
        let packed = Problem {
            operands: [0, 1].map(|side| Operand {
                memory: &memories[side],
                offset: 0,
                lines: problem.operands[side].lines,
                line_stride: 1,
                k_stride: packings[side].lines as isize,
            }),
            k: OCTET * packings[0].octets,
            batch: Walk::new(
                &[problem.batch.count()],
                matrix_strides.iter().map(|stride| &stride[..]),
            ),
        };
        let shader = |store| TensorCore { tiling: self, store };
        packed.launch(
            pass,
            (epilogue, problem.store_width()),
            (Teams::NONE, splits),
            groups,
            shader,
        )
    }
}

/// The padded sizes of a packed operand. `matmul_pack.wgsl` describes its layout.
struct Packing {
    matrices: usize,
    lines: usize,
    octets: usize,
    splits: Splits,
}

impl Packing {
    fn matrix_size(&self) -> usize {
        (self.octets + self.splits.count) * self.lines
    }

    fn matrix_stride(&self) -> isize {
        if self.matrices == 1 { 0 } else { self.matrix_size() as isize }
    }

    fn bytes(&self) -> usize {
        OCTET_BYTES * self.matrices * self.matrix_size()
    }

    fn encode(&self, pass: &mut GpuPass, problem: &Problem, side: usize) -> Result<Memory> {
        let (operand, packed) = (&problem.operands[side], pass.lease(self.bytes())?);
        // Enough lines to a workgroup for whole sectors of memory, few enough for many workgroups.
        let teams = Teams::interleaved(if operand.runs_along_k() { 8 } else { 16 });
        let batch = Walk::new(&problem.batch.sizes, [&problem.batch.strides[side][..]]);
        let params = teams
            .params()
            .sizes([self.splits.count, self.splits.chunk / OCTET, operand.lines, self.lines])
            .sizes([problem.k, self.octets, self.matrices, batch.rank(), operand.offset])
            .strides([operand.line_stride, operand.k_stride])
            .axes(&batch);
        let shader = Pack { in_quads: operand.runs_along_k() && problem.is_in_quads(side) };
        let groups = teams.groups(self.matrices * self.splits.count * self.lines);
        pass.dispatch(shader, &[operand.memory], &[&packed], &params, groups);
        Ok(packed)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Pack {
    in_quads: bool,
}

impl Shader for Pack {
    const NAME: &str = "matmul_pack";

    fn source(&self) -> Source {
        Source::new()
            .flag("QUADS", self.in_quads)
            .values(DType::I32)
            .include(wgsl!("axes"))
            .include(wgsl!("team"))
            .include(wgsl!("matmul_pack"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct TensorCore {
    tiling: TensorCoreTiling,
    store: Store,
}

impl MatmulShader for TensorCore {
    // It stores in narrow strips between barriers, where each load would stall the tensor cores.
    const STREAMS: bool = false;
}

impl Shader for TensorCore {
    const NAME: &str = "matmul_tensor_core";

    // Operands are padded to whole tiles and slabs, stores are tested against m and n, and workgroup
    // memory is indexed by thread, patch and constants. No size is zero, and loops count up to an end.
    // The epilogue is safe as it is in the tiled kernel.
    const UNCHECKED: bool = true;

    fn source(&self) -> Source {
        let TensorCoreTiling(cores) = self.tiling;
        self.store
            .source()
            .flag("LARGE_FRAGMENTS", cores.fragment == 16)
            .constant("FRAGMENT", cores.fragment)
            .constant("SUBGROUP", cores.subgroup)
            .constant("TILE_M", self.tiling.tile())
            .constant("TILE_N", self.tiling.tile())
            .constant("ROWS", PATCH)
            .constant("COLUMNS", PATCH)
            .constant("DEPTH", self.tiling.depth())
            .include(wgsl!("matmul_tensor_core"))
    }
}

/// Nothing checks a cooperative-matrix shader against the adapter, and a driver that mishandles one
/// may just return zeros. So before its first use the route must agree with the plain one.
pub(super) fn is_trusted(pass: &mut GpuPass, tiling: TensorCoreTiling) -> bool {
    if let Some(trusted) = pass.state.tensor_cores_trusted {
        return trusted;
    }
    pass.submit();
    let verdict = trial(pass, tiling);
    if let Err(error) = &verdict {
        // Not through `log` alone, which prints nothing until a program installs a logger.
        eprintln!("tapegrad: `fast` matmuls will run in f32 on {}: {error}", pass.gpu.name);
    }
    *pass.state.tensor_cores_trusted.insert(verdict.is_ok())
}

fn trial(pass: &mut GpuPass, tiling: TensorCoreTiling) -> Result<()> {
    // Small integers, which both routes multiply exactly, in a shape with edges on every side.
    let (m, k, n) = (tiling.tile() + 5, 2 * tiling.depth() + 4, tiling.tile() + 12);
    let values = (0..(m + n) * k).map(|i| (i * i % 31) as f32 - 15.0).collect::<Vec<_>>();
    let memory = pass.upload(bytemuck::cast_slice(&values))?;
    let (a, b) = (Layout::dense(&[m, k]), Layout { offset: m * k, ..Layout::dense(&[k, n]) });
    let problem = Problem::new((&memory, &a), (&memory, &b));

    let plain = Route::Tiled(Tiling::choose(&problem, pass.capabilities()));
    let mut product = |route: Route| {
        let output = pass.lease(4 * m * n)?;
        let program = &Program::result(DType::F32);
        route.encode(pass, &problem, Epilogue { program, inputs: &[], outputs: &[&output] })?;
        read_floats(pass, output, m * n)
    };
    if product(Route::TensorCore(tiling))? == product(plain)? {
        Ok(())
    } else {
        Err(Error::Kernel { reason: "its tensor cores disagree with the plain kernel".into() })
    }
}

/// Runs the pass so far, and waits for the first `count` values of `memory`.
pub(super) fn read_floats(pass: &mut GpuPass, memory: Memory, count: usize) -> Result<Vec<f32>> {
    pass.try_submit()?;
    pass.gpu.read(&memory, count)
}
