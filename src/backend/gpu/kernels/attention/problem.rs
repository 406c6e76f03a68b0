//! One pass of attention, as all of its kernels see it.

use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::Input;
use crate::backend::attention::AttentionArguments;
use crate::backend::gpu::runtime::{Capabilities, GpuBuffer};
use crate::backend::gpu::shader::{Array, Source, Strided, params};
use crate::ir::{Attention, AttentionPass, DType, Extras};

/// The workgroups that find the extremes of one head.
pub const AMAX_PARTS: usize = 8;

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
        first_query: usize,
        /// Query `i` sees at most the keys from `i` plus the first, up to `i` plus the second. They are signed.
        band: [usize; 2],
        /// This dispatch's range of the work, in its kernel's own unit.
        first: usize,
        end: usize,
        scale: f32,
        soft_cap: f32,
        /// The last strides of those inputs.
        bias_stride: isize,
        mask_stride: isize,
        seed: u64,
        counter: u64,
        dropout_threshold: u32,
        dropout_factor: f32,
        /// The shape of the bias's gradient.
        bias_sizes: [usize; 4],
        /// Each input's offset, and its strides between batches, heads and positions: in vec4s, but the
        /// extras' in elements. An input has the same place in every pass.
        views: Array<Strided> [8],
    }
}

#[derive(Clone)]
pub struct Problem<'a> {
    pub attention: Attention,
    /// Those before the extras.
    operands: &'a [Input<'a>],
    arguments: AttentionArguments<'a>,
    pub outputs: &'a [&'a GpuBuffer],
    /// What `amax.wgsl` has found, for a kernel that reads it.
    pub extremes: Option<&'a GpuBuffer>,
    pub batches: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// Of a key, and of a value.
    pub head_sizes: [usize; 2],
    has_u64: bool,
}

impl<'a> Problem<'a> {
    pub fn new(
        attention: Attention,
        inputs: &'a [Input],
        outputs: &'a [&GpuBuffer],
        capabilities: &Capabilities,
    ) -> Self {
        let shape = |input: usize| std::array::from_fn(|axis| inputs[input].layout.shape[axis]);
        let ([batches, heads, queries, key_size], [_, key_heads, keys, value_size]) =
            (shape(0), shape(2));
        Self {
            attention,
            operands: &inputs[..attention.pass.operands()],
            arguments: AttentionArguments::new(&attention, inputs),
            outputs,
            extremes: None,
            batches,
            heads,
            key_heads,
            queries,
            keys,
            head_sizes: [key_size, value_size],
            has_u64: capabilities.has_u64,
        }
    }

    pub fn group_size(&self) -> usize {
        self.heads / self.key_heads
    }

    pub fn blocks(&self, width: usize) -> usize {
        self.head_sizes[0].max(self.head_sizes[1]).div_ceil(width)
    }

    /// The keys that some query may see.
    pub fn seen_keys(&self) -> Range<usize> {
        let Range { start, end } = self.arguments.band;
        start.max(0) as usize..(self.queries - 1).saturating_add_signed(end).min(self.keys)
    }

    /// The number of workgroups, if each owns `own` positions, and their steps of `streamed` positions.
    pub fn grid(&self, own: usize, streamed: usize) -> (usize, usize) {
        let (tiles, steps) = match self.attention.pass.owns_keys() {
            true => (
                self.key_heads * self.keys.div_ceil(own),
                self.group_size() * self.queries.div_ceil(streamed),
            ),
            false => (self.heads * self.queries.div_ceil(own), self.keys.div_ceil(streamed)),
        };
        (self.batches * tiles, steps)
    }

    pub fn variant(&self) -> Variant {
        let Attention { pass, extras, has_dropout, soft_cap, .. } = self.attention;
        let (dtype, has_soft_cap) = (self.operands[0].dtype, soft_cap.is_some());
        Variant { pass, dtype, extras, has_soft_cap, has_dropout, has_u64: self.has_u64 }
    }

