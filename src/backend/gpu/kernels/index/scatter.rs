//! Scatters without atomics: the destinations are sorted, and each reduces its values in order.

use crate::Result;
use crate::backend::gpu::kernels::common::{Accumulation, AxisRows, Call};
use crate::backend::gpu::kernels::sort;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::ir::{DType, Dims, Layout, Reducer};

/// A scatter's blocks are about the root of its row's length, which keeps every loop as short.
const MIN_BLOCK: usize = 64;
/// Where all rows share their positions, this many searches are worth a dispatch that does each once.
const MANY_SEARCHES: usize = 1 << 19;

params! {
    struct Params {
        /// The values of a row and of a block, and the length of an output row.
        sources: usize,
        block: usize,
        row_len: usize,
        /// The views are the values, and the rows of `destinations` and of `order`.
        rows: AxisRows,
        axes: Axes,
    }

    struct RanksParams {
        sources: usize,
        row_len: usize,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Scatter {
    accumulation: Accumulation,
    blocks: bool,
    has_ranks: bool,
}

impl Shader for Scatter {
    const NAME: &str = "scatter";
    type Params = Params;

    fn source(&self) -> Source {
        (self.accumulation.reading_source())
            .flag("BLOCKS", self.blocks)
            .flag("HAS_RANKS", self.has_ranks)
            .include(include_str!("search.wgsl"))
            .with_axis_rows(include_str!("scatter.wgsl"))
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

pub fn scatter(encoder: &mut Encoder, reducer: Reducer, axis: usize, call: Call) -> Result<()> {
    let (output, row_len) = (call.outputs[0], call.targets[0].output.shape[axis]);
    let [positions, values] = call.inputs else { unreachable!("a scatter has two inputs") };
    let (shape, dtype) = (&values.layout.shape, values.dtype);
    let (sources, last) = (shape[axis], shape.len() - 1);
    let axis_last: Dims = (0..axis).chain(axis + 1..=last).chain([axis]).collect();
    let and_back: Dims = (0..axis).chain([last]).chain(axis..last).collect();

    let rows = positions.layout.permute(&axis_last);
    let order = encoder.allocate(4 * rows.count())?;
    let destinations =
        sort::encode(encoder, DType::I32, false, (positions.gpu_buffer(), &rows), &order)?;
    let sorted_rows = Layout::dense(&rows.shape).permute(&and_back).expand(shape);

    let (row_count, block) =
        (values.layout.count() / sources, sources.isqrt().next_power_of_two().max(MIN_BLOCK));
    let shares_search =
        rows.count() == sources && row_count > 1 && row_count * row_len >= MANY_SEARCHES;
    let ranks = shares_search.then(|| encoder.allocate(4 * row_len)).transpose()?;
    if let Some(ranks) = &ranks {
        let params = RanksParams { sources, row_len };
        encoder.dispatch(Ranks, &[&destinations], &[ranks], &params, row_len.div_ceil(THREADS));
    }
    let accumulation = Accumulation::new(reducer, dtype, dtype);
    let launch = |encoder: &mut Encoder, blocks: bool, block_totals, output, row_len: usize| {
        let ranks = ranks.as_ref().filter(|_| !blocks);
        let (rows, axes) = AxisRows::new(axis, &[values.layout, &sorted_rows]);
        let inputs = [values.gpu_buffer(), &destinations, &order, block_totals];
        let inputs = Vec::from_iter(inputs.into_iter().chain(ranks));
        let shader = Scatter { accumulation, blocks, has_ranks: ranks.is_some() };
        let params = Params { sources, block, row_len, rows, axes };
        let workgroups = (row_count * row_len).div_ceil(THREADS);
        encoder.dispatch(shader, &inputs, &[output], &params, workgroups);
    };
    // Where no totals are read, the values fill their binding.
    let blocks = sources / block;
    let totals =
        (blocks > 0).then(|| encoder.allocate(dtype.size() * row_count * blocks)).transpose()?;
    if let Some(totals) = &totals {
        launch(encoder, true, values.gpu_buffer(), totals, blocks);
    }
    launch(encoder, false, totals.as_ref().unwrap_or(values.gpu_buffer()), output, row_len);
    Ok(())
}
