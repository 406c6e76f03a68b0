//! Published models, generation, the hub and tokenizers.

use std::path::PathBuf;

use parking_lot::Mutex;
use serde_json::Value as Json;
use tapegrad::hub::{self, ChatOptions, Tokenizer};
use tapegrad::models::{
    CausalLm, GenerateOptions, ImageClassifier, MaskedLm, PretrainedOptions, SentenceEncoder,
    TextClassifier, TokenBatch, TokenClassifier,
};
use tapegrad::nn::KvCache;
use tapegrad::{DType, Device, Error, Tensor};

use crate::argument::{Argument, Configure, arguments};
use crate::call::is_interrupted;
use crate::callback::Callback;
use crate::failure::{Result, value_error};
use crate::handle::{Held, Rng, hold};
use crate::modules::{Native, other_kind};

/// Evaluates `$body` with `$model` as whichever of these kinds it is.
macro_rules! as_any_of {
    ($model:ident: $($kind:ident)|+ => $body:expr) => {
        match &*$model {
            $(Native::$kind($model) => $body,)+
            _ => return Err(other_kind()),
        }
    };
}

/// A new model of the kind that `$name` names, which `$kind` stands for in `$made`.
macro_rules! new_model {
    ($name:ident, $kind:ident => $made:expr) => {
        new_model!($name, $kind, $made,
            CausalLm MaskedLm TextClassifier TokenClassifier SentenceEncoder ImageClassifier)
    };
    ($name:ident, $kind:ident, $made:expr, $($each:ident)*) => {
        match &*$name {
            $(stringify!($each) => {
                type $kind = $each;
                hold(Native::$each($made))
            })*
            _ => return Err(other_kind()),
        }
    };
}

/// The same model, with a setting changed.
macro_rules! changed {
    ($model:ident: $($kind:ident)|+, $($method:tt)+) => {
        changed!(@each $model, [$($method)+], $($kind)+)
    };
    (@each $model:ident, $method:tt, $($kind:ident)+) => {
        match &*$model {
            $(Native::$kind(own) => hold(Native::$kind(changed!(@call own, $method))),)+
            _ => return Err(other_kind()),
        }
    };
    (@call $own:ident, [$($method:tt)+]) => { $own.clone().$($method)+ };
}

struct Tokens(TokenBatch);

arguments! {
    Tokens: "tuple[Tensor, tuple[Tensor | None, Tensor | None, Tensor | None]]", |object| {
        let (input_ids, (mask, positions, types)): (Tensor, _) = Argument::convert(object)?;
        let mut batch = TokenBatch::new(&input_ids);
        (batch.attention_mask, batch.position_ids, batch.token_type_ids) = (mask, positions, types);
        Ok(Tokens(batch))
    };
}

fn chat(json: &str, add_generation_prompt: bool) -> Result<(Vec<Json>, ChatOptions)> {
    let (messages, variables): (_, serde_json::Map<String, Json>) = serde_json::from_str(json)
        .map_err(|error| value_error(format!("a chat is a list of messages: {error}")))?;
    let options = ChatOptions::new().add_generation_prompt(add_generation_prompt);
    Ok((
        messages,
        variables.iter().fold(options, |options, (name, value)| options.variable(name, value)),
    ))
}

