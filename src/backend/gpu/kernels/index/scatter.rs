//! Scatters without atomics: the destinations are sorted, and each reduces its terms in order.

use std::sync::Arc;

use crate::Result;
use crate::backend::gpu::kernels::common::{Accumulation, AxisRows, Epilogue};
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Axes, Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, elements, params,
};
use crate::backend::{Input, Support};
use crate::ir::{Layout, Program, Reducer};

/// A scatter's blocks are about the root of its row's length, which keeps every loop as short.
const MIN_BLOCK: usize = 64;
/// Where all rows share their positions, this many searches are worth a dispatch that does each once.
const MANY_SEARCHES: usize = 1 << 17;
/// The positions that share a search, in a sparse scatter along the last axis with at least `MIN_RUNS` times as many.
const RUN: usize = 4;
const MIN_RUNS: usize = 1 << 18;

params! {
    struct Params {
        /// The terms of a row and of a block, and the length of an output row.
        sources: usize,
        block: usize,
        row_len: usize,
        /// Of the destinations, and so of their order.
        rows: AxisRows,
        words: ProgramWords,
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
    run: usize,
    terms: Code,
    epilogue: Code,
}

impl Shader for Scatter {
    const NAME: &str = "scatter";
    type Params = Params;

    fn source(&self) -> Source {
        let (dtype, width) = (self.accumulation.output_dtype(), self.terms.width);
        let results =
            if width == Width::Vec4 { elements::vec4_type(dtype) } else { "Value".into() };
        (self.accumulation.source())
            .flag("BLOCKS", self.blocks)
            .flag("HAS_RANKS", self.has_ranks)
            .flag("HAS_VEC4S", width == Width::Vec4)
            .constant("LANES", width.lanes())
            .constant("RUN", self.run)
            .include(&format!("alias Results = {results};"))
            .include(include_str!("search.wgsl"))
            .with_axis_rows(include_str!("scatter.wgsl"))
            .epilogue_and_terms_at(&self.terms, &self.epilogue, dtype)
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

/// A thread takes four neighbouring rows if they have the same destinations.
fn width_for(axis: usize, destinations: &Layout) -> Width {
    let is_shared = destinations.compact().shape[axis + 1..].iter().all(|&size| size == 1);
    if is_shared {
        Width::dividing(destinations.shape[axis + 1..].iter().product())
    } else {
        Width::One
    }
}

pub fn scatter_support(axis: usize, destinations: &Layout) -> Support {
    let has_vec4s = width_for(axis, destinations) == Width::Vec4;
    Support { writes: if has_vec4s { Support::ALL_NARROW } else { &[] }, ..Support::PLAIN }
}

/// Into rows of `row_len`.
pub fn scatter(
    encoder: &mut Encoder,
    (reducer, axis, row_len): (Reducer, usize, usize),
    (program, inputs): (&Arc<Program>, &[Input]),
    epilogue: Epilogue,
) -> Result<()> {
    let [destinations, order, inputs @ ..] = inputs else {
        unreachable!("its positions are sorted")
    };
    let (layout, dtype) = (destinations.layout, program.instructions[program.outputs[0]].dtype);
    let (sources, width) = (layout.shape[axis], width_for(axis, layout));
    let (row_count, block) =
        (layout.count() / sources, sources.isqrt().next_power_of_two().max(MIN_BLOCK));
    let has_runs = layout.shape[axis + 1..].iter().all(|&size| size == 1)
        && RUN * sources <= row_len
        && row_count * row_len >= RUN * MIN_RUNS;
    let launch = |encoder: &mut Encoder,
                  own: [&GpuBuffer; 3],
                  [blocks, has_ranks]: [bool; 2],
                  row_len: usize,
                  epilogue: Epilogue| {
        let mut args = ProgramArgs::new(own.len());
        let terms = args.code(program, inputs, width, None);
        let code = args.code(epilogue.program, epilogue.inputs, width, None);
        let (rows, axes) = AxisRows::new(axis, &[layout]);
        let params = Params { sources, block, row_len, rows, words: args.take_words(), axes };
        let accumulation = Accumulation::new(reducer, dtype, dtype);
        let run = if has_runs && !blocks && !has_ranks { RUN } else { 1 };
        let shader = Scatter { accumulation, blocks, has_ranks, run, terms, epilogue: code };
        let workgroups = (row_count * row_len.div_ceil(run)).div_ceil(width.lanes() * THREADS);
        encoder.dispatch(shader, &args.inputs_after(&own), epilogue.outputs, &params, workgroups);
    };
    let [destinations, order] = [destinations, order].map(Input::gpu_buffer);

    // Where no totals are read, the order fills their binding.
    let blocks = sources / block;
    let totals =
        (blocks > 0).then(|| encoder.allocate(dtype.size() * row_count * blocks)).transpose()?;
    if let Some(totals) = &totals {
        let plain = Epilogue { program: &Program::result(dtype), inputs: &[], outputs: &[totals] };
        launch(encoder, [destinations, order, order], [true, false], blocks, plain);
    }
    let threads = row_count / width.lanes();
    let has_ranks =
        layout.compact().count() == sources && threads > 1 && threads * row_len >= MANY_SEARCHES;
    let ranks = has_ranks.then(|| encoder.allocate(4 * (row_len + 1))).transpose()?;
    if let Some(ranks) = &ranks {
        let params = RanksParams { sources, row_len };
        encoder.with_work_of(sources, |encoder| {
            encoder.dispatch(
                Ranks,
                &[destinations],
                &[ranks],
                &params,
                (row_len + 1).div_ceil(THREADS),
            );
        });
    }
    let own = [ranks.as_ref().unwrap_or(destinations), order, totals.as_ref().unwrap_or(order)];
    launch(encoder, own, [false, has_ranks], row_len, epilogue);
    Ok(())
}
