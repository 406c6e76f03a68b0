//! Attention's options, and what they come to for one call.

use super::OP;
use crate::ir::{Attention, AttentionPass, Extras, Scalar, broadcast_shapes};
use crate::tensor::{Site, warn_ignored};
use crate::{DType, Generator, Precision, Tensor};

/// Which keys each query sees, and how they are weighed. All the restrictions apply together.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    is_causal: bool,
    first_query: usize,
    window: Option<usize>,
    mask: Option<Tensor>,
    bias: Option<Tensor>,
    key_padding: Option<Tensor>,
    /// `[.., keys, 2]`: where each position's document starts, and where it ends.
    documents: Option<Tensor>,
    scale: Option<f64>,
    soft_cap: Option<f64>,
    pub(super) dropout: Option<(f64, Generator)>,
}

impl AttentionOptions {
    /// Each query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides from each query the keys at later positions than its own.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Sets the position of the first query among the keys, for a causal mask, a window or documents: 0 by
    /// default, and with a cache the number of keys that it held before.
    pub fn first_query(self, position: usize) -> Self {
        Self { first_query: position, ..self }
    }

    /// Hides from each query the keys that are `size` or more positions from its own. With a causal mask it
    /// sees `size` keys, its own among them, as under `sliding_window` in `transformers`.
    #[track_caller]
    pub fn sliding_window(self, size: usize) -> Self {
        check_value!(size > 0, "sliding_window: a window of 0 would hide every key");
        Self { window: Some(size), ..self }
    }

    /// For texts that are packed into one row. `ids` are integers or bools `[.., keys]`, in which each run of
    /// equal values is a document, and a query sees only its own. The leading axes are those before the heads.
    ///
    /// This call finds the documents' ends, so give all the layers one value of these options.
    #[track_caller]
    pub fn documents(self, ids: &Tensor) -> Self {
        const OP: &str = "documents";
        let _site = Site::of(OP).enter();
        ids.expect_axes(OP, 1);
        check_dtype!(
            !ids.dtype().is_inexact(),
            "{OP}: ids are integers or bools, not {}",
            ids.dtype()
        );
        // The first position is compared with the last, which changes all the numbers alike.
        let numbers = ids.ne(ids.roll(1, -1)).cumsum(-1);
        let [starts, ends] = [false, true].map(|right| numbers.searchsorted(&numbers, right));
        Self { documents: Some(Tensor::stack(&[starts, ends], -1).to_dtype(DType::I32)), ..self }
    }

    /// A mask that broadcasts to `[.., heads, queries, keys]`: bools that are true where a query
    /// sees a key, or floats to add to the scores.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Floats to add to the scores, which broadcast as a mask does. They get their gradient.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Bools `[.., keys]` that are true for the keys that are padding, which no query sees. The
    /// leading axes are those before the heads.
    pub fn key_padding_mask(self, is_padding: &Tensor) -> Self {
        Self { key_padding: Some(is_padding.clone()), ..self }
    }

    /// Sets what the scores are multiplied by: 1/√size by default.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Makes each scaled score `cap · tanh(score / cap)`, before any bias is added.
    #[track_caller]
    pub fn soft_cap(self, cap: f64) -> Self {
        let is_valid = cap > 0.0 && (cap as f32).is_normal() && (cap.recip() as f32).is_normal();
        check_value!(is_valid, "soft_cap: the cap must be positive and finite, but is {cap}");
        Self { soft_cap: Some(cap), ..self }
    }

    /// Applies [`Tensor::dropout`] to the weights.
    pub fn dropout(self, p: f64, rng: &Generator) -> Self {
        Self { dropout: (p != 0.0).then(|| (p, rng.clone())), ..self }
    }
}

impl AttentionOptions {
    /// Whether any of them depends on the number of keys.
    pub(crate) fn counts_keys(&self) -> bool {
        [&self.mask, &self.bias, &self.key_padding, &self.documents].iter().any(|own| own.is_some())
            || self.dropout.is_some()
    }

