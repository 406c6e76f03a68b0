//! Attention that never stores its scores.

use std::ops::Range;

use super::{Layout, Precision, Scalar};

/// The inputs have the axes `[batch, heads, positions, size]`. They are the queries, keys and values; for a
/// backward pass the output's gradient and the stats; then those of [`Extras`] that it has. Keys and values
/// may have fewer heads, each of which serves a group of neighbouring query heads. The stats and the bias are
/// f32, and the other floats have one dtype.
///
/// Constants follow, so that one plan serves all their values: the position of the first query among the
/// keys, and the four of any [`Dropout`](super::Dropout), which draws for the weights in row-major order.
///
/// The outputs have the axes `[batch, positions, heads, size]`, so that joining the heads copies nothing.
///
/// A query's four stats are its greatest score, which is left unscaled unless [`Self::adjusts_scores`]; the
/// sum of its exponentials, which is 0 if it sees no key; and, for a backward pass, its output · gradient twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    pub pass: AttentionPass,
    pub scale: Scalar,
    /// How many keys before its own position a query sees, and how many after.
    pub window: [u32; 2],
    /// A scaled product becomes `cap · tanh(product / cap)`, before the bias is added.
    pub soft_cap: Option<Scalar>,
    pub has_dropout: bool,
    pub extras: Extras<bool>,
    /// From `Fast` on, the operands of its products may be rounded to f16, and the first two stats serve only
    /// a backward pass of the same precision. In `Mixed`, a loss scaler keeps the gradients in f16's range.
    pub precision: Precision,
}

/// The optional inputs, in their order. Any of their sizes may be 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Extras<T> {
    /// `[batch, heads, queries, keys]`, to add to the scores.
    pub bias: T,
    /// `[batch, heads, owned positions, words]` of i32, with a bit for each position of the other side, from
    /// the lowest bit on. It is set where the query sees the key.
    pub mask: T,
    /// `[batch, 1, keys, 2]` of dense i32: where each position's document starts, and where it ends. A query
    /// sees only the document at its own position.
    pub documents: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AttentionPass {
    /// Gives the output and the stats.
    Forward,
    /// Gives the queries' gradient.
    BackwardDq,
    /// Gives the keys' and the values' gradients.
    BackwardDkDv,
    /// Gives the scores' gradient, with their axes, and summed along those of the first three that have size 1.
    BackwardBias,
}

impl Attention {
    /// For each query. They share one buffer, which keeps a backward pass within WebGPU's eight.
    pub const STATS: usize = 4;
    pub const MASK_BITS: usize = 32;
    /// As a side of the window.
    pub const UNLIMITED: u32 = u32::MAX;

    /// Whether the greatest product is also the greatest score, as an online softmax assumes.
    pub fn has_positive_scale(&self) -> bool {
        self.scale.to_f32().is_normal() && self.scale.to_f32() > 0.0
    }

    /// Whether a score is more than a scaled product.
    pub fn adjusts_scores(&self) -> bool {
        self.soft_cap.is_some() || self.extras.bias
    }

    /// Query `i` sees at most the keys at `i` plus these.
    pub fn band(&self, first_query: usize, [queries, keys]: [usize; 2]) -> Range<isize> {
        let [before, after] = self.window.map(|side| match side {
            Self::UNLIMITED => i128::from(u64::MAX) << 1,
            _ => side.into(),
        });
        let within =
            |offset: i128| (first_query as i128 + offset).clamp(-(queries as i128), keys as i128);
        within(-before) as isize..within(after + 1) as isize
    }

    /// The extras among `inputs`, and the constants.
    pub fn extras_of<'a, T>(&self, inputs: &'a [T]) -> (Extras<Option<&'a T>>, &'a [T]) {
        self.extras.taken_from(&inputs[self.pass.operands()..])
    }

    /// The strides of an input, with 0 for the axes that it is broadcast along.
    pub fn strides(input: &Layout) -> [isize; 4] {
        std::array::from_fn(|axis| input.broadcast_stride(axis))
    }
}

impl<T> Extras<T> {
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Extras<U> {
        Extras { bias: f(self.bias), mask: f(self.mask), documents: f(self.documents) }
    }

    pub fn in_order(self) -> [T; 3] {
        [self.bias, self.mask, self.documents]
    }
}

impl Extras<bool> {
    pub fn count(self) -> usize {
        self.in_order().into_iter().map(usize::from).sum()
    }

    /// Those that `inputs` start with, and the rest.
    pub fn taken_from<T>(self, inputs: &[T]) -> (Extras<Option<&T>>, &[T]) {
        let mut rest = inputs.iter();
        (self.map(|has| if has { rest.next() } else { None }), rest.as_slice())
    }
}

impl AttentionPass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "attention",
            Self::BackwardDq => "attention_backward_dq",
            Self::BackwardDkDv => "attention_backward_dkdv",
            Self::BackwardBias => "attention_backward_bias",
        }
    }

    /// The inputs before the extras.
    pub fn operands(self) -> usize {
        if self == Self::Forward { 3 } else { 5 }
    }

    /// Whether its work is divided by keys, each with all the queries, and not the other way round.
    pub fn owns_keys(self) -> bool {
        matches!(self, Self::BackwardDkDv | Self::BackwardBias)
    }
}
