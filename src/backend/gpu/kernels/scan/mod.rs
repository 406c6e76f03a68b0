//! Scans, such as `cumsum`: short chunks, and then their totals in turn.

use super::common::{Accumulation, AxisRows, View};
use crate::Result;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::ir::Layout;

/// Values that one thread scans.
const CHUNK: usize = 32;
/// A longer row of adjacent results is shared by threads that take this many each. It is odd, so that
/// they meet in no bank of workgroup memory.
const SHARED_CHUNK: usize = 7;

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
    is_shared: bool,
}

impl Shader for Scan {
    const NAME: &str = "scan";
    type Params = Params;

    fn source(&self) -> Source {
        let kernel =
            if self.is_shared { include_str!("shared.wgsl") } else { include_str!("scan.wgsl") };
        self.accumulation
            .reading_source()
            .constant("ITEMS", SHARED_CHUNK)
            .include(include_str!("common.wgsl"))
            .flag("TOTALS", self.totals)
            .flag("CARRIES", self.carries)
            .with_axis_rows(kernel)
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    accumulation: Accumulation,
    axis: usize,
    (input, layout): View,
    output: &GpuBuffer,
) -> Result<()> {
    let (size, (rows, axes)) = (layout.shape[axis], AxisRows::new(axis, &[layout]));
    let is_shared = rows.inner == 1 && size > CHUNK;
    let threads =
        if is_shared { size.div_ceil(SHARED_CHUNK).next_power_of_two().min(THREADS) } else { 1 };
    let chunk = if is_shared { threads * SHARED_CHUNK } else { CHUNK };
    let mut by_chunk = layout.shape.clone();
    by_chunk[axis] = by_chunk[axis].div_ceil(chunk);
    let by_chunk = Layout::dense(&by_chunk);
    let params = Params { size, chunk, rows, axes };
    let workgroups = by_chunk.count().div_ceil(THREADS / threads);
    let plain = Scan { accumulation, totals: false, carries: false, is_shared };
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
