//! Attention's three passes, in f32 or on tensor cores.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::tensor_cores;
use crate::Result;
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer, TensorCores};
use crate::backend::gpu::shader::{Array, Shader, Source, Strided, params};
use crate::backend::{self, Input};
use crate::ir::{Attention, AttentionPass, DType, Layout};

/// As in `attention_tiles.wgsl`: the positions of a workgroup, those of a step, and the columns of a block.
const OWN: usize = 32;
const OTHERS: usize = 64;
/// The steps of one dispatch. Lavapipe cuts longer loops short, and a desktop's watchdog long kernels.
const STEPS_IN_SOFTWARE: usize = 64;
const STEPS: usize = 256;
/// A whole slab of products.
const UNROLL: usize = 8;

/// As in `attention_fragments.wgsl`: the fragments of a workgroup's positions, and of a step.
const OWN_FRAGMENTS: usize = 4;
const STEP_FRAGMENTS: usize = 2;
/// The sums of a larger head would not fit a subgroup's registers.
const MAX_BLOCKS: usize = 8;
/// The workgroup memory that those take.
const FRAGMENTS_BYTES: usize = 30 << 10;
/// On tensor cores a walk cannot be cut, so it must stay within lavapipe's loop limit.
const MAX_WALK: usize = 1 << 19;
/// The pairs of positions that one dispatch takes there, for each multiprocessor.
const PAIRS_AT_ONCE: usize = 1 << 26;
/// The workgroups that find the peaks of one head.
const PEAK_PARTS: usize = 8;

params! {
    struct Params {
        batches: usize,
        heads: usize,
        /// The query heads that share a head of keys.
        group: usize,
        queries: usize,
        keys: usize,
        key_quads: usize,
        value_quads: usize,
        causal_offset: usize,
        /// This dispatch's range of the work: steps in f32, and workgroups on tensor cores.
        first: usize,
        end: usize,
        mask_key_stride: isize,
        scale: f32,
        /// Each input's offset, and its strides between batches, heads and positions: in vec4s, but the
        /// mask's in elements.
        views: Array<Strided> [6],
    }
}

pub(super) fn encode(
    encoder: &mut Encoder,
    attention: Attention,
    inputs: &[Input],
    outputs: &[&GpuBuffer],
) -> Result<()> {
    let problem = Problem::new(attention, inputs, outputs);
    match problem.tensor_cores(encoder.capabilities()) {
        Some(cores) if is_trusted(encoder, cores)? => problem.in_fragments(encoder, cores)?,
        _ => problem.in_tiles(encoder),
    }
    Ok(())
}

struct Problem<'a> {
    attention: Attention,
    inputs: &'a [Input<'a>],
    outputs: &'a [&'a GpuBuffer],
    batches: usize,
    heads: usize,
    key_heads: usize,
    queries: usize,
    keys: usize,
    key_size: usize,
    value_size: usize,
}