    #[track_caller]
    pub(crate) fn with_documents_of(self, other: &Self) -> Self {
        check_usage!(
            self.documents.is_none(),
            "KvCache: texts with padding cannot also be documents"
        );
        Self { documents: other.documents.clone(), ..self }
    }

    /// The forward pass, and the position of its first query.
    #[track_caller]
    pub(super) fn describe(
        &self,
        key_size: usize,
        extras: Extras<bool>,
        precision: Precision,
    ) -> (Attention, usize) {
        let scale = self.scale.unwrap_or((key_size.max(1) as f64).sqrt().recip());
        check_value!((scale as f32).is_finite(), "{OP}: the scale is {scale}");
        if self.first_query > 0 && !self.is_causal && self.window.is_none() && !extras.documents {
            warn_ignored(OP, "first_query", "the options are not causal");
        }
        let side = self.window.and_then(|size| u32::try_from(size - 1).ok());
        let side = side.unwrap_or(Attention::UNLIMITED);
        let attention = Attention {
            pass: AttentionPass::Forward,
            scale: scale.into(),
            window: [side, if self.is_causal { 0 } else { side }],
            soft_cap: self.soft_cap.map(Scalar::from),
            has_dropout: self.dropout.is_some(),
            extras,
            precision,
        };
        (attention, self.first_query)
    }

    /// For `queries` whose scores have the shape `scores`. The mask is still bools.
    #[track_caller]
    pub(super) fn extras(
        &self,
        queries: &Tensor,
        scores: &[usize],
        batch_axes: usize,
    ) -> Extras<Option<Tensor>> {
        let (batch, keys) = (&scores[..batch_axes], &scores[scores.len() - 1..]);
        let mut extras = Extras::<Option<Tensor>>::default();
        for (name, given) in [("mask", &self.mask), ("bias", &self.bias)] {
            let Some(given) = given else { continue };
            queries.expect_same_device(OP, given);
            let shape = given.shape();
            let fits = broadcast_shapes(shape, scores).is_some_and(|both| *both == *scores);
            check_shape!(
                fits,
                "{OP}: {name} {shape:?} does not broadcast to the scores {scores:?}"
            );
            match (name, given.dtype()) {
                (_, dtype) if dtype.is_float() => {
                    let bias = given.to_dtype(queries.dtype().register());
                    extras.bias = Some(extras.bias.iter().fold(bias, |bias, other| bias + other));
                }
                ("mask", DType::Bool) => extras.mask = Some(given.clone()),
                ("mask", dtype) => {
                    mistake!(DType, "{OP}: a mask is bools or floats, not {dtype}; try mask.ne(0)")
                }
                (_, dtype) => mistake!(DType, "{OP}: a bias is floats, not {dtype}"),
            }
        }
        if let Some(padding) = &self.key_padding {
            queries.expect_mask(OP, padding);
            let (fits, own) = (padding.shape() == [batch, keys].concat(), padding.shape());
            check_shape!(fits, "{OP}: key_padding_mask {own:?} does not fit the scores {scores:?}");
            let is_key = padding.logical_not().with_shape(&[batch, &[1, 1], keys].concat());
            extras.mask = Some(extras.mask.iter().fold(is_key, |is_key, seen| is_key & seen));
        }
        if let Some(documents) = &self.documents {
            queries.expect_same_device(OP, documents);
            let ids = &documents.shape()[..documents.ndim() - 1];
            let own_batch = ids.strip_suffix(keys);
            let fits =
                |own: &&[usize]| broadcast_shapes(own, batch).is_some_and(|both| *both == *batch);
            let Some(own_batch) = own_batch.filter(fits) else {
                mistake!(
                    Shape,
                    "{OP}: the documents' ids {ids:?} do not fit the scores {scores:?}"
                );
            };
            let (first, count) = (self.first_query, scores[scores.len() - 2]);
            check_shape!(
                first.saturating_add(count) <= keys[0],
                "{OP}: {count} queries from position {first} pass the documents' ids {ids:?}"
            );
            extras.documents = Some(documents.with_shape(&[own_batch, &[1, keys[0], 2]].concat()));
        }
        extras
    }
}
