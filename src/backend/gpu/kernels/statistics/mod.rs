//! Reductions with several results. A first dispatch reads the arrays, and others merge its partial results.

use super::common::{Call, Splits, ThreadGroups};
use crate::Result;
use crate::backend::Support;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS, Width, params};
use crate::ir::{DType, Moment, Statistics};

pub const SUPPORT: Support = Support { reads: &[DType::F16, DType::BF16], ..Support::PLAIN };

/// A contiguous run this long is read in vec4s, though that leaves four partial results to merge.
const LONG_RUN: usize = 1024;
const PARTIAL_BYTES: usize = 16;
/// Runs are split for this many workgroups on each multiprocessor, as far as a thread has between these numbers
/// of terms. The most bounds its rounding error.
const RESIDENT: usize = 4;
const THREAD_TERMS: [usize; 2] = [16, 512];
/// The partial results of this many runs fill a transfer from memory.
const MERGED_RUNS: usize = 2;

params! {
    /// `runs.wgsl` describes the layout.
    struct Params {
        thread_group: ThreadGroups,
        splits: usize,
        chunk: usize,
        runs: usize,
        terms: usize,
        width: usize,
        /// The first dispatch's neighbouring runs that go into one result.
        after: usize,
        results: usize,
        divisor: f32,
        offsets: [usize; 4],
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stage {
    /// Without its divisor, which is a parameter.
    statistics: Statistics,
    /// Of `x` and `grad`, unless it reads partial results.
    dtypes: Option<[DType; 2]>,
    width: Width,
    is_last: bool,
}

impl Shader for Stage {
    const NAME: &str = "statistics";
    type Params = Params;

    // A spare thread group reads a real one's chunk, terms are clamped to their chunk, and stores are tested. No
    // size is zero, and the passes are counted.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let mut source = Source::new()
            .constant("LANES", self.width.lanes())
            .flag("MERGES", self.dtypes.is_none())
            .flag("IS_LAST", self.is_last)
            .thread_groups()
            .include(include_str!("runs.wgsl"));
        if let Some([x, grad]) = self.dtypes {
            source = source.floats("x", 1, x, self.width);
            if self.statistics == Statistics::GradientSums {
                source = source.floats("grad", 2, grad, self.width);
            }
        }
        match self.statistics {
            Statistics::Moments(spread) => {
                source.flag("TAKES_ROOT", spread.takes_root).include(include_str!("moments.wgsl"))
            }
            Statistics::GradientSums => source.include(include_str!("gradient_sums.wgsl")),
        }
    }
}

pub(super) fn encode(encoder: &mut Encoder, statistics: Statistics, call: Call) -> Result<()> {
    let &[before, outer, mut terms, inner, mut after] = &call.inputs[0].layout.shape[..] else {
        unreachable!("statistics are of five axes")
    };
    if inner * after == 1 && terms >= LONG_RUN && terms.is_multiple_of(4) {
        (terms, after) = (terms / 4, 4);
    }
    let (statistics, divisor) = match statistics {
        Statistics::Moments(spread) => {
            (Statistics::Moments(Moment { divisor: 1, ..spread }), spread.divisor as f32)
        }
        sums => (sums, 1.0),
    };
    let results = outer * inner;
    let offsets =
        std::array::from_fn(|input| call.inputs.get(input).map_or(0, |own| own.layout.offset));
    let dtypes = [0, 1].map(|input| call.inputs.get(input).map_or(DType::F32, |own| own.dtype));
    let mut stage = Stage {
        statistics,
        dtypes: Some(dtypes),
        width: Width::dividing(inner * after),
        is_last: false,
    };
    let (mut runs, mut width, mut partials) =
        (before * results * after, inner * after, None::<GpuBuffer>);
    loop {
        let (vectors, multiprocessors) =
            (runs / stage.width.lanes(), encoder.capabilities().multiprocessors);
        let are_adjacent = width > stage.width.lanes();
        let thread_group = match partials {
            Some(_) => ThreadGroups::interleaved(
                (THREADS / ThreadGroups::adjacent(terms).size)
                    .max(runs.next_power_of_two().min(MERGED_RUNS)),
            ),
            None => ThreadGroups::plan(vectors, terms, are_adjacent, multiprocessors).0,
        };
        let terms_each = terms.div_ceil(thread_group.size);
        let to_fill = (RESIDENT * multiprocessors / thread_group.workgroups(vectors))
            .min(terms_each / THREAD_TERMS[0]);
        let wanted =
            if partials.is_some() && terms_each <= 4 * THREAD_TERMS[0] { 1 } else { to_fill };
        let splits =
            Splits::new(terms, wanted.max(terms_each.div_ceil(THREAD_TERMS[1])), thread_group.size);
        let left = splits.count * runs / results;
        stage.is_last = left == 1;
        let written =
            (left > 1).then(|| encoder.allocate(PARTIAL_BYTES * left * results)).transpose()?;
        let inputs = match &partials {
            Some(partials) => vec![partials],
            None => call.inputs.iter().map(|input| input.gpu_buffer()).collect(),
        };
        let outputs = written.as_ref().map_or(call.outputs.to_vec(), |partials| vec![partials]);
        let params = Params {
            thread_group,
            splits: splits.count,
            chunk: splits.chunk,
            runs,
            terms,
            width,
            after,
            results,
            divisor,
            offsets,
        };
        encoder.dispatch(
            stage,
            &inputs,
            &outputs,
            &params,
            thread_group.workgroups(splits.count * vectors),
        );
        if stage.is_last {
            return Ok(());
        }
        if partials.is_some() {
            after = 1;
        }
        stage = Stage { dtypes: None, width: Width::One, ..stage };
        (runs, width, terms, partials) = (results, results, left, written);
    }
}
