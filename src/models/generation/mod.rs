//! Continuing texts, with any model that predicts a next token.

mod options;
mod sampling;
mod stream;

pub use self::options::GenerateOptions;
pub use self::stream::TokenStream;
use crate::nn::KvCache;
use crate::{Generator, Module, Result, Tensor};

/// A model with attention that can continue texts. Write [`next_logits`](Self::next_logits) for an architecture of your own, and
/// it has batched and streamed generation. As a [`Module`] it has [LoRA](crate::nn::Lora) too.
///
/// ```
/// use tapegrad::models::{GenerateOptions, LanguageModel};
/// use tapegrad::{AttentionOptions, nn, prelude::*};
///
/// #[derive(Module)]
/// struct Tiny {
///     tokens: nn::Embedding,
///     rope: nn::Rope,
///     head: nn::Linear,
/// }
///
/// impl LanguageModel for Tiny {
///     fn next_logits(&self, tokens: &Tensor, cache: &mut nn::KvCache) -> Tensor {
///         let positions = cache.positions(tokens.shape()[1], tokens.device()).unsqueeze(1);
///         let x = self.tokens.forward(tokens).unsqueeze(1);
///         let turned = self.rope.forward_at(&x, &positions);
///         let mixed = cache.attend(0, &turned, &turned, &x, &AttentionOptions::new());
///         self.head.forward(&mixed.slice(s![.., 0, -1]))
///     }
/// }
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let (tokens, head) = (nn::Embedding::new(100, 16, &rng), nn::Linear::new(16, 100, &rng));
/// let model = Tiny { tokens, rope: nn::Rope::new(16, 10_000.0), head };
/// let texts = model.generate(&[vec![1, 2, 3], vec![4]], &GenerateOptions::new().max_new_tokens(5), &rng)?;
/// assert_eq!([texts[0].len(), texts[1].len()], [8, 6]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub trait LanguageModel: Module {
    /// The logits `[batch, vocabulary]` of the token that follows `tokens`, which are `[batch, positions]` and
    /// follow those that `cache` has seen.
    ///
    /// Shorter texts start with padding. Take the [`positions`](KvCache::positions) from the cache, and let it
    /// [`attend`](KvCache::attend), and that padding has no effect.
    fn next_logits(&self, tokens: &Tensor, cache: &mut KvCache) -> Tensor;

    /// The most tokens that it can read. A longer prompt is an error, and a text that outgrows it ends there,
    /// with a warning. By default there is no limit.
    fn context(&self) -> usize {
        usize::MAX
    }

    /// What serves where a call's options are not set.
    fn generation_defaults(&self) -> GenerateOptions {
        GenerateOptions::new()
    }

    /// Each prompt with its continuation, and with its stop token if it came to one. The likeliest continuation is
    /// the same as for that prompt alone. `rng` serves the draws.
    ///
    /// It records no derivatives. Call [`eval`](crate::ModuleExt::eval) first, to turn dropout off.
    #[track_caller]
    fn generate(
        &self,
        prompts: &[Vec<i32>],
        options: &GenerateOptions,
        rng: &Generator,
    ) -> Result<Vec<Vec<i32>>> {
        TokenStream::new(self, prompts, options, rng)?.into_texts()
    }

    /// [`generate`](Self::generate), one step at a time.
    #[track_caller]
    fn stream(
        &self,
        prompts: &[Vec<i32>],
        options: &GenerateOptions,
        rng: &Generator,
    ) -> Result<TokenStream<'_, Self>>
    where
        Self: Sized,
    {
        TokenStream::new(self, prompts, options, rng)
    }
}
