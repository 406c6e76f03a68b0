//! Scatters without atomics: the destinations are sorted, and each reduces its values in order.

use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::kernels::common::{AxisRows, Folding};
use crate::backend::gpu::kernels::sort;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::ir::{DType, Dims, Layout, Reducer};

/// A scatter's blocks are about the root of its line's length, which keeps every loop as short.
const MIN_BLOCK: usize = 64;
/// Where all lines share their positions, this many searches are worth a dispatch that does each once.
const MANY_SEARCHES: usize = 1 << 19;

/// An output, and its size along the lines.
type Target<'a> = (&'a GpuBuffer, usize);

params! {
    struct Params {
        /// The values of a row and of a block, and the length of an output row.
        sources: usize,
        block: usize,
        places: usize,
        /// The views are the values, and the rows of `destinations` and of `order`.
        rows: AxisRows,
        axes: Axes,
    }

    struct RanksParams {
        sources: usize,
        places: usize,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Scatter {
    folding: Folding,
    blocks: bool,
    has_ranks: bool,
}

impl Shader for Scatter {
    const NAME: &str = "scatter";
    type Params = Params;

    fn source(&self) -> Source {
        (self.folding.reading_source())
            .flag("BLOCKS", self.blocks)
            .flag("HAS_RANKS", self.has_ranks)
            .include(include_str!("search.wgsl"))
            .on_lines(include_str!("scatter.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Ranks;

impl Shader for Ranks {
    const NAME: &str = "scatter_ranks";
    type Params = RanksParams;

    fn source(&self) -> Source {
        Source::new()
            .include(include_str!("search.wgsl"))
            .include(include_str!("scatter_ranks.wgsl"))
    }
}

pub fn scatter(
    encoder: &mut Encoder,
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
    let order = encoder.allocate(4 * rows.count())?;
    let destinations =
        sort::encode(encoder, DType::I32, false, (positions.gpu_buffer(), &rows), &order)?;
    let sorted_rows = Layout::dense(&rows.shape).permute(&and_back).expand(shape);

    let (line_count, block) =
        (values.layout.count() / sources, sources.isqrt().next_power_of_two().max(MIN_BLOCK));
    let shares_search =
        rows.count() == sources && line_count > 1 && line_count * places >= MANY_SEARCHES;
    let ranks = shares_search.then(|| encoder.allocate(4 * places)).transpose()?;
    if let Some(ranks) = &ranks {
        let params = RanksParams { sources, places };
        encoder.dispatch(Ranks, &[&destinations], &[ranks], &params, places.div_ceil(THREADS));
    }
    let launch = |encoder: &mut Encoder,
                  blocks: bool,
                  block_totals: &GpuBuffer,
                  (output, places): Target| {
        let ranks = ranks.as_ref().filter(|_| !blocks);
        let (rows, axes) = AxisRows::new(axis, &[values.layout, &sorted_rows]);
        let inputs = [values.gpu_buffer(), &destinations, &order, block_totals];
        encoder.dispatch(
            Scatter {
                folding: Folding::new(reducer, dtype, dtype),
                blocks,
                has_ranks: ranks.is_some(),
            },
            &Vec::from_iter(inputs.into_iter().chain(ranks)),
            &[output],
            &Params { sources, block, places, rows, axes },
            (line_count * places).div_ceil(THREADS),
        );
    };
    // Where no totals are read, the values fill their binding.
    let blocks = sources / block;
    let totals =
        (blocks > 0).then(|| encoder.allocate(dtype.size() * line_count * blocks)).transpose()?;
    if let Some(totals) = &totals {
        launch(encoder, true, values.gpu_buffer(), (totals, blocks));
    }
    launch(encoder, false, totals.as_ref().unwrap_or(values.gpu_buffer()), (output, places));
    Ok(())
}
