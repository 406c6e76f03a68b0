//! Attention that never stores its scores.

use super::{Layout, Scalar};

/// The inputs have the axes `[batch, heads, positions, size]`.
/// They are the queries, keys and values; for a backward pass the output's gradient and the stats; and
/// last an i32 mask over queries and keys, if there is one, any of whose sizes may be 1. Keys and values
/// may have fewer heads, each of which serves a group of neighbouring query heads.
/// The stats are f32. The other floats have one dtype.
///
/// The outputs have the axes `[batch, positions, heads, size]`, so that joining the heads copies nothing.
///
/// A query's four stats are its greatest product with a key, before scaling; the sum of its
/// exponentials, which is 0 if it sees no key; and, for a backward pass, its output · gradient twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    pub pass: AttentionPass,
    pub scale: Scalar,
    /// Query `i` sees no key past `i + causal_offset`. At most the number of keys.
    pub causal_offset: usize,
    /// Whether the operands of its products may be rounded to f16, for tensor cores. The first two stats
    /// then serve only a backward pass that may round too.
    pub may_round: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AttentionPass {
    /// Gives the output and the stats.
    Forward,
    /// Gives the queries' gradient.
    BackwardDq,
    /// Gives the keys' and the values' gradients.
    BackwardDkDv,
}

impl Attention {
    /// For each query. They share one buffer, which keeps a backward pass within WebGPU's eight.
    pub const STATS: usize = 4;

    /// Whether the greatest product is also the greatest score, as an online softmax assumes.
    pub fn has_positive_scale(&self) -> bool {
        self.scale.to_f32().is_normal() && self.scale.to_f32() > 0.0
    }

    /// The strides of an input, with 0 for the axes that it is broadcast along.
    pub fn strides(input: &Layout) -> [isize; 4] {
        std::array::from_fn(|axis| input.broadcast_stride(axis))
    }
}

impl AttentionPass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "attention",
            Self::BackwardDq => "attention_backward_dq",
            Self::BackwardDkDv => "attention_backward_dkdv",
        }
    }

    /// Where the mask is among the inputs.
    pub fn mask_input(self) -> usize {
        if self == Self::Forward { 3 } else { 5 }
    }
}
