//! Scaling a convolution's operands into f16 for the tensor cores. A matmul's packing would do that
//! for each window; this does it once for each value, and keeps the arrays' shapes.

use super::loader::run_of;
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::kernels::common::clear;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Array, Shader, Source, THREADS, params};
use crate::ir::DType;

/// As in `convert.wgsl`: the vec4s of a thread, and the most threads across a matrix with scaled columns.
const ROUNDS: usize = 16;
const MAX_ACROSS: usize = 32;

/// Both operands as matrices, with this many rows that each have a scale, or this many columns.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub by_columns: bool,
    pub counts: [usize; 2],
}

params! {
    /// In vec4s.
    struct Side {
        offset: usize,
        count: usize,
        width: usize,
        /// A workgroup's threads along a row: a power of two.
        across: usize,
        /// The workgroups along a row.
        blocks: usize,
        first_scale: usize,
        /// The binary logarithm of a run that the loader reads at once.
        run_bits: u32,
    }

    struct Params {
        first_workgroup_of_b: usize,
        workgroups: usize,
        /// In the cleared buffer, after the mask.
        first_extreme: usize,
        sides: Array<Side> [2],
    }
}

pub struct Conversion {
    /// Of each operand. If they are split, they lie as the loader describes.
    pub halves: [GpuBuffer; 2],
    /// Those of A, and then those of B.
    pub scales: GpuBuffer,
    /// It starts with the zeros of a fallback mask.
    pub cleared: GpuBuffer,
}

impl Conversion {
    pub fn encode(
        encoder: &mut Encoder,
        operands: [&Input; 2],
        Scaling { by_columns, counts }: Scaling,
        is_split: bool,
        mask_words: usize,
    ) -> Result<Self> {
        let scale_count = counts[0] + counts[1];
        let bytes = operands.map(|own| own.layout.count() * if is_split { 4 } else { 2 });
        let halves = [encoder.allocate(bytes[0])?, encoder.allocate(bytes[1])?];
        let count = mask_words + 2 * scale_count;
        let (scales, cleared) = (encoder.allocate(4 * scale_count)?, encoder.allocate(4 * count)?);

        let [(a, of_a), (b, of_b)] = [0, 1].map(|side| {
            let layout = operands[side].layout;
            let (offset, count) = (layout.offset / 4, layout.count() / 4);
            let (width, across, along, down) = match (by_columns, counts[side]) {
                (false, rows) => (count / rows, THREADS, ROUNDS * THREADS, 1),
                (true, columns) => {
                    let across = (columns / 4).next_power_of_two().min(MAX_ACROSS);
                    (columns / 4, across, across, ROUNDS * THREADS / across)
                }
            };
            let (blocks, first_scale) = (width.div_ceil(along), side * counts[0]);
            let run_bits = (run_of(layout) / 4).ilog2();
            let side = Side { offset, count, width, across, blocks, first_scale, run_bits };
            (side, blocks * (count / width).div_ceil(down))
        });
        let params = Params {
            first_workgroup_of_b: of_a,
            workgroups: of_a + of_b,
            first_extreme: mask_words,
            sides: [a, b].into_iter().collect(),
        };

        let [a, b] = operands.map(Input::gpu_buffer);
        clear(encoder, &cleared, count);
        encoder.with_work_of((bytes[0] + bytes[1]) / 2, |encoder| {
            let measure = Convert {
                dtype: operands[0].dtype,
                by_columns,
                is_split,
                has_fallback: mask_words > 0,
                measures: true,
            };
            encoder.dispatch(measure, &[a, b], &[&cleared], &params, params.workgroups);
            let (convert, outputs) =
                (Convert { measures: false, ..measure }, [&halves[0], &halves[1], &scales]);
            encoder.dispatch(convert, &[a, b, &cleared], &outputs, &params, params.workgroups);
        });
        Ok(Self { halves, scales, cleared })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Convert {
    dtype: DType,
    by_columns: bool,
    is_split: bool,
    has_fallback: bool,
    measures: bool,
}

impl Shader for Convert {
    const NAME: &str = "conv_convert";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .flag("BY_COLUMNS", self.by_columns)
            .flag("IS_SPLIT", self.is_split)
            .flag("HAS_FALLBACK", self.has_fallback)
            .flag("MEASURES", self.measures)
            .constant("ROUNDS", ROUNDS)
            .constant("MAX_ACROSS", MAX_ACROSS)
            .scales()
            .include(&include_str!("convert.wgsl").replace("DTYPE", &self.dtype.to_string()))
    }
}
