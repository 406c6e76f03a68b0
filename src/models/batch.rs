//! The inputs of a model of text.

use crate::ir::Kind;
use crate::{AttentionOptions, DType, Device, Tensor};

/// Tokens, and what else a model needs to know of them. The fields have their names and meanings in
/// `transformers`, and each is `[batch, positions]`.
///
/// ```
/// use tapegrad::{models::TokenBatch, prelude::*};
///
/// let batch = TokenBatch::padded(&[vec![5, 6, 7], vec![8]], 0, &Device::auto()?);
/// assert_eq!(batch.input_ids.to_vec::<i32>()?, [5, 6, 7, 8, 0, 0]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenBatch {
    /// Integers.
    pub input_ids: Tensor,
    /// Zero or false at padding, which no token sees.
    pub attention_mask: Option<Tensor>,
    /// By default they count from the start of a row, padding included. Without a mask, a decoder takes a row
    /// whose positions start again for texts that are packed together, of which none sees another.
    pub position_ids: Option<Tensor>,
    /// Which text of a pair each token belongs to. Models that have no use for them ignore them.
    pub token_type_ids: Option<Tensor>,
}

impl TokenBatch {
    /// The label of a place that a loss leaves out.
    pub const IGNORED: i32 = -100;

    /// Texts of equal length.
    pub fn new(input_ids: &Tensor) -> Self {
        Self {
            input_ids: input_ids.clone(),
            attention_mask: None,
            position_ids: None,
            token_type_ids: None,
        }
    }

    /// Texts of any lengths, with the token `padding` after the shorter ones, and a mask.
    pub fn padded(texts: &[impl AsRef<[i32]>], padding: i32, device: &Device) -> Self {
        let longest = texts.iter().map(|text| text.as_ref().len()).max().unwrap_or(0);
        Self::padded_to(texts, longest, padding, device)
    }

    pub(crate) fn padded_to(
        texts: &[impl AsRef<[i32]>],
        len: usize,
        padding: i32,
        device: &Device,
    ) -> Self {
        let shape = [texts.len(), len];
        let places = texts.iter().flat_map(|text| (0..shape[1]).map(|at| text.as_ref().get(at)));
        let (tokens, is_token): (Vec<_>, Vec<_>) =
            places.map(|token| (token.copied().unwrap_or(padding), token.is_some())).unzip();
        Self::new(&Tensor::from_slice(&tokens, shape, device))
            .attention_mask(&Tensor::from_slice(&is_token, shape, device))
    }

    /// Sets the [mask](#structfield.attention_mask).
    #[must_use]
    pub fn attention_mask(self, mask: &Tensor) -> Self {
        Self { attention_mask: Some(mask.clone()), ..self }
    }

    /// Sets the [positions](#structfield.position_ids), which may also be `[1, positions]`.
    #[must_use]
    pub fn position_ids(self, positions: &Tensor) -> Self {
        Self { position_ids: Some(positions.clone()), ..self }
    }

    /// Sets the [types](#structfield.token_type_ids).
    #[must_use]
    pub fn token_type_ids(self, types: &Tensor) -> Self {
        Self { token_type_ids: Some(types.clone()), ..self }
    }

    /// Its batch and positions, once all its parts are known to agree.
    #[track_caller]
    pub(super) fn checked_shape(&self, model: &str) -> [usize; 2] {
        let &[batch, len] = self.input_ids.shape() else {
            mistake!(
                Shape,
                "{model}: tokens {:?} are not [batch, positions]",
                self.input_ids.shape()
            );
        };
        for (name, part, may_broadcast) in [
            ("attention_mask", &self.attention_mask, false),
            ("position_ids", &self.position_ids, true),
            ("token_type_ids", &self.token_type_ids, false),
        ] {
            let Some(shape) = part.as_ref().map(Tensor::shape) else { continue };
            let fits = shape == [batch, len] || may_broadcast && shape == [1, len];
            check_shape!(
                fits,
                "{model}: {name} {shape:?} does not fit the tokens {:?}",
                [batch, len]
            );
        }
        [batch, len]
    }

    pub(super) fn is_token(&self) -> Option<Tensor> {
        self.attention_mask.as_ref().map(|mask| mask.to_dtype(DType::Bool))
    }

    /// Those that hide the padding.
    pub(super) fn attention_options(&self) -> AttentionOptions {
        let by_key = self.is_token().map(|is_token| is_token.unsqueeze(1).unsqueeze(1));
        by_key.iter().fold(AttentionOptions::new(), AttentionOptions::mask)
    }

    /// `labels`, with those at padding ignored.
    #[track_caller]
    pub(super) fn counted(&self, model: &str, labels: &Tensor) -> Tensor {
        let (shape, own, dtype) = (labels.shape(), self.checked_shape(model), labels.dtype());
        check_shape!(shape == own, "{model}: labels {shape:?} do not fit the tokens {own:?}");
        check_dtype!(dtype.kind() == Kind::Int, "{model}: labels are integers, not {dtype}");
        let labels = if dtype == DType::U8 { labels.to_dtype(DType::I32) } else { labels.clone() };
        self.is_token()
            .iter()
            .fold(labels, |labels, is_token| is_token.where_(labels, Self::IGNORED))
    }
}
