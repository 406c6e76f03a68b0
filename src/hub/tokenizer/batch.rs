//! Texts as one batch of tokens: truncated, and padded.

use tokenizers::{
    Encoding, PostProcessor, TruncationDirection, TruncationParams, truncate_encodings,
};

use super::Tokenizer;
use crate::models::TokenBatch;
use crate::warning::warn;
use crate::{Device, Result, Tensor};

impl Tokenizer {
    /// Sets the most tokens that a text of a batch keeps, with its special ones. The default is the folder's
    /// `model_max_length`, at which texts are cut with a warning.
    #[must_use]
    #[track_caller]
    pub fn max_length(self, tokens: usize) -> Self {
        let special = self.special_count(false);
        check_value!(
            tokens > special,
            "max_length: {tokens} tokens leave no room beside {special} special ones"
        );
        Self { max_length: Some(tokens), ..self }
    }

    /// Rounds the length of a batch up to a multiple of this, as far as the most that a text keeps. Fewer
    /// different shapes need fewer plans.
    #[must_use]
    #[track_caller]
    pub fn pad_to_multiple_of(self, multiple: usize) -> Self {
        check_value!(
            (1..=1 << 24).contains(&multiple),
            "pad_to_multiple_of: {multiple} is not from 1 to 16777216"
        );
        Self { multiple, ..self }
    }

    /// The texts with their special tokens, padded at their ends, and the mask that hides that.
    pub fn batch(&self, texts: &[impl AsRef<str>], device: &Device) -> Result<TokenBatch> {
        let rows = texts.iter().map(|text| self.row(text.as_ref(), None));
        Ok(self.padded(&rows.collect::<Result<Vec<_>>>()?, device))
    }

    /// [`batch`](Self::batch), for rows of two texts, which also have their types. The longer is cut first.
    pub fn batch_pairs(
        &self,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
        device: &Device,
    ) -> Result<TokenBatch> {
        let rows =
            pairs.iter().map(|(first, second)| self.row(first.as_ref(), Some(second.as_ref())));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let batch = self.padded(&rows, device);
        let len = batch.input_ids.shape()[1];
        let types = rows.iter().flat_map(|row| {
            (0..len).map(|at| row.get_type_ids().get(at).map_or(0, |&own| own as i32))
        });
        Ok(batch.token_type_ids(&Tensor::from_slice(
            &Vec::from_iter(types),
            [rows.len(), len],
            device,
        )))
    }

    fn row(&self, first: &str, second: Option<&str>) -> Result<Encoding> {
        let row = || {
            let encode = |text| self.inner.encode_fast(text, false);
            let (mut first, mut second) = (encode(first)?, second.map(encode).transpose()?);
            let room = self.limit().saturating_sub(self.special_count(second.is_some()));
            if first.len() + second.as_ref().map_or(0, Encoding::len) > room {
                if self.max_length.is_none() {
                    warn(format_args!(
                        "texts are cut to the model's {} tokens; set max_length to choose",
                        self.limit()
                    ));
                }
                let keeps_end =
                    self.files.config.get("truncation_side").is_some_and(|side| side == "left");
                let direction =
                    if keeps_end { TruncationDirection::Left } else { TruncationDirection::Right };
                let params =
                    TruncationParams { max_length: room, direction, ..TruncationParams::default() };
                (first, second) = truncate_encodings(first, second, &params)?;
                // What was cut off would be processed too.
                second.iter_mut().chain([&mut first]).for_each(|own| drop(own.take_overflowing()));
            }
            self.inner.post_process(first, second, true)
        };
        row().map_err(self.failure())
    }

    fn padded(&self, rows: &[Encoding], device: &Device) -> TokenBatch {
        let longest = rows.iter().map(Encoding::len).max().unwrap_or(0);
        let len = longest.next_multiple_of(self.multiple).min(self.limit()).max(longest);
        TokenBatch::padded_to(
            &Vec::from_iter(rows.iter().map(super::ids)),
            len,
            self.padding,
            device,
        )
    }

    fn limit(&self) -> usize {
        self.max_length.or(self.model_max_length).unwrap_or(usize::MAX)
    }

    fn special_count(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }
}
