//! The route for a few vectors times a large matrix, which it reads once, at the speed of memory.

use super::epilogue::with_epilogue;
use super::launch::{Launch, Params, Parts};
use super::loader::Access;
use super::problem::Problem;
use super::thin;
use crate::Result;
use crate::backend::gpu::kernels::common::{Epilogue, Splits, ThreadGroups};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, THREADS, Width};

/// With more, reading the vectors takes longer than the tiles of another route would.
pub const MAX_VECTORS: usize = 16;
/// Each vector is reduced by itself, so more than these gain only on a large matrix.
const FEW_VECTORS: usize = 4;
const VECTORS_AT_ONCE: usize = 8;
/// Of the matrix. Anything smaller is as quick by the thin route, which has fewer variants to compile.
pub const MIN_SIDE: usize = 64;
/// A thread takes a block of 4 × 4 at a time, and at most this many.
const MAX_BLOCKS: usize = 256;
/// It takes fewer than this only to fill the device. k is split only into parts of as many.
const TARGET_BLOCKS: usize = 8;
/// The threads that read neighbouring vec4s: fewer would waste a part of each transfer from memory.
const COALESCED_THREADS: [usize; 2] = [2, 16];

/// The side that has the vectors.
fn vector_side(problem: &Problem) -> usize {
    usize::from(problem.n() < problem.m())
}

pub fn suits(problem: &Problem) -> bool {
    let side = vector_side(problem);
    problem.outer[side] <= MAX_VECTORS
        && problem.outer[1 - side].min(problem.k) >= MIN_SIDE
        && problem.loaders[side].is_k_major()
        && (problem.outer[side] <= FEW_VECTORS || !thin::suits(problem))
}

/// `side` has the vectors. Its loader may have a prologue, if there are at most four.
pub fn encode_with(
    encoder: &mut Encoder,
    problem: &Problem,
    side: usize,
    has_prologue: bool,
    epilogue: Epilogue,
) -> Result<()> {
    let vectors = problem.outer[side].next_power_of_two().min(VECTORS_AT_ONCE);
    let (bands, blocks) = (problem.outer[1 - side].div_ceil(4), problem.k.div_ceil(4));
    let copies = problem.batch.count() * problem.outer[side].div_ceil(vectors);
    let (wanted, [fewest, ample]) = (2 * encoder.capabilities().multiprocessors, COALESCED_THREADS);
    let to_fill = (wanted * THREADS).div_ceil(bands * copies);
    let size = blocks.div_ceil(TARGET_BLOCKS).max(to_fill).min(blocks).next_power_of_two();
    let thread_groups = match problem.loaders[1 - side].is_k_major() {
        true => ThreadGroups { size: size.clamp(ample, THREADS), step: 1 },
        false if to_fill > THREADS / ample => {
            ThreadGroups::interleaved(THREADS / size.min(THREADS / fewest))
        }
        false => ThreadGroups::interleaved(THREADS / size.min(THREADS / ample)),
    };
    let (workgroups, each) =
        (copies * thread_groups.workgroups(bands), blocks.div_ceil(thread_groups.size));
    let count = (wanted / workgroups).min(each / TARGET_BLOCKS).max(each.div_ceil(MAX_BLOCKS));
    let splits = Splits::new(problem.k, count, 4 * thread_groups.size);
    let launch = Launch {
        store_width: if side == 0 { problem.store_width() } else { Width::One },
        workgroups: splits.count * workgroups,
        thread_groups,
        ..Launch::in_tiles(problem, Access::Vec4, [1, 1], splits)
    };
    with_epilogue(encoder, problem, epilogue, (splits, launch.store_width), |encoder, epilogue| {
        launch.dispatch(encoder, problem, epilogue, |parts| Matvec {
            side,
            vectors,
            has_prologue,
            parts,
        });
    })
}

pub fn encode(encoder: &mut Encoder, problem: &Problem, epilogue: Epilogue) -> Result<()> {
    encode_with(encoder, problem, vector_side(problem), false, epilogue)
}

#[derive(PartialEq, Eq, Hash)]
struct Matvec {
    side: usize,
    vectors: usize,
    has_prologue: bool,
    parts: Parts,
}

impl Shader for Matvec {
    const NAME: &str = "matmul_matvec";
    type Params = Params;

    // Loaders are safe at any cursor, and stores are tested against m and n. Workgroup memory is indexed by
    // members of a thread group. No size is zero, and loops count up to an end.
    fn is_unchecked(&self) -> bool {
        !self.parts.needs_checks()
    }

    fn source(&self) -> Source {
        (self.parts.source())
            .constant("VECTOR_SIDE", self.side)
            .constant("VECTORS", self.vectors)
            .flag("HAS_PROLOGUE", self.has_prologue)
            .include(include_str!("matvec.wgsl"))
    }
}
