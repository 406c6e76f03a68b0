//! The loop of generation, over a batch of unequal texts.

use std::fmt;

use super::options::{Limit, Settings};
use super::sampling::{self, NO_TOKEN};
use super::{GenerateOptions, LanguageModel};
use crate::nn::KvCache;
use crate::tensor::Location;
use crate::warning::warn;
use crate::{DType, Error, Generator, ModuleExt, Result, Tensor, no_grad};

const OP: &str = "generate";
/// A prompt is read in pieces of this many positions, which bounds the memory of its activations.
const PIECE: usize = 512;

/// The steps of [`stream`](LanguageModel::stream). Each has a place for every prompt, with its next token,
/// or with `None` from the step at which it comes to a stop token or passes its limit. An error ends the steps.
///
/// ```no_run
/// use tapegrad::{models, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = models::CausalLm::from_pretrained("distilgpt2", &rng)?;
/// for step in model.stream(&[vec![7454, 2402]], &models::GenerateOptions::new(), &rng)? {
///     if let [Some(token)] = step?[..] {
///         println!("{token}");
///     }
/// }
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[must_use]
pub struct TokenStream<'a, M: ?Sized> {
    model: &'a M,
    context: usize,
    settings: Settings,
    rng: Generator,
    texts: Vec<Text>,
    batch: Option<Batch>,
    caller: Location,
}

struct Text {
    tokens: Vec<i32>,
    /// The length at which it ends, which a stop token lowers.
    limit: usize,
}

/// The texts that the model is fed. One that has ended stays, so that the shapes and the plans do.
struct Batch {
    texts: Vec<usize>,
    cache: KvCache,
    /// Of the longest, with what has been fed after its end.
    len: usize,
    /// Under a repetition penalty: 1 for each token of each text, `[batch, vocabulary]`.
    seen: Option<Tensor>,
}

impl Text {
    fn goes_on(&self) -> bool {
        self.tokens.len() < self.limit
    }
}

impl<'a, M: LanguageModel + ?Sized> TokenStream<'a, M> {
    /// What [`stream`](LanguageModel::stream) does, also for a `dyn LanguageModel`.
    #[track_caller]
    pub fn new(
        model: &'a M,
        prompts: &[Vec<i32>],
        options: &GenerateOptions,
        rng: &Generator,
    ) -> Result<Self> {
        let (caller, context) = (Location::caller(), model.context());
        let settings = options.resolve(model.generation_defaults())?;
        let rng = model.parameters().first().map_or(rng.clone(), |param| rng.on(&param.device()));
        let text = |prompt: &Vec<i32>| {
            let tokens = if prompt.is_empty() {
                Vec::from_iter(settings.start_token)
            } else {
                prompt.clone()
            };
            let len = tokens.len();
            if len == 0 {
                return Err(fault(
                    caller,
                    "the prompt is empty, and this model has no token to start from",
                ));
            } else if len > context {
                return Err(fault(
                    caller,
                    format!("a prompt has {len} tokens, and this model's context is {context}"),
                ));
            }
            let limit = match settings.limit {
                Limit::NewTokens(count) => len.saturating_add(count),
                Limit::Length(limit) if len < limit => limit,
                Limit::Length(limit) => {
                    let reason = format!(
                        "a prompt has {len} tokens, and the model's max_length is {limit}; set max_new_tokens"
                    );
                    return Err(fault(caller, reason));
                }
            };
            Ok(Text { tokens, limit })
        };
        let texts = prompts.iter().map(text).collect::<Result<_>>()?;
        Ok(Self { model, context, settings, rng, texts, batch: None, caller })
    }

    /// The prompt at `index` and what has been added to it so far, with any stop token that ended it.
    #[track_caller]
    pub fn text(&self, index: usize) -> &[i32] {
        let count = self.texts.len();
        check_index!(index < count, "TokenStream: there is no text {index} among {count}");
        &self.texts[index].tokens
    }

    pub(super) fn into_texts(mut self) -> Result<Vec<Vec<i32>>> {
        self.try_for_each(|step| step.map(drop))?;
        Ok(self.texts.into_iter().map(|text| text.tokens).collect())
    }

