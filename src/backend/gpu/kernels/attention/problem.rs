//! One pass of attention, as both of its kernels see it.

use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::Input;
use crate::backend::gpu::runtime::GpuBuffer;
use crate::backend::gpu::shader::{Array, Source, Strided, params};
use crate::ir::{Attention, AttentionPass, DType};

params! {
    pub struct Params {
        batches: usize,
        heads: usize,
        /// The query heads that share a head of keys.
        group_size: usize,
        queries: usize,
        keys: usize,
        key_vec4s: usize,
        value_vec4s: usize,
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

pub struct Problem<'a> {
    pub attention: Attention,
    pub inputs: &'a [Input<'a>],
    pub outputs: &'a [&'a GpuBuffer],
    pub batches: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// Of a key, and of a value.
    head_sizes: [usize; 2],
}

impl<'a> Problem<'a> {
    pub fn new(attention: Attention, inputs: &'a [Input], outputs: &'a [&GpuBuffer]) -> Self {
        let shape = |input: usize| std::array::from_fn(|axis| inputs[input].layout.shape[axis]);
        let ([batches, heads, queries, key_size], [_, key_heads, keys, value_size]) =
            (shape(0), shape(2));
        let head_sizes = [key_size, value_size];
        Self { attention, inputs, outputs, batches, heads, key_heads, queries, keys, head_sizes }
    }

    pub fn group_size(&self) -> usize {
        self.heads / self.key_heads
    }

    pub fn blocks(&self, width: usize) -> usize {
        self.head_sizes[0].max(self.head_sizes[1]).div_ceil(width)
    }

    /// The number of workgroups, if each owns `own` positions, and their steps of `streamed` positions.
    pub fn grid(&self, own: usize, streamed: usize) -> (usize, usize) {
        let (tiles, steps) = match self.attention.pass {
            AttentionPass::BackwardDkDv => (
                self.key_heads * self.keys.div_ceil(own),
                self.group_size() * self.queries.div_ceil(streamed),
            ),
            _ => (self.heads * self.queries.div_ceil(own), self.keys.div_ceil(streamed)),
        };
        (self.batches * tiles, steps)
    }

    fn mask(&self) -> Option<&Input<'a>> {
        self.inputs.get(self.attention.pass.mask_input())
    }

    pub fn variant(&self) -> Variant {
        let (pass, dtype) = (self.attention.pass, self.inputs[0].dtype);
        Variant { pass, has_mask: self.mask().is_some(), dtype }
    }

    pub fn buffers(&self) -> SmallVec<[&'a GpuBuffer; 7]> {
        self.inputs.iter().map(Input::gpu_buffer).collect()
    }

    pub fn params(&self, range: Range<usize>) -> Params {
        let view = |(index, Input { layout, .. }): (usize, &Input)| {
            let unit = if index == self.attention.pass.mask_input() { 1 } else { 4 };
            let strides = Attention::strides(layout).map(|stride| stride / unit as isize);
            Strided::new(layout.offset / unit, strides)
        };
        Params {
            batches: self.batches,
            heads: self.heads,
            group_size: self.group_size(),
            queries: self.queries,
            keys: self.keys,
            key_vec4s: self.head_sizes[0] / 4,
            value_vec4s: self.head_sizes[1] / 4,
            causal_offset: self.attention.causal_offset,
            first: range.start,
            end: range.end,
            mask_key_stride: self.mask().map_or(0, |mask| Attention::strides(mask.layout)[3]),
            scale: self.attention.scale.to_f32(),
            views: self.inputs.iter().enumerate().map(view).collect(),
        }
    }
}

/// Cuts `0..count` into the ranges of several dispatches.
pub fn ranges(count: usize, at_once: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(at_once).map(move |first| first..count.min(first + at_once))
}

/// The choices of `common.wgsl`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    pub pass: AttentionPass,
    pub has_mask: bool,
    pub dtype: DType,
}

impl Variant {
    pub fn source(self) -> Source {
        Source::new()
            .constant("MASK", self.pass.mask_input())
            .flag("HAS_MASK", self.has_mask)
            .flag("IS_BACKWARD", self.pass != AttentionPass::Forward)
            .include(&include_str!("common.wgsl").replace("DTYPE", &self.dtype.to_string()))
    }
}
