//! The radix sort, a byte at a time from the lowest: count each tile's digits, scan the counts, and distribute.

use super::keys::{Keys, Params, in_passes, source};
use crate::Result;
use crate::backend::gpu::kernels::common::Accumulation;
use crate::backend::gpu::kernels::scan;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS};
use crate::ir::{DType, Layout, Reducer};

const ROUNDS: usize = 8;
/// The keys of one workgroup.
pub(super) const TILE: usize = ROUNDS * THREADS;
/// A workgroup has a thread for each digit.
const DIGIT_BITS: usize = THREADS.ilog2() as usize;

#[derive(PartialEq, Eq, Hash)]
struct Radix {
    dtype: DType,
    counts: bool,
    has_order: bool,
}

impl Shader for Radix {
    const NAME: &str = "sort_radix";
    type Params = Params;

    fn source(&self) -> Source {
        source(self.dtype, include_str!("radix.wgsl"))
            .constant("ROUNDS", ROUNDS)
            .flag("COUNTS", self.counts)
            .flag("HAS_ORDER", self.has_order)
            .flag("IS_LONG", self.dtype == DType::I64)
    }
}

/// Of keys that differ only in their lowest `bits`.
pub(super) fn encode(
    encoder: &mut Encoder,
    keys: Keys,
    bits: usize,
    outputs: &[&GpuBuffer],
) -> Result<()> {
    let tiles = keys.size().div_ceil(TILE);
    let (by_digit, workgroups) =
        (Layout::dense(&[keys.rows(), THREADS * tiles]), keys.rows() * tiles);
    let (counts, ends) =
        (encoder.allocate(4 * by_digit.count())?, encoder.allocate(4 * by_digit.count())?);
    in_passes(
        encoder,
        keys,
        bits.div_ceil(DIGIT_BITS).max(1),
        outputs,
        |encoder, pass, keys, order, outputs| {
            let (Keys { dtype, view: (buffer, _), .. }, params) =
                (keys, keys.params(pass * DIGIT_BITS));
            encoder.dispatch(
                Radix { dtype, counts: true, has_order: false },
                &[buffer],
                &[&counts],
                &params,
                workgroups,
            );
            let sum = Accumulation::new(Reducer::Sum, DType::I32, DType::I32);
            encoder.with_work_of(by_digit.count(), |encoder| {
                scan::encode(encoder, sum, 1, (&counts, &by_digit), &ends)
            })?;
            let inputs = Vec::from_iter([buffer, &ends].into_iter().chain(order));
            encoder.dispatch(
                Radix { dtype, counts: false, has_order: order.is_some() },
                &inputs,
                &outputs,
                &params,
                workgroups,
            );
            Ok(())
        },
    )
}