impl<'a> Problem<'a> {
    fn new(attention: Attention, inputs: &'a [Input<'a>], outputs: &'a [&'a GpuBuffer]) -> Self {
        let shape = |input: usize| std::array::from_fn(|axis| inputs[input].layout.shape[axis]);
        let ([batches, heads, queries, key_size], [_, key_heads, keys, value_size]) =
            (shape(0), shape(2));
        Self {
            attention,
            inputs,
            outputs,
            batches,
            heads,
            key_heads,
            queries,
            keys,
            key_size,
            value_size,
        }
    }

    fn group(&self) -> usize {
        self.heads / self.key_heads
    }

    fn blocks(&self, width: usize) -> usize {
        self.key_size.max(self.value_size).div_ceil(width)
    }

    /// The same for all three passes, since the stats of one route mean nothing to the other.
    fn tensor_cores(&self, capabilities: &Capabilities) -> Option<TensorCores> {
        capabilities.tensor_cores.filter(|cores| {
            self.attention.may_round
                && cores.is_subgroup_exact
                && [cores.fragment, 2 * cores.fragment].contains(&cores.subgroup)
                && self.blocks(cores.fragment) <= MAX_BLOCKS
                && capabilities.workgroup_bytes >= FRAGMENTS_BYTES
                && self.queries.min(self.keys) >= cores.fragment
                && self.keys.max(self.group() * self.queries) <= MAX_WALK
        })
    }

    /// The workgroups that own `own` positions each, and the steps of `others` that each takes.
    fn grid(&self, own: usize, others: usize) -> (usize, usize) {
        let (tiles, steps) = match self.attention.pass {
            AttentionPass::BackwardDkDv => (
                self.key_heads * self.keys.div_ceil(own),
                self.group() * self.queries.div_ceil(others),
            ),
            _ => (self.heads * self.queries.div_ceil(own), self.keys.div_ceil(others)),
        };
        (self.batches * tiles, steps)
    }

    fn in_tiles(&self, encoder: &mut Encoder) {
        let is_software = encoder.capabilities().is_software;
        let (groups, steps) = self.grid(OWN, OTHERS);
        for share in shares(steps, if is_software { STEPS_IN_SOFTWARE } else { STEPS }) {
            let unroll = if is_software { 1 } else { UNROLL };
            let shader = Tiles { variant: self.variant(), blocks: self.blocks(OTHERS), unroll };
            encoder.dispatch(shader, &self.buffers(), self.outputs, &self.params(share), groups);
        }
    }

    fn in_fragments(&self, encoder: &mut Encoder, cores: TensorCores) -> Result<()> {
        let (variant, parts) = (self.variant(), self.batches * self.key_heads * PEAK_PARTS);
        let peaks = (!variant.in_halves).then(|| encoder.allocate(16 * parts)).transpose()?;
        let mut buffers = self.buffers();
        if let Some(peaks) = &peaks {
            encoder.dispatch(Peaks(variant), &buffers, &[peaks], &self.params(0..0), parts);
            buffers.push(peaks);
        }
        let (own, others) = (OWN_FRAGMENTS * cores.fragment, STEP_FRAGMENTS * cores.fragment);
        let (groups, steps) = self.grid(own, others);
        let at_once =
            encoder.capabilities().multiprocessors * PAIRS_AT_ONCE.div_ceil(own * others * steps);
        for share in shares(groups, at_once) {
            let shader = Fragments { variant, cores, blocks: self.blocks(cores.fragment) };
            encoder.dispatch(
                shader,
                &buffers,
                self.outputs,
                &self.params(share.clone()),
                share.len(),
            );
        }
        Ok(())
    }

    fn mask(&self) -> Option<&Input<'a>> {
        self.inputs.get(self.attention.pass.mask_input())
    }

    fn variant(&self) -> Variant {
        let in_halves = self.inputs[0].dtype == DType::F16;
        Variant { pass: self.attention.pass, has_mask: self.mask().is_some(), in_halves }
    }

    fn buffers(&self) -> SmallVec<[&'a GpuBuffer; 7]> {
        self.inputs.iter().map(Input::gpu_buffer).collect()
    }

    fn params(&self, range: Range<usize>) -> Params {
        let view = |(index, Input { layout, .. }): (usize, &Input)| {
            let unit = if index == self.attention.pass.mask_input() { 1 } else { 4 };
            let strides = Attention::strides(layout).map(|stride| stride / unit as isize);
            Strided::new(layout.offset / unit, strides)
        };
        Params {
            batches: self.batches,
            heads: self.heads,
            group: self.group(),
            queries: self.queries,
            keys: self.keys,
            key_quads: self.key_size / 4,
            value_quads: self.value_size / 4,
            causal_offset: self.attention.causal_offset,
            first: range.start,
            end: range.end,
            mask_key_stride: self.mask().map_or(0, |mask| Attention::strides(mask.layout)[3]),
            scale: self.attention.scale.to_f32(),
            views: self.inputs.iter().enumerate().map(view).collect(),
        }
    }
}

fn shares(count: usize, at_once: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(at_once).map(move |first| first..count.min(first + at_once))
}

