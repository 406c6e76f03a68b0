//! The kernels that accumulate along one axis: scans, scatters and sums of windows.

use super::folding::Folding;
use super::{GpuPass, Memory, Params, THREADS, View, sort};
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Dims, Layout, Lines, Reducer, Spacing};

/// Values that one thread scans.
const CHUNK: usize = 32;
/// Threads along a line that is adjacent in memory read far apart. In an array too large for the
/// caches, each then takes only what one transfer of 32 bytes brings.
const SHORT_CHUNK: usize = 8;
const MOST_CACHED: usize = 1 << 18;
/// A scatter's blocks are about the root of its line's length, which keeps every loop as short.
const MIN_BLOCK: usize = 64;
/// Where all lines share their positions, this many searches are worth a dispatch that does each once.
const MANY_SEARCHES: usize = 1 << 19;

/// An output, and its size along the lines.
type Target<'a> = (&'a Memory, usize);

impl Source {
    pub(super) fn on_lines(self, kernel: &str) -> Self {
        self.include(wgsl!("axes")).include(wgsl!("lines")).include(kernel)
    }
}

impl Params {
    /// The `lines` and the `axes` of `lines.wgsl`.
    pub(super) fn lines(self, axis: usize, views: &[&Layout]) -> Self {
        let lines = Lines::new(axis, views);
        self.align()
            .sizes([lines.count(), lines.inner, views[0].offset])
            .strides([views[0].strides[axis]])
            .sizes([lines.starts.rank()])
            .axes(&lines.starts)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Scan {
    folding: Folding,
    totals: bool,
    carries: bool,
}

impl Shader for Scan {
    const NAME: &str = "scan";

    fn source(&self) -> Source {
        self.folding
            .reading_source()
            .flag("TOTALS", self.totals)
            .flag("CARRIES", self.carries)
            .on_lines(wgsl!("scan"))
    }
}

pub(super) fn scan(
    pass: &mut GpuPass,
    folding: Folding,
    axis: usize,
    (input, layout): View,
    output: &Memory,
) -> Result<()> {
    let reads_apart = layout.strides[axis].abs() == 1 && layout.count() > MOST_CACHED;
    let chunk = if reads_apart { SHORT_CHUNK } else { CHUNK };
    let mut by_chunk = layout.shape.clone();
    by_chunk[axis] = by_chunk[axis].div_ceil(chunk);
    let by_chunk = Layout::dense(&by_chunk);
    let params = Params::default().sizes([layout.shape[axis], chunk]).lines(axis, &[layout]);
    let groups = by_chunk.count().div_ceil(THREADS);
    let plain = Scan { folding, totals: false, carries: false };
    if by_chunk.shape[axis] == 1 {
        pass.dispatch(plain, &[input], &[output], &params, groups);
        return Ok(());
    }
    let bytes = folding.into_partials().outcome().size() * by_chunk.count();
    let (totals, scanned) = (pass.lease(bytes)?, pass.lease(bytes)?);
    pass.dispatch(
        Scan { folding: folding.into_partials(), totals: true, ..plain },
        &[input],
        &[&totals],
        &params,
        groups,
    );
    scan(pass, folding.of_partials().into_partials(), axis, (&totals, &by_chunk), &scanned)?;
    pass.dispatch(Scan { carries: true, ..plain }, &[input, &scanned], &[output], &params, groups);
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
struct Scatter {
    folding: Folding,
    blocks: bool,
    has_ranks: bool,
}

impl Shader for Scatter {
    const NAME: &str = "scatter";

    fn source(&self) -> Source {
        (self.folding.reading_source())
            .flag("BLOCKS", self.blocks)
            .flag("HAS_RANKS", self.has_ranks)
            .include(wgsl!("search"))
            .on_lines(wgsl!("scatter"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Ranks;

impl Shader for Ranks {
    const NAME: &str = "scatter_ranks";

    fn source(&self) -> Source {
        Source::new().include(wgsl!("search")).include(wgsl!("scatter_ranks"))
    }
}

pub(super) fn scatter(
    pass: &mut GpuPass,
    reducer: Reducer,
    axis: usize,
    inputs: &[Input],
    (output, places): Target,
) -> Result<()> {
    let [positions, values] = inputs else { unreachable!("a scatter has two inputs") };
    let (shape, dtype) = (&values.layout.shape, values.dtype);
    let (sources, last) = (shape[axis], shape.len() - 1);
    let axis_last: Dims = (0..axis).chain(axis + 1..=last).chain([axis]).collect();
    let and_back: Dims = (0..axis).chain([last]).chain(axis..last).collect();

    let rows = positions.layout.permute(&axis_last);
    let order = pass.lease(4 * rows.count())?;
    let destinations = sort::encode(pass, DType::I32, false, (positions.memory(), &rows), &order)?;
    let sorted_rows = Layout::dense(&rows.shape).permute(&and_back).expand(shape);

    let (line_count, block) =
        (values.layout.count() / sources, sources.isqrt().next_power_of_two().max(MIN_BLOCK));
    let shares_search =
        rows.count() == sources && line_count > 1 && line_count * places >= MANY_SEARCHES;
    let ranks = shares_search.then(|| pass.lease(4 * places)).transpose()?;
    if let Some(ranks) = &ranks {
        let params = Params::default().sizes([sources, places]);
        pass.dispatch(Ranks, &[&destinations], &[ranks], &params, places.div_ceil(THREADS));
    }
    let launch =
        |pass: &mut GpuPass, blocks: bool, block_totals: &Memory, (output, places): Target| {
            let ranks = ranks.as_ref().filter(|_| !blocks);
            let inputs = [values.memory(), &destinations, &order, block_totals];
            pass.dispatch(
                Scatter {
                    folding: Folding::new(reducer, dtype, dtype),
                    blocks,
                    has_ranks: ranks.is_some(),
                },
                &Vec::from_iter(inputs.into_iter().chain(ranks)),
                &[output],
                &Params::default()
                    .sizes([sources, block, places])
                    .lines(axis, &[values.layout, &sorted_rows]),
                (line_count * places).div_ceil(THREADS),
            );
        };
    // Where no totals are read, the values fill their binding.
    let blocks = sources / block;
    let totals =
        (blocks > 0).then(|| pass.lease(dtype.size() * line_count * blocks)).transpose()?;
    if let Some(totals) = &totals {
        launch(pass, true, values.memory(), (totals, blocks));
    }
    launch(pass, false, totals.as_ref().unwrap_or(values.memory()), (output, places));
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
struct Fold {
    in_halves: bool,
}

impl Shader for Fold {
    const NAME: &str = "fold";

    fn source(&self) -> Source {
        Source::new().flag("HALVES", self.in_halves).on_lines(wgsl!("fold"))
    }
}

pub(super) fn fold(
    pass: &mut GpuPass,
    axis: usize,
    spacing: Spacing,
    input: &Input,
    (output, places): Target,
) {
    let (shader, (input, layout)) = (Fold { in_halves: input.dtype == DType::F16 }, input.view());
    let last = layout.shape.len() - 1;
    let mut pair = [(axis, spacing.step), (last, spacing.dilation)]
        .map(|(axis, spacing)| (layout.shape[axis], spacing.min(places), layout.strides[axis]));
    pair.sort_unstable();
    let [short, long] = pair;
    let mut along_long = layout.without(last);
    (along_long.shape[axis], along_long.strides[axis]) = (long.0, long.2);
    let params = Params::default()
        .sizes([short.0, long.0, short.1, long.1, places])
        .strides([short.2])
        .lines(axis, &[&along_long]);
    let count = along_long.count() / long.0 * places;
    pass.dispatch(shader, &[input], &[output], &params, count.div_ceil(THREADS));
}
