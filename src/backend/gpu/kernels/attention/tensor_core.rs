//! Attention on tensor cores.

use std::sync::Arc;

use super::problem::{AMAX_PARTS, Params, Problem, Variant, ranges};
use super::tiled;
use crate::Result;
use crate::backend::gpu::kernels::tensor_cores;
use crate::backend::gpu::runtime::{Capabilities, Encoder, TensorCores};
use crate::backend::gpu::shader::{Shader, Source};
use crate::backend::{self, Input};
use crate::ir::{Attention, AttentionPass, DType, Extras, Layout, Precision};

/// The subgroups that own positions.
const SUBGROUPS: usize = 4;
/// A larger head would not fit in workgroup memory.
const MAX_BLOCKS: usize = 8;
/// The workgroup memory that the largest head takes.
const WORKGROUP_BYTES: usize = 30 << 10;
/// This kernel cannot split its loop over dispatches, so that must stay within lavapipe's limit.
const MAX_LOOP_LENGTH: usize = 1 << 19;
/// The pairs of a query and a key in one dispatch, for each multiprocessor.
const PAIRS_AT_ONCE: usize = 1 << 26;
/// Those of a backward pass beside the extras: five operands, the amaxes and two outputs.
const OTHER_BINDINGS: usize = 8;
/// The fewest pairs, for each multiprocessor, that repay the split route's further dispatches.
const MIN_SPLIT_PAIRS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub cores: TensorCores,
    /// Whether each f32 is two f16, for its full accuracy.
    pub is_split: bool,
}

impl Route {
    /// It chooses alike for all passes, since the kernels save different stats.
    pub fn choose(
        attention: &Attention,
        [queries, values]: [&Layout; 2],
        capabilities: &Capabilities,
    ) -> Option<Self> {
        let (cores, precision) = (capabilities.tensor_cores?, attention.precision);
        let blocks = queries.inner_size().max(values.inner_size()).div_ceil(cores.shape.block());
        let (is_split, keys) = (precision == Precision::F32, values.shape[2]);
        let pairs = (queries.count() / queries.inner_size()).saturating_mul(keys);
        // Software imitates tensor cores slowly, so it uses them only when asked to.
        let splitting_pays =
            !capabilities.is_software && pairs >= MIN_SPLIT_PAIRS * capabilities.multiprocessors;
        let suits = (precision.may_round() || is_split && splitting_pays)
            && OTHER_BINDINGS + attention.extras.count() <= capabilities.bindings
            // Each row of scores needs a thread.
            && cores.min_subgroup >= cores.shape.m
            && blocks << usize::from(is_split) <= MAX_BLOCKS
            // The backward pass sums the gradients of keys and of values at once.
            && 2 * cores.shape.m * blocks * cores.shape.block() <= cores.max_sums >> usize::from(is_split)
            && capabilities.workgroup_bytes >= WORKGROUP_BYTES
            && queries.shape[2].min(keys) >= cores.shape.block()
            && keys.max(queries.shape[1] / values.shape[1] * queries.shape[2]) <= MAX_LOOP_LENGTH;
        suits.then_some(Self { cores, is_split })
    }

    /// The blocks streamed a step. Fewer leave room for more workgroups, unless the registers do not.
    fn step_blocks(self, pass: AttentionPass) -> usize {
        if self.is_split || !pass.owns_keys() { 1 } else { 2 }
    }

    /// f16 has all the bits of bf16, but not its range.
    fn has_fallback(self, dtype: DType) -> bool {
        self.is_split || dtype == DType::BF16
    }

    pub fn encode(self, encoder: &mut Encoder, problem: &Problem) -> Result<()> {
        let (variant, shape) = (problem.variant(), self.cores.shape);
        let (own, streamed) = (SUBGROUPS * shape.m, self.step_blocks(variant.pass) * shape.block());
        let parts = problem.batches * problem.key_heads * AMAX_PARTS;
        let extremes =
            (variant.dtype != DType::F16).then(|| encoder.allocate(32 * parts)).transpose()?;
        let mut buffers = problem.buffers();
        if let Some(extremes) = &extremes {
            let (shader, operands) =
                (Amax(Variant::plain(variant.pass, variant.dtype)), variant.pass.operands());
            // It reads each input once, where attention reads them once for each tile.
            encoder.with_share([1, problem.queries.div_ceil(own)], |encoder| {
                encoder.dispatch(
                    shader,
                    &buffers[..operands],
                    &[extremes],
                    &problem.params(0..0),
                    parts,
                )
            });
            buffers.push(extremes);
        }
        let (workgroups, steps) = problem.grid(own, streamed);
        let at_once =
            encoder.capabilities().multiprocessors * PAIRS_AT_ONCE.div_ceil(own * streamed * steps);
        let is_loss_scaled = problem.attention.precision == Precision::Mixed;
        let shader = TensorCore {
            variant,
            route: self,
            blocks: problem.blocks(shape.block()),
            is_loss_scaled,
        };
        for range in ranges(workgroups, at_once) {
            let params = problem.params(range.clone());
            encoder.with_share([range.len(), workgroups], |encoder| {
                encoder.dispatch(shader, &buffers, problem.outputs, &params, range.len())
            });
        }
        if let Some(extremes) = extremes.as_ref().filter(|_| self.has_fallback(variant.dtype)) {
            tiled::encode_fallback(encoder, problem, extremes);
        }
        Ok(())
    }

