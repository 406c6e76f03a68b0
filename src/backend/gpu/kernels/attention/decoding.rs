//! The forward pass for a few queries. They cannot fill a device, so the keys are split among workgroups.

use super::problem::{Params, Problem, Variant};
use crate::Result;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, THREADS};
use crate::ir::{Attention, AttentionPass};

/// With more, the tiled kernel's rows are no longer mostly empty.
const MAX_QUERIES: usize = 8;
/// As in `decoding.wgsl`: the queries of a group of heads that one workgroup takes.
const ROWS: usize = 4;

pub fn suits(attention: &Attention, queries: usize) -> bool {
    attention.pass == AttentionPass::Forward && queries <= MAX_QUERIES
}

pub fn encode(encoder: &mut Encoder, problem: &Problem) -> Result<()> {
    let keys = problem.seen_keys();
    let (splits, rows) =
        (keys.len().div_ceil(THREADS).max(1), problem.batches * problem.heads * problem.queries);
    let tiles = problem.batches
        * problem.key_heads
        * (problem.group_size() * problem.queries).div_ceil(ROWS);
    let [key_vec4s, value_vec4s] = problem.head_sizes.map(|size| size / 4);
    let sizes =
        Sizes { variant: problem.variant(), key_vec4s, columns: value_vec4s.next_power_of_two() };
    let (params, shader) = (problem.params(keys), Decoding { sizes, is_split: splits > 1 });
    if splits == 1 {
        encoder.dispatch(shader, &problem.buffers(), problem.outputs, &params, tiles);
        return Ok(());
    }
    let [sums, stats] = [problem.head_sizes[1], Attention::STATS]
        .map(|size| encoder.allocate(4 * splits * rows * size));
    let partials = [&sums?, &stats?];
    encoder.dispatch(shader, &problem.buffers(), &partials, &params, splits * tiles);
    encoder.with_share([1, THREADS], |encoder| {
        encoder.dispatch(Merge(sizes), &partials, problem.outputs, &params, rows)
    });
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Sizes {
    variant: Variant,
    key_vec4s: usize,
    /// The threads side by side along a value: a power of two.
    columns: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct Decoding {
    sizes: Sizes,
    is_split: bool,
}

impl Shader for Decoding {
    const NAME: &str = "attention_decoding";
    type Params = Params;

    // Loads are clamped to their input and stores guarded by its sizes, none of which is 0. Workgroup memory is
    // indexed within THREADS, or by the vec4s of a key.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        (self.sizes.variant.source())
            .constant("KEY_VEC4S", self.sizes.key_vec4s)
            .constant("COLUMNS", self.sizes.columns)
            .flag("IS_SPLIT", self.is_split)
            .include(include_str!("decoding.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Merge(Sizes);

impl Shader for Merge {
    const NAME: &str = "attention_merge";
    type Params = Params;

    fn source(&self) -> Source {
        let Variant { dtype, extras, has_soft_cap, .. } = self.0.variant;
        Source::new()
            .constant("COLUMNS", self.0.columns)
            .flag("ADJUSTS_SCORES", extras.bias || has_soft_cap)
            .include(&include_str!("decoding_merge.wgsl").replace("DTYPE", &dtype.to_string()))
    }
}
