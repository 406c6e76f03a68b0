//! Attention on tensor cores.

use std::sync::Arc;

use super::problem::{Params, Problem, Variant, ranges};
use super::tiled;
use crate::Result;
use crate::backend::gpu::kernels::tensor_cores;
use crate::backend::gpu::runtime::{Capabilities, Encoder, TensorCores};
use crate::backend::gpu::shader::{Shader, Source};
use crate::backend::{self, Input};
use crate::ir::{Attention, AttentionPass, DType, Layout};

/// As in `tensor_core.wgsl`: the subgroups that own positions, and the blocks streamed a step.
const SUBGROUPS: usize = 4;
const STEP_BLOCKS: usize = 2;
/// A larger head would not fit in workgroup memory.
const MAX_BLOCKS: usize = 8;
/// The workgroup memory that the largest head takes.
const WORKGROUP_BYTES: usize = 30 << 10;
/// This kernel cannot split its loop over dispatches, so that must stay within lavapipe's limit.
const MAX_LOOP_LENGTH: usize = 1 << 19;
/// The pairs of a query and a key in one dispatch, for each multiprocessor.
const PAIRS_AT_ONCE: usize = 1 << 26;
/// The workgroups that find the amax of one head.
const AMAX_PARTS: usize = 8;

/// It chooses alike for all three passes, since the two kernels save different stats.
pub fn choose(problem: &Problem, capabilities: &Capabilities) -> Option<TensorCores> {
    capabilities.tensor_cores.filter(|cores| {
        let blocks = problem.blocks(cores.shape.block());
        problem.attention.may_round
            // Each row of scores needs a thread.
            && cores.min_subgroup >= cores.shape.m
            && blocks <= MAX_BLOCKS
            // The backward pass sums the gradients of keys and of values at once.
            && 2 * cores.shape.m * blocks * cores.shape.block() <= cores.max_sums
            && capabilities.workgroup_bytes >= WORKGROUP_BYTES
            && problem.queries.min(problem.keys) >= cores.shape.block()
            && problem.keys.max(problem.group_size() * problem.queries) <= MAX_LOOP_LENGTH
    })
}

pub fn encode(encoder: &mut Encoder, problem: &Problem, cores: TensorCores) -> Result<()> {
    let (variant, parts) = (problem.variant(), problem.batches * problem.key_heads * AMAX_PARTS);
    let amax = (variant.dtype != DType::F16).then(|| encoder.allocate(16 * parts)).transpose()?;
    let mut buffers = problem.buffers();
    if let Some(amax) = &amax {
        // It reads each input once, where attention reads them once for each tile.
        encoder.with_share([1, problem.queries.div_ceil(SUBGROUPS * cores.shape.m)], |encoder| {
            encoder.dispatch(Amax(variant), &buffers, &[amax], &problem.params(0..0), parts)
        });
        buffers.push(amax);
    }
    let (own, streamed) = (SUBGROUPS * cores.shape.m, STEP_BLOCKS * cores.shape.block());
    let (workgroups, steps) = problem.grid(own, streamed);
    let at_once =
        encoder.capabilities().multiprocessors * PAIRS_AT_ONCE.div_ceil(own * streamed * steps);
    for range in ranges(workgroups, at_once) {
        let shader = TensorCore { variant, cores, blocks: problem.blocks(cores.shape.block()) };
        let params = problem.params(range.clone());
        encoder.with_share([range.len(), workgroups], |encoder| {
            encoder.dispatch(shader, &buffers, problem.outputs, &params, range.len())
        });
    }
    Ok(())
}

/// Tests the forward pass, which uses every feature that the others do, though a driver may give those
/// another subgroup size. The scores grow along the keys, so it must rescale too.
pub fn passes_self_test(encoder: &mut Encoder, cores: TensorCores) -> Result<bool> {
    const TOLERANCE: f32 = 1e-2;
    tensor_cores::passes_self_test(encoder, "attention", |encoder| {
        let (positions, size) = (5 * cores.shape.block() + 3, cores.shape.block());
        let (count, layout) = (positions * size, Layout::dense(&[1, 1, positions, size]));
        let values = Vec::from_iter((0..count).map(|i| (i * i % 7 + i / size) as f32));
        let buffer = encoder.stream().upload(bytemuck::cast_slice(&values))?;
        let source = backend::Source::Buffer(Arc::new(buffer));
        let inputs =
            [(); 3].map(|()| Input { source: source.clone(), dtype: DType::F32, layout: &layout });
        let scale = (1.0 / count as f64).into();
        let attention =
            Attention { pass: AttentionPass::Forward, scale, causal_offset: 0, may_round: true };
        let [actual, expected] = [encoder.allocate(4 * count)?, encoder.allocate(4 * count)?];
        let stats = encoder.allocate(16 * positions)?;
        encode(encoder, &Problem::new(attention, &inputs, &[&actual, &stats]), cores)?;
        tiled::encode(encoder, &Problem::new(attention, &inputs, &[&expected, &stats]));
        let actual = encoder.read_floats(&actual, count)?;
        let mut pairs = actual.into_iter().zip(encoder.read_floats(&expected, count)?);
        Ok(pairs.all(|(actual, expected)| (actual - expected).abs() <= TOLERANCE * expected))
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Amax(Variant);

impl Shader for Amax {
    const NAME: &str = "attention_amax";
    type Params = Params;

    fn source(&self) -> Source {
        self.0.source().constant("AMAX_PARTS", AMAX_PARTS).include(include_str!("amax.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct TensorCore {
    variant: Variant,
    cores: TensorCores,
    blocks: usize,
}

impl Shader for TensorCore {
    const NAME: &str = "attention_tensor_core";
    type Params = Params;
    // Safe as the tiled kernel is. Workgroup memory is indexed by subgroups under SUBGROUPS, by lanes
    // under LANES, and by rows under STREAMED.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let Variant { pass, has_mask, dtype } = self.variant;
        let main = match pass {
            AttentionPass::Forward => include_str!("tensor_core_forward.wgsl"),
            AttentionPass::BackwardDq => include_str!("tensor_core_backward_dq.wgsl"),
            AttentionPass::BackwardDkDv => include_str!("tensor_core_backward_dkdv.wgsl"),
        };
        (self.variant.source())
            // As many as every subgroup has, but at most two for a row.
            .constant("LANES", self.cores.min_subgroup.min(2 * self.cores.shape.m))
            .flag("IS_F16", dtype == DType::F16)
            .constant("AMAX_PARTS", AMAX_PARTS)
            .constant("BLOCKS", self.blocks)
            .constant("AMAX_BINDING", pass.mask_input() + usize::from(has_mask) + 1)
            .tensor_cores(self.cores, [include_str!("tensor_core.wgsl"), main])
    }
}

#[cfg(test)]
mod tests;