    /// Tests the forward pass, which uses every feature that the others do, though a driver may give those
    /// another subgroup size. The scores grow along the keys, so it must rescale too.
    pub fn passes_self_test(self, encoder: &mut Encoder) -> Result<bool> {
        let (work, tolerance) =
            if self.is_split { ("attention in f32", 2e-5) } else { ("attention", 1e-2) };
        tensor_cores::passes_self_test(encoder, work, |encoder| {
            let (positions, size) = (5 * self.cores.shape.block() + 3, self.cores.shape.block());
            let (count, layout) = (positions * size, Layout::dense(&[1, 1, positions, size]));
            let values =
                Vec::from_iter((0..count).map(|i| (1 + i * i % 7 + i / size) as f32 / 1.1));
            let buffer = encoder.stream().upload(bytemuck::cast_slice(&values))?;
            let source = backend::Source::Buffer(Arc::new(buffer));
            let sources =
                [source.clone(), source.clone(), source, backend::Source::Constant(0.into())];
            let inputs = sources.map(|source| Input { source, dtype: DType::F32, layout: &layout });
            let attention = Attention {
                pass: AttentionPass::Forward,
                scale: (1.0 / count as f64).into(),
                window: [Attention::UNLIMITED, 0],
                soft_cap: None,
                has_dropout: false,
                extras: Extras::default(),
                precision: Precision::Fast,
            };
            let [actual, expected] = [encoder.allocate(4 * count)?, encoder.allocate(4 * count)?];
            let (stats, capabilities) = (encoder.allocate(16 * positions)?, encoder.capabilities());
            self.encode(
                encoder,
                &Problem::new(attention, &inputs, &[&actual, &stats], capabilities),
            )?;
            tiled::encode(
                encoder,
                &Problem::new(attention, &inputs, &[&expected, &stats], capabilities),
            );
            let actual = encoder.read_floats(&actual, count)?;
            let mut pairs = actual.into_iter().zip(encoder.read_floats(&expected, count)?);
            Ok(pairs.all(|(actual, expected)| (actual - expected).abs() <= tolerance * expected))
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Amax(Variant);

impl Shader for Amax {
    const NAME: &str = "attention_amax";
    type Params = Params;

    fn source(&self) -> Source {
        self.0.common_source().constant("AMAX_PARTS", AMAX_PARTS).include(include_str!("amax.wgsl"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TensorCore {
    variant: Variant,
    route: Route,
    blocks: usize,
    is_loss_scaled: bool,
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
        let Variant { pass, dtype, .. } = self.variant;
        let main = match pass {
            AttentionPass::Forward => include_str!("tensor_core_forward.wgsl"),
            AttentionPass::BackwardDq => include_str!("tensor_core_backward_dq.wgsl"),
            _ => include_str!("tensor_core_backward_dkdv.wgsl"),
        };
        let (Route { cores, is_split }, source) = (self.route, self.variant.source());
        let has_fallback = self.route.has_fallback(dtype);
        (if dtype == DType::F16 {
            source.flag("HAS_FALLBACK", false)
        } else {
            source.ranges(dtype, has_fallback)
        })
        // As many as every subgroup has, but at most two for a row.
        .constant("LANES", cores.min_subgroup.min(2 * cores.shape.m))
        .flag("IS_F16", dtype == DType::F16)
        .flag("IS_SPLIT", is_split)
        .flag("IS_LOSS_SCALED", self.is_loss_scaled)
        .constant("PARTS", 1 + usize::from(is_split))
        .constant("STEP_BLOCKS", self.route.step_blocks(pass))
        .constant("SUBGROUPS", SUBGROUPS)
        .constant("BLOCKS", self.blocks)
        .tensor_cores(cores, [include_str!("tensor_core.wgsl"), main])
    }
}

#[cfg(test)]
mod tests;