    pub fn buffers(&self) -> SmallVec<[&'a GpuBuffer; 9]> {
        let extras = self.arguments.extras.in_order().into_iter().flatten();
        self.operands.iter().chain(extras).map(Input::gpu_buffer).chain(self.extremes).collect()
    }

    pub fn params(&self, range: Range<usize>) -> Params {
        let AttentionArguments { extras, first_query, ref band, dropout } = self.arguments;
        let view = |input: Option<&Input>, unit: usize| {
            let (offset, strides) = input.map_or_else(Default::default, |own| {
                (own.layout.offset, Attention::strides(own.layout))
            });
            Strided::new(offset / unit, strides.map(|stride| stride / unit as isize))
        };
        let operands =
            (0..AttentionPass::BackwardDq.operands()).map(|at| view(self.operands.get(at), 4));
        let last_strides =
            extras.map(|extra| extra.map_or(0, |own| own.layout.broadcast_stride(3)));
        let dropout = dropout.unwrap_or_default();
        Params {
            batches: self.batches,
            heads: self.heads,
            group_size: self.group_size(),
            queries: self.queries,
            keys: self.keys,
            key_vec4s: self.head_sizes[0] / 4,
            value_vec4s: self.head_sizes[1] / 4,
            first_query,
            band: [band.start as usize, band.end as usize],
            first: range.start,
            end: range.end,
            scale: self.attention.scale.to_f32(),
            soft_cap: self.attention.soft_cap.map_or(0.0, |cap| cap.to_f32()),
            bias_stride: last_strides.bias,
            mask_stride: last_strides.mask,
            seed: dropout.seed,
            counter: dropout.counter,
            dropout_threshold: dropout.threshold,
            dropout_factor: dropout.factor as f32,
            bias_sizes: [0; 4],
            views: operands.chain(extras.in_order().map(|extra| view(extra, 1))).collect(),
        }
    }
}

/// Cuts `0..count` into the ranges of several dispatches.
pub fn ranges(count: usize, at_once: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(at_once).map(move |first| first..count.min(first + at_once))
}

/// The choices of `common.wgsl` and `options.wgsl`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    pub pass: AttentionPass,
    pub dtype: DType,
    pub extras: Extras<bool>,
    pub has_soft_cap: bool,
    pub has_dropout: bool,
    pub has_u64: bool,
}

impl Variant {
    pub fn plain(pass: AttentionPass, dtype: DType) -> Self {
        Self {
            pass,
            dtype,
            extras: Extras::default(),
            has_soft_cap: false,
            has_dropout: false,
            has_u64: false,
        }
    }

    /// For a shader that reads only the operands.
    pub fn common_source(self) -> Source {
        Source::new()
            .flag("IS_BACKWARD", self.pass != AttentionPass::Forward)
            .include(&include_str!("common.wgsl").replace("DTYPE", &self.dtype.to_string()))
    }

    pub fn source(self) -> Source {
        let (mut source, mut binding) = (self.common_source(), 1 + self.pass.operands());
        for (name, is_present) in
            ["BIAS", "MASK", "DOCUMENTS"].into_iter().zip(self.extras.in_order())
        {
            source = source
                .flag(&format!("HAS_{name}"), is_present)
                .constant(&format!("{name}_BINDING"), binding);
            binding += usize::from(is_present);
        }
        (if self.has_dropout { source.philox(self.has_u64) } else { source })
            .constant("FIRST_KERNEL_BINDING", binding)
            .flag("OWNS_KEYS", self.pass.owns_keys())
            .flag("HAS_SOFT_CAP", self.has_soft_cap)
            .flag("HAS_DROPOUT", self.has_dropout)
            .include(include_str!("options.wgsl"))
    }
}

impl Source {
    /// Includes `ranges.wgsl`.
    pub(super) fn ranges(self, dtype: DType, has_fallback: bool) -> Self {
        self.constant("AMAX_PARTS", AMAX_PARTS)
            .constant("MAX_SCORE_EXPONENT", if dtype == DType::F32 { 13 } else { 21 })
            .flag("HAS_FALLBACK", has_fallback)
            .include(include_str!("ranges.wgsl"))
    }
}