    fn step(&mut self) -> Result<Vec<Option<i32>>> {
        // A text that has ended must not take the model past its context, so then the others start again.
        let (mut batch, unread) = match self.batch.take().filter(|batch| batch.len <= self.context)
        {
            Some(batch) => {
                let last =
                    batch.texts.iter().filter_map(|&text| self.texts[text].tokens.last().copied());
                let last = Vec::from_iter(last);
                (batch, Tensor::from_slice(&last, [last.len(), 1], self.rng.device()))
            }
            None => self.start(),
        };
        let chosen = no_grad(|| self.choose(&mut batch, &unread)).to_vec::<i64>()?;
        let mut step = vec![None; self.texts.len()];
        for (&at, token) in batch.texts.iter().zip(chosen) {
            let text = &mut self.texts[at];
            if !text.goes_on() {
                continue;
            } else if token == NO_TOKEN {
                return Err(fault(
                    self.caller,
                    "the model's predictions are not finite: its weights are not sound",
                ));
            }
            let token = *text.tokens.push_mut(token as i32);
            step[at] = Some(token).filter(|token| !self.settings.stop_tokens.contains(token));
            if step[at].is_none() {
                text.limit = 0;
            } else if text.goes_on() && text.tokens.len() > self.context {
                warn(format_args!(
                    "{OP} at {}: a text ends at the model's context of {}",
                    self.caller, self.context
                ));
                text.limit = 0;
            }
        }
        batch.len += 1;
        self.batch = Some(batch);
        Ok(step)
    }

    /// A batch of the texts that go on, and all their tokens.
    fn start(&self) -> (Batch, Tensor) {
        let texts = Vec::from_iter((0..self.texts.len()).filter(|&at| self.texts[at].goes_on()));
        let rows = Vec::from_iter(texts.iter().map(|&at| &self.texts[at].tokens));
        let len = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        let padding = Vec::from_iter(rows.iter().map(|row| len - row.len()));
        // A text's own first token pads it, which the repetition penalty counts anyway.
        let padded = rows
            .iter()
            .zip(&padding)
            .flat_map(|(row, &count)| std::iter::repeat_n(&row[0], count).chain(*row));
        let tokens = Tensor::from_slice(
            &Vec::from_iter(padded.copied()),
            [rows.len(), len],
            self.rng.device(),
        );
        let is_ragged = padding.iter().any(|&count| count > 0);
        let cache = if is_ragged { KvCache::new().left_padding(&padding) } else { KvCache::new() };
        (Batch { texts, cache, len, seen: None }, tokens)
    }

    fn choose(&self, batch: &mut Batch, unread: &Tensor) -> Tensor {
        let pieces = unread.split(PIECE, 1).into_iter();
        let logits =
            pieces.fold(None, |_, piece| Some(self.model.next_logits(&piece, &mut batch.cache)));
        let mut logits = logits.expect("a token").to_dtype(DType::F32);
        let (shape, texts, caller) = (logits.shape(), batch.texts.len(), self.caller);
        check_shape!(
            matches!(*shape, [rows, (1..)] if rows == texts),
            "{OP} at {caller}: next_logits gave {shape:?}, which is not [{texts}, vocabulary]"
        );
        check_usage!(
            batch.cache.len() == batch.len,
            "{OP} at {caller}: next_logits left the cache at {} of {} positions; let the cache attend",
            batch.cache.len(),
            batch.len
        );
        check_usage!(
            !batch.cache.has_shown_padding(),
            "{OP} at {caller}: next_logits used the cache's append, which does not hide the padding of unequal \
             prompts; let the cache attend"
        );
        if self.settings.repetition_penalty != 1.0 {
            let seen =
                batch.seen.take().unwrap_or_else(|| logits.zeros_like()).scatter(1, unread, 1);
            logits = sampling::penalize(&logits, &seen.ne(0), self.settings.repetition_penalty);
            batch.seen = Some(seen);
        }
        sampling::choose(&logits, &self.settings, &self.rng)
    }
}

impl<M: LanguageModel + ?Sized> Iterator for TokenStream<'_, M> {
    type Item = Result<Vec<Option<i32>>>;

    fn next(&mut self) -> Option<Self::Item> {
        let step = self.texts.iter().any(Text::goes_on).then(|| self.step())?;
        if step.is_err() {
            self.texts.iter_mut().for_each(|text| text.limit = 0);
        }
        Some(step)
    }
}

impl<M: ?Sized> fmt::Debug for TokenStream<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenStream").field("settings", &self.settings).finish_non_exhaustive()
    }
}

fn fault(caller: Location, reason: impl Into<String>) -> Error {
    Error::InvalidValue { op: OP, location: caller.to_string(), reason: reason.into() }
}
