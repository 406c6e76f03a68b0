//! Scans, such as `cumsum`: short chunks, and then their totals in turn.

use super::common::{Accumulation, AxisRows, View};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::ir::Layout;

/// Values that one thread scans.
const CHUNK: usize = 32;
/// Threads along a row that is adjacent in memory read far apart. In an array too large for the
/// caches, each then takes only what one transfer of 32 bytes brings.
const SHORT_CHUNK: usize = 8;
const MOST_CACHED: usize = 1 << 18;

params! {
    struct Params {
        size: usize,
        chunk: usize,
        rows: AxisRows,
        axes: Axes,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Scan {
    accumulation: Accumulation,
    totals: bool,
    carries: bool,
}

impl Shader for Scan {
    const NAME: &str = "scan";
    type Params = Params;

    fn source(&self) -> Source {
        self.accumulation
            .reading_source()
            .flag("TOTALS", self.totals)
            .flag("CARRIES", self.carries)
            .with_axis_rows(include_str!("scan.wgsl"))
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    accumulation: Accumulation,
    axis: usize,
    (input, layout): View,
    output: &GpuBuffer,
) -> Result<()> {
    let reads_apart = layout.strides[axis].abs() == 1 && layout.count() > MOST_CACHED;
    let chunk = if reads_apart { SHORT_CHUNK } else { CHUNK };
    let mut by_chunk = layout.shape.clone();
    by_chunk[axis] = by_chunk[axis].div_ceil(chunk);
    let by_chunk = Layout::dense(&by_chunk);
    let (rows, axes) = AxisRows::new(axis, &[layout]);
    let params = Params { size: layout.shape[axis], chunk, rows, axes };
    let workgroups = by_chunk.count().div_ceil(THREADS);
    let plain = Scan { accumulation, totals: false, carries: false };
    if by_chunk.shape[axis] == 1 {
        encoder.dispatch(plain, &[input], &[output], &params, workgroups);
        return Ok(());
    }
    let bytes = accumulation.into_partials().output_dtype().size() * by_chunk.count();
    let (totals, scanned) = (encoder.allocate(bytes)?, encoder.allocate(bytes)?);
    let first = Scan { accumulation: accumulation.into_partials(), totals: true, ..plain };
    encoder.dispatch(first, &[input], &[&totals], &params, workgroups);
    let of_totals = accumulation.of_partials().into_partials();
    encode(encoder, of_totals, axis, (&totals, &by_chunk), &scanned)?;
    let last = Scan { carries: true, ..plain };
    encoder.dispatch(last, &[input, &scanned], &[output], &params, workgroups);
    Ok(())
}
