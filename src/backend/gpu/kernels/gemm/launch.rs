//! Joins a route's main loop to the loaders and the epilogue, and dispatches it.

use smallvec::SmallVec;

use super::epilogue::EpilogueCode;
use super::loader::{Access, LoaderParams, Loaders};
use super::problem::Problem;
use crate::backend::gpu::kernels::common::{Epilogue, Splits, Teams};
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, ProgramWords, Shader, Source, Width, Wiring, params};

/// The side of the tiles of C that the fallback mask has a word for.
pub const FALLBACK_TILE: usize = 64;

params! {
    /// Where the scales of packed A and B start, and how far apart those of their matrices are.
    #[derive(Clone, Copy, Default)]
    pub struct ScaleLayout {
        first: [usize; 2],
        stride: [usize; 2],
    }

    pub struct Params {
        team: Teams,
        splits: usize,
        chunk: usize,
        m: usize,
        n: usize,
        k: usize,
        matrices: usize,
        batch_rank: usize,
        /// Loops count with this where NVIDIA's compiler must not unroll them.
        one: u32,
        scales: ScaleLayout,
        a: LoaderParams<0>,
        b: LoaderParams<1>,
        words: ProgramWords,
        axes: Axes,
    }
}

/// What a shader has beside its main loop.
#[derive(PartialEq, Eq, Hash)]
pub struct Parts {
    loaders: Loaders,
    epilogue: EpilogueCode,
}

impl Parts {
    pub fn source(&self) -> Source {
        (self.loaders.add_to(self.epilogue.source()))
            .constant("FALLBACK_TILE", FALLBACK_TILE)
            .axes()
            .include(include_str!("common.wgsl"))
    }

    /// Loaders never do: they must be safe at any cursor.
    pub fn needs_checks(&self) -> bool {
        self.epilogue.0.needs_checks()
    }
}

/// One dispatch of a main loop.
pub struct Launch<'a> {
    pub access: Access,
    pub store_width: Width,
    pub splits: Splits,
    pub groups: usize,
    pub teams: Teams,
    pub scales: ScaleLayout,
    /// The route's own, bound after the loaders' buffers.
    pub input: Option<&'a GpuBuffer>,
    /// The route's own, bound after the epilogue's outputs.
    pub output: Option<&'a GpuBuffer>,
}

impl Launch<'_> {
    /// With a workgroup for each `tile` of each split.
    pub fn in_tiles(problem: &Problem, access: Access, tile: [usize; 2], splits: Splits) -> Self {
        let (store_width, groups) = (problem.store_width(), splits.count * problem.tiles(tile));
        let (teams, scales) = (Teams::NONE, ScaleLayout::default());
        Self { access, store_width, splits, groups, teams, scales, input: None, output: None }
    }

    pub fn dispatch<S: Shader<Params = Params>>(
        &self,
        encoder: &mut Encoder,
        problem: &Problem,
        epilogue: Epilogue,
        shader: impl FnOnce(Parts) -> S,
    ) {
        let (mut inputs, [m, n]) = (SmallVec::new(), problem.outer);
        let (loaders, a, b) = Loaders::bind(problem.loaders, self.access, &mut inputs);
        inputs.extend(self.input);
        let mut wiring = Wiring::new(inputs.len());
        let code = wiring.code(epilogue.program, epilogue.inputs, self.store_width, Some(n));
        let params = Params {
            team: self.teams,
            splits: self.splits.count,
            chunk: self.splits.chunk,
            m,
            n,
            k: problem.k,
            matrices: problem.batch.count(),
            batch_rank: problem.batch.rank(),
            one: 1,
            scales: self.scales,
            a,
            b,
            words: wiring.take_words(),
            axes: (&problem.batch).into(),
        };
        let outputs: SmallVec<[_; 4]> =
            epilogue.outputs.iter().copied().chain(self.output).collect();
        let shader = shader(Parts { loaders, epilogue: EpilogueCode(code) });
        encoder.dispatch(shader, &wiring.after(&inputs), &outputs, &params, self.groups);
    }
}