functions! { PRIMITIVES:
    fn from_pretrained(
        kind: String, folder: PathBuf, dtype: Option<DType>, keeps_dtype: bool,
        new_head: Option<usize>, is_untied: bool, device: Device, generator: Rng,
    ) -> Held<Native> {
        let options = PretrainedOptions::new()
            .given(dtype, PretrainedOptions::dtype)
            .given(new_head, PretrainedOptions::new_head);
        let options = if keeps_dtype { options.published_dtype() } else { options };
        let options = if is_untied { options.untied() } else { options };
        new_model!(kind, Model => Model::from_pretrained_with(folder, &options, &generator.on(&device))?)
    }

    fn from_config(kind: String, json: String, device: Device, generator: Rng) -> Held<Native> {
        new_model!(kind, Model => Model::from_config(&json, &generator.on(&device))?)
    }

    fn save_pretrained(model: Held<Native>, folder: PathBuf) -> () {
        as_any_of!(model: CausalLm | MaskedLm | TextClassifier | TokenClassifier | SentenceEncoder | ImageClassifier
            => model.save_pretrained(folder)?)
    }

    fn with_gradient_checkpointing(model: Held<Native>, enabled: bool) -> Held<Native> {
        changed!(model: CausalLm | MaskedLm | TextClassifier | TokenClassifier | SentenceEncoder | ImageClassifier,
            gradient_checkpointing(enabled))
    }

    fn with_labels(model: Held<Native>, names: Vec<String>) -> Held<Native> {
        changed!(model: TextClassifier | TokenClassifier | ImageClassifier, with_labels(&names))
    }

    fn labels(model: Held<Native>) -> Vec<String> {
        as_any_of!(model: TextClassifier | TokenClassifier | ImageClassifier => model.labels())
    }

    fn context(model: Held<Native>) -> usize {
        as_any_of!(model: CausalLm | MaskedLm | TextClassifier | TokenClassifier | SentenceEncoder => model.context())
    }

    fn vocab_size(model: Held<Native>) -> usize {
        as_any_of!(model: CausalLm => model.vocab_size())
    }

    fn forward_tokens(model: Held<Native>, tokens: Tokens) -> Tensor {
        match &*model {
            Native::CausalLm(model) => model.forward_with(&tokens.0),
            _ => {
                as_any_of!(model: MaskedLm | TextClassifier | TokenClassifier | SentenceEncoder
                    => model.forward(&tokens.0))
            }
        }
    }

    fn loss_of_tokens(model: Held<Native>, tokens: Tokens, labels: Tensor) -> Tensor {
        match &*model {
            Native::CausalLm(model) => model.loss_with(&tokens.0, &labels),
            _ => as_any_of!(model: MaskedLm | TokenClassifier => model.loss(&tokens.0, &labels)),
        }
    }

    fn token_embeddings(model: Held<Native>, tokens: Tokens) -> Tensor {
        as_any_of!(model: SentenceEncoder => model.token_embeddings(&tokens.0))
    }

    fn forward_cached(
        model: Held<Native>, input_ids: Tensor, cache: Held<Mutex<KvCache>>,
    ) -> Tensor {
        as_any_of!(model: CausalLm => model.forward_cached(&input_ids, &mut *cache.exclusive()?))
    }

    fn image_features(model: Held<Native>, images: Tensor) -> Tensor {
        as_any_of!(model: ImageClassifier => model.features(&images))
    }

    fn normalize_pixels(model: Held<Native>, pixels: Tensor) -> Tensor {
        as_any_of!(model: ImageClassifier => model.transform()?.normalize(&pixels))
    }

    /// What an image of `size` is resized to, what that is cropped to, and whether the resizing is
    /// bicubic.
    fn image_sizes(
        model: Held<Native>, size: (usize, usize),
    ) -> ((usize, usize), (usize, usize), bool) {
        let transform = as_any_of!(model: ImageClassifier => model.transform()?);
        (
            transform.resized_size(size.into()).into(),
            transform.size().into(),
            transform.is_bicubic(),
        )
    }

    fn generate(
        model: Held<Native>, prompts: Vec<Vec<i32>>, max_new_tokens: Option<usize>,
        temperature: Option<f64>, top_k: Option<usize>, top_p: Option<f64>,
        repetition_penalty: Option<f64>, stop_tokens: Option<Vec<i32>>, model_defaults: bool,
        on_step: Option<Callback>, device: Device, generator: Rng,
    ) -> Vec<Vec<i32>> {
        let options = (GenerateOptions::new().model_defaults(model_defaults))
            .given(max_new_tokens, GenerateOptions::max_new_tokens)
            .given(temperature, GenerateOptions::temperature)
            .given(top_k, GenerateOptions::top_k)
            .given(top_p, GenerateOptions::top_p)
            .given(repetition_penalty, GenerateOptions::repetition_penalty)
            .given(stop_tokens.as_deref(), GenerateOptions::stop_tokens);
        let mut stream = as_any_of!(model: CausalLm => model.stream(&prompts, &options, &generator.on(&device))?);
        for step in &mut stream {
            let tokens = step?;
            on_step.iter().for_each(|on_step| on_step.call((tokens.clone(),)));
            // Between steps, since a step holds locks.
            if is_interrupted() {
                return Err(Error::Interrupted.into());
            }
        }
        (0..prompts.len()).map(|index| stream.text(index).to_vec()).collect()
    }

    fn hub_folder(model: PathBuf, revision: Option<String>) -> PathBuf {
        match revision {
            Some(revision) => hub::folder_at(&model.to_string_lossy(), &revision)?,
            None => hub::folder(model)?,
        }
    }

    fn load_tokenizer(folder: PathBuf) -> Held<Tokenizer> {
        hold(Tokenizer::from_pretrained(folder)?)
    }
    fn save_tokenizer(tokenizer: Held<Tokenizer>, folder: PathBuf) -> () {
        tokenizer.save_pretrained(folder)?
    }
    fn token_id(tokenizer: Held<Tokenizer>, token: String) -> Option<i32> {
        tokenizer.token_id(&token)
    }
    fn eos_token_id(tokenizer: Held<Tokenizer>) -> Option<i32> { tokenizer.eos_token_id() }

    fn encode(tokenizer: Held<Tokenizer>, text: String, add_special_tokens: bool) -> Vec<i32> {
        if add_special_tokens { tokenizer.encode(&text)? } else { tokenizer.encode_plain(&text)? }
    }

    fn decode(tokenizer: Held<Tokenizer>, tokens: Vec<i32>, skip_special_tokens: bool) -> String {
        tokenizer.clone().skip_special_tokens(skip_special_tokens).decode(&tokens)?
    }

    /// The tokens, their mask and their types.
    fn encode_batch(
        tokenizer: Held<Tokenizer>, texts: Vec<String>, pairs: Option<Vec<String>>,
        max_length: Option<usize>, pad_to_multiple_of: Option<usize>, device: Device,
    ) -> (Tensor, Option<Tensor>, Option<Tensor>) {
        let tokenizer = tokenizer.clone().given(max_length, Tokenizer::max_length);
        let tokenizer = tokenizer.given(pad_to_multiple_of, Tokenizer::pad_to_multiple_of);
        let batch = match pairs {
            Some(pairs) => {
                tokenizer.batch_pairs(&Vec::from_iter(texts.iter().zip(pairs)), &device)?
            }
            None => tokenizer.batch(&texts, &device)?,
        };
        (batch.input_ids, batch.attention_mask, batch.token_type_ids)
    }

    /// `json` is a pair: the messages, and the template's variables.
    fn chat_text(tokenizer: Held<Tokenizer>, json: String, add_generation_prompt: bool) -> String {
        let (messages, options) = chat(&json, add_generation_prompt)?;
        tokenizer.apply_chat_template(&messages, &options)?
    }

    fn chat_tokens(
        tokenizer: Held<Tokenizer>, json: String, add_generation_prompt: bool,
    ) -> Vec<i32> {
        let (messages, options) = chat(&json, add_generation_prompt)?;
        tokenizer.encode_chat(&messages, &options)?
    }

    fn label_chat(tokenizer: Held<Tokenizer>, json: String) -> (Vec<i32>, Vec<i32>) {
        let (messages, options) = chat(&json, false)?;
        let example = tokenizer.label_chat(&messages, &options)?;
        (example.input_ids, example.labels)
    }
}
