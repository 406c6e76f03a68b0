//! Joins a route's main loop to the loaders and the epilogue, and dispatches it.

use smallvec::SmallVec;

use super::epilogue;
use super::loader::{Access, LoaderParams, Loaders};
use super::problem::{Placement, Problem};
use crate::backend::gpu::kernels::common::{Epilogue, Splits, ThreadGroups};
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Axes, Code, ProgramArgs, ProgramWords, Shader, Source, Width, params,
};

/// The side of the tiles of C that the fallback mask has a word for.
pub const FALLBACK_TILE: usize = 64;

params! {
    /// Where the scales of A's rows and of B's columns are.
    #[derive(Clone, Copy, Default)]
    pub struct ScaleLayout {
        first: [usize; 2],
        matrix_stride: [usize; 2],
        /// This many neighbouring matrices share their scales.
        matrix_run: usize,
        split_stride: [usize; 2],
        /// This many neighbours share a scale.
        run: [usize; 2],
        /// The scales repeat after this many.
        period: [usize; 2],
    }

    pub struct Params {
        thread_group: ThreadGroups,
        splits: usize,
        chunk: usize,
        m: usize,
        n: usize,
        k: usize,
        matrices: usize,
        batch_rank: usize,
        workgroups: usize,
        /// Loops count with this where NVIDIA's compiler must not unroll them.
        one: u32,
        scales: ScaleLayout,
        placement: Placement,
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
    epilogue: Code,
    is_placed: bool,
}

impl Parts {
    pub fn source(&self) -> Source {
        (self.loaders.add_to(epilogue::source(&self.epilogue, self.is_placed)))
            .constant("FALLBACK_TILE", FALLBACK_TILE)
            .axes()
            .include(include_str!("common.wgsl"))
    }

    /// Loaders never do: they must be safe at any cursor.
    pub fn needs_checks(&self) -> bool {
        self.epilogue.program.needs_checks()
    }
}

/// One dispatch of a main loop.
pub struct Launch<'a> {
    pub access: Access,
    pub store_width: Width,
    pub splits: Splits,
    pub workgroups: usize,
    pub thread_groups: ThreadGroups,
    pub scales: ScaleLayout,
    /// The route's own, bound after the loaders' buffers.
    pub input: Option<&'a GpuBuffer>,
    /// The route's own, bound after the epilogue's outputs.
    pub output: Option<&'a GpuBuffer>,
}

impl Launch<'_> {
    /// With a workgroup for each `tile` of each split.
    pub fn in_tiles(problem: &Problem, access: Access, tile: [usize; 2], splits: Splits) -> Self {
        let (store_width, workgroups) = (problem.store_width(), splits.count * problem.tiles(tile));
        let (thread_groups, scales) = (ThreadGroups::NONE, ScaleLayout::default());
        let (input, output) = (None, None);
        Self { access, store_width, splits, workgroups, thread_groups, scales, input, output }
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
        let mut args = ProgramArgs::new(inputs.len());
        let code = args.code(epilogue.program, epilogue.inputs, self.store_width, Some(n));
        // Partial products are placed when they are merged.
        let placement = problem.placement.filter(|_| self.splits.count == 1);
        let params = Params {
            thread_group: self.thread_groups,
            splits: self.splits.count,
            chunk: self.splits.chunk,
            m,
            n,
            k: problem.k,
            matrices: problem.batch.count(),
            batch_rank: problem.batch.rank(),
            workgroups: self.workgroups,
            one: 1,
            scales: self.scales,
            placement: placement.unwrap_or_default(),
            a,
            b,
            words: args.take_words(),
            axes: (&problem.batch).into(),
        };
        let outputs: SmallVec<[_; 4]> =
            epilogue.outputs.iter().copied().chain(self.output).collect();
        let shader = shader(Parts { loaders, epilogue: code, is_placed: placement.is_some() });
        encoder.dispatch(shader, &args.inputs_after(&inputs), &outputs, &params, self.workgroups);
    }
}
