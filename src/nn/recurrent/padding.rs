//! Sequences of unequal length in one batch.

use std::borrow::Borrow;

use crate::ir::{Cell, Kind};
use crate::tensor::Site;
use crate::{Number, Tensor};

/// Sequences `[length, ..]` as one batch `[longest, batch, ..]`, or `[batch, longest, ..]`, with `value` after each one's
/// end.
#[track_caller]
pub fn pad_sequence(
    sequences: &[impl Borrow<Tensor>],
    batch_first: bool,
    value: impl Number,
) -> Tensor {
    const OP: &str = "pad_sequence";
    let _site = Site::of(OP).enter();
    let Some(first) = sequences.first().map(Borrow::borrow) else {
        mistake!(Value, "{OP}: there are no tensors")
    };
    for sequence in sequences.iter().map(Borrow::borrow) {
        first.expect_same_dtype(OP, sequence);
        sequence.expect_axes(OP, 1);
        let (a, b) = (first.shape(), sequence.shape());
        check_shape!(
            a[1..] == b[1..],
            "{OP}: shapes {a:?} and {b:?} differ after their first axis"
        );
    }
    let longest = sequences.iter().map(|sequence| sequence.borrow().size(0)).max().unwrap_or(0);
    let (padding, mut parts) = (first.filling(OP, value), Vec::new());
    for sequence in sequences.iter().map(Borrow::borrow) {
        parts.extend([
            sequence.clone(),
            padding.expanded(&sequence.shape_with(0, longest - sequence.size(0))),
        ]);
    }
    let batch = Tensor::cat(&parts, 0).unflatten(0, [sequences.len(), longest]);
    if batch_first { batch } else { batch.transpose(0, 1) }
}

/// Where the sequences of `[positions, batch, features]` end. Each field broadcasts to that.
pub(super) struct Lengths {
    is_padding: Tensor,
    last: Tensor,
    /// The position that takes each one's place when its sequence is reversed.
    mirrored: Tensor,
}

impl Lengths {
    #[track_caller]
    pub fn new(op: &'static str, lengths: &Tensor, x: &Tensor, batch: &[usize]) -> Self {
        x.expect_same_device(op, lengths);
        check_dtype!(
            lengths.dtype().kind() == Kind::Int,
            "{op}: lengths must be integers, not {lengths:?}"
        );
        check_shape!(
            lengths.shape() == batch,
            "{op}: lengths {:?} do not fit a batch of {batch:?}",
            lengths.shape()
        );
        let lengths = lengths.long().reshape([1, x.size(1), 1]);
        let fits = (lengths.ge(1) & lengths.le(x.size(0)))
            .verified(op, "a length is under 1, or beyond the input");
        let last = fits.where_(lengths - 1, 0);
        let positions = Tensor::positions(op, x.size(0), x.device()).reshape((-1, 1, 1));
        let is_padding = positions.gt(&last);
        Self { mirrored: is_padding.where_(&positions, &last - &positions), is_padding, last }
    }

    /// [`Tensor::recurrence`] over each sequence's own positions.
    #[track_caller]
    pub fn recurrence(
        &self,
        x: &Tensor,
        cell: Cell,
        is_reversed: bool,
        parameters: &[Tensor; 4],
        state: &[Tensor],
    ) -> (Tensor, Vec<Tensor>) {
        let x = self.in_order(x, is_reversed);
        let (outputs, mut end) =
            x.recurrence(cell, false, parameters, state, Some(&self.is_padding));
        end[0] = outputs.take_along_dim(&self.last, 0).squeeze(0);
        (self.in_order(&outputs, is_reversed), end)
    }

    /// Each sequence in the order of its steps, or back from that, and then zeros.
    #[track_caller]
    fn in_order(&self, x: &Tensor, is_reversed: bool) -> Tensor {
        self.is_padding
            .where_(0, if is_reversed { x.take_along_dim(&self.mirrored, 0) } else { x.clone() })
    }
}