/// The forward pass uses all that the others do. Its scores grow along the keys, so it rescales too.
fn is_trusted(encoder: &mut Encoder, cores: TensorCores) -> Result<bool> {
    const TOLERANCE: f32 = 1e-2;
    tensor_cores::is_trusted(encoder, "attention", |encoder| {
        let (positions, size) = (5 * cores.fragment + 3, cores.fragment);
        let (count, layout) = (positions * size, Layout::dense(&[1, 1, positions, size]));
        let values = Vec::from_iter((0..count).map(|i| (i * i % 7 + i / size) as f32));
        let source = backend::Source::Buffer(Arc::new(
            encoder.stream().upload(bytemuck::cast_slice(&values))?,
        ));
        let inputs =
            [(); 3].map(|()| Input { source: source.clone(), dtype: DType::F32, layout: &layout });
        let scale = (1.0 / count as f64).into();
        let attention =
            Attention { pass: AttentionPass::Forward, scale, causal_offset: 0, may_round: true };
        let [actual, expected, stats] = [
            encoder.allocate(4 * count)?,
            encoder.allocate(4 * count)?,
            encoder.allocate(16 * positions)?,
        ];
        Problem::new(attention, &inputs, &[&actual, &stats]).in_fragments(encoder, cores)?;
        Problem::new(attention, &inputs, &[&expected, &stats]).in_tiles(encoder);
        let pairs = encoder
            .read_floats(&actual, count)?
            .into_iter()
            .zip(encoder.read_floats(&expected, count)?);
        Ok({ pairs }.all(|(actual, expected)| (actual - expected).abs() <= TOLERANCE * expected))
    })
}

/// The choices of `attention.wgsl`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Variant {
    pass: AttentionPass,
    has_mask: bool,
    in_halves: bool,
}

impl Variant {
    fn source(self) -> Source {
        Source::new()
            .constant("MASK", self.pass.mask_input())
            .constant("PEAK_PARTS", PEAK_PARTS)
            .flag("HAS_MASK", self.has_mask)
            .flag("HALVES", self.in_halves)
            .flag("IS_BACKWARD", self.pass != AttentionPass::Forward)
            .include(include_str!("common.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Tiles {
    variant: Variant,
    blocks: usize,
    unroll: usize,
}

impl Shader for Tiles {
    const NAME: &str = "attention";
    type Params = Params;
    // Loads are clamped to their input and stores guarded by `address_of`. Each loop counts to a size,
    // and the divisors are sizes, none of which is 0.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        (self.variant.source())
            .constant("BLOCKS", self.blocks)
            .constant("UNROLL", self.unroll)
            .include(include_str!("tiled.wgsl"))
            .include(match self.variant.pass {
                AttentionPass::Forward => include_str!("tiled_forward.wgsl"),
                AttentionPass::BackwardDq => include_str!("tiled_backward_dq.wgsl"),
                AttentionPass::BackwardDkDv => include_str!("tiled_backward_dkdv.wgsl"),
            })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Peaks(Variant);

impl Shader for Peaks {
    const NAME: &str = "attention_peaks";
    type Params = Params;

    fn source(&self) -> Source {
        self.0.source().include(include_str!("amax.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Fragments {
    variant: Variant,
    cores: TensorCores,
    blocks: usize,
}

impl Shader for Fragments {
    const NAME: &str = "attention_tensor_core";
    type Params = Params;
    // As for the tiles. Workgroup memory is indexed by subgroup and lane, whose numbers are exact.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let Variant { pass, has_mask, .. } = self.variant;
        (self.variant.source())
            .fragments(self.cores)
            .constant("BLOCKS", self.blocks)
            .constant("PEAKS_BINDING", pass.mask_input() + usize::from(has_mask) + 1)
            .include(include_str!("tensor_core.wgsl"))
            .include(match pass {
                AttentionPass::Forward => include_str!("tensor_core_forward.wgsl"),
                AttentionPass::BackwardDq => include_str!("tensor_core_backward_dq.wgsl"),
                AttentionPass::BackwardDkDv => include_str!("tensor_core_backward_dkdv.wgsl"),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::open_with_tensor_cores;
    use super::*;

    /// Otherwise every other test would pass, on the plain kernels.
    #[test]
    fn tensor_cores_pass_their_trial() {
        let Some((gpu, cores)) = open_with_tensor_cores() else { return };
        assert!(!cores.is_subgroup_exact || is_trusted(&mut Encoder::new(&gpu), cores).unwrap());
    }
}
