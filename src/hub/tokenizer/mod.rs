//! Between text and tokens.

mod batch;
mod build;
mod files;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tokenizers::{Encoding, step_decode_stream};

use self::files::DEFINITION;
pub(super) use self::files::{CONFIG, FILES, Files};
use crate::error::format_error;
use crate::{Error, Result};

/// A model's tokenizer, with its padding, its truncation and its chat template. A clone is cheap.
///
/// ```
/// use tapegrad::{hub, prelude::*};
///
/// let tokenizer = hub::Tokenizer::byte_level().max_length(4);
/// assert_eq!(tokenizer.decode(&tokenizer.encode("Hé")?)?, "Hé");
/// let batch = tokenizer.batch(&["Hi", "Hello"], &Device::auto()?)?;
/// assert_eq!(batch.input_ids.to_vec::<i32>()?, [72, 105, 0, 0, 72, 101, 108, 108]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    pub(super) inner: Arc<tokenizers::Tokenizer>,
    pub(super) files: Arc<Files>,
    /// Then a text's tokens are its bytes, which spares the tokenizer's time and memory.
    is_bytes: bool,
    eos: Option<i32>,
    padding: i32,
    model_max_length: Option<usize>,
    max_length: Option<usize>,
    multiple: usize,
    skips_special_tokens: bool,
}

impl Tokenizer {
    /// Reads a folder's `tokenizer.json`, which it follows exactly. The older folders of BERT, RoBERTa and GPT-2
    /// may have `vocab.txt`, or `vocab.json` and `merges.txt`, instead.
    pub fn from_pretrained(folder: impl AsRef<Path>) -> Result<Self> {
        Self::of(Files::read(folder.as_ref())?)
    }

    /// One for a model from scratch, whose 256 tokens are the bytes of UTF-8.
    pub fn byte_level() -> Self {
        Self::of(Files::byte_level()).expect("its files are sound")
    }

    fn of(files: Files) -> Result<Self> {
        let inner = build::tokenizer(&files)?;
        // Where the folder does not name them, the classes of `transformers` do.
        let named = |role, usual: [&str; 2]| {
            files
                .special_token(role)
                .into_iter()
                .chain(usual)
                .find_map(|own| inner.token_to_id(own))
        };
        let eos = named("eos_token", ["<|endoftext|>", "</s>"]).map(u32::cast_signed);
        let padding = named("pad_token", ["[PAD]", "<pad>"]).map(u32::cast_signed);
        Ok(Self {
            inner: inner.into(),
            is_bytes: files.is_byte_level(),
            model_max_length: build::model_max_length(&files)?,
            files: files.into(),
            eos,
            padding: padding.or(eos).unwrap_or(0),
            max_length: None,
            multiple: 1,
            skips_special_tokens: false,
        })
    }

    /// Writes its files into a folder, for this type or for `transformers`, in place of any other tokenizer's.
    ///
    /// Some classes of `transformers` rebuild a decoder's tokenizer otherwise than its file says, so the config that
    /// is saved names the plain class where it can.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.files.save(folder.as_ref())
    }

    /// Sets whether decoding leaves out special tokens. By default it keeps them.
    #[must_use]
    pub fn skip_special_tokens(self, skips_special_tokens: bool) -> Self {
        Self { skips_special_tokens, ..self }
    }

    /// All the tokens of a text, with the special ones that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        self.tokens(text, true)
    }

    /// [`encode`](Self::encode), which adds no special tokens.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<i32>> {
        self.tokens(text, false)
    }

    /// The bytes of `text` that each token of [`encode`](Self::encode) stands for. An added one has none.
    pub fn offsets(&self, text: &str) -> Result<Vec<Range<usize>>> {
        let encoding = self.inner.encode(text, true).map_err(self.failure())?;
        Ok(encoding.get_offsets().iter().map(|&(start, end)| start..end).collect())
    }

    /// The token with this text, such as `[MASK]`.
    pub fn token_id(&self, token: &str) -> Option<i32> {
        self.inner.token_to_id(token).map(|id| id as i32)
    }

    /// The token that ends a text.
    pub fn eos_token_id(&self) -> Option<i32> {
        self.eos
    }

    /// The text of `tokens`. Those that it does not know are left out, as in `transformers`.
    pub fn decode(&self, tokens: &[i32]) -> Result<String> {
        let tokens = Vec::from_iter(tokens.iter().map(|token| token.cast_unsigned()));
        self.inner.decode(&tokens, self.skips_special_tokens).map_err(self.failure())
    }

    /// Decodes the tokens that follow `prompt` as they come.
    pub fn decode_stream(&self, prompt: &[i32]) -> TextStream {
        let (tokens, prefix, prefix_len, of_prompt) = Default::default();
        let mut stream =
            TextStream { tokenizer: self.clone(), tokens, prefix, prefix_len, of_prompt };
        // A decoder that fails on the prompt fails on what follows too, and is reported then.
        prompt.iter().for_each(|&token| _ = stream.push(token));
        stream.of_prompt = stream.held_back().unwrap_or_default();
        stream
    }

    fn tokens(&self, text: &str, adds_special_tokens: bool) -> Result<Vec<i32>> {
        if self.is_bytes {
            return Ok(text.bytes().map(i32::from).collect());
        }
        Ok(ids(&self.inner.encode_fast(text, adds_special_tokens).map_err(self.failure())?))
    }

    pub(super) fn failure(&self) -> impl Fn(tokenizers::Error) -> Error {
        let path = self.files.folder.join(DEFINITION);
        move |error| format_error(&path, error.to_string().escape_debug().to_string())
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("folder", &self.files.folder).finish_non_exhaustive()
    }
}

pub(super) fn ids(encoding: &Encoding) -> Vec<i32> {
    encoding.get_ids().iter().map(|id| id.cast_signed()).collect()
}

/// What [`Tokenizer::decode_stream`] returns.
#[derive(Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    /// The latest tokens, and the text of the first `prefix_len`, which has been given out.
    tokens: Vec<u32>,
    prefix: String,
    prefix_len: usize,
    /// What was held back of the prompt, which must not be given out.
    of_prompt: String,
}

impl TextStream {
    /// The text that `token` adds. One that ends inside a character is held back until the next.
    pub fn push(&mut self, token: i32) -> Result<String> {
        let Self { tokenizer, tokens, prefix, prefix_len, .. } = self;
        let (new, skips) = (vec![token.cast_unsigned()], tokenizer.skips_special_tokens);
        let text = step_decode_stream(&tokenizer.inner, new, skips, tokens, prefix, prefix_len);
        Ok(text
            .map_err(tokenizer.failure())?
            .map(|text| self.after_prompt(&text))
            .unwrap_or_default())
    }

    /// Any text that is still held back, with U+FFFD for a character that was never finished.
    pub fn finish(mut self) -> Result<String> {
        self.held_back().map(|text| self.after_prompt(&text))
    }

    fn held_back(&self) -> Result<String> {
        let text = self.tokenizer.decode(bytemuck::cast_slice(&self.tokens))?;
        Ok(text.strip_prefix(&self.prefix).unwrap_or_default().into())
    }

    fn after_prompt(&mut self, text: &str) -> String {
        text.strip_prefix(&std::mem::take(&mut self.of_prompt)).unwrap_or(text).into()
    }
}
