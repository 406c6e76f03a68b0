//! Decoder-only language models.

mod families;
mod gpt2;
mod llama;
mod pass;
mod rope;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use self::families::Family;
use self::gpt2::Gpt2;
use self::llama::Llama;
use self::pass::Pass;
use super::config::{self, Checked, Flag, Json, parse_one};
use super::pretrained::{Architecture, CONFIG, Description};
use super::{GenerateOptions, LanguageModel, TokenBatch, TokenStream, blank};
use crate::io::{Archive, file};
use crate::module::{expose, is_captured};
use crate::nn::{Embedding, KvCache, Linear, cross_entropy, is_within};
use crate::{Generator, Module, Result, Tensor, Visitor};

const MODEL: &str = "CausalLm";
const GENERATION_CONFIG: &str = "generation_config.json";
/// Constants that older versions of `transformers` saved with the weights.
const LEFTOVERS: [&str; 3] = [".attn.bias", ".attn.masked_bias", "rotary_emb.inv_freq"];

/// A transformer that predicts each next token: GPT-2, Llama, Mistral, Qwen2, Qwen3 or Gemma 3's model of text.
///
/// ```no_run
/// use tapegrad::{models, optim, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = models::CausalLm::from_pretrained("SmolLM2-135M", &rng)?;
/// model.train();
/// let mut optimizer = optim::AdamW::new(&model, 1e-4);
/// let tokens = Tensor::from_slice(&[504, 2644, 2643, 335, 260, 1171], [1, 6], rng.device());
/// optimizer.step(&model.loss(&tokens).backward());
/// model.save_pretrained("tuned")?;
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CausalLm {
    body: Body,
    lm_head: Linear,
    generation: GenerateOptions,
    description: Description,
}

#[derive(Clone, Debug)]
enum Body {
    Gpt2(Gpt2),
    Llama(Llama),
}

impl CausalLm {
    pretrained_methods!();

    /// The most positions that it was made for. GPT-2 can take no more.
    pub fn context(&self) -> usize {
        match &self.body {
            Body::Gpt2(body) => body.wpe.weight.shape()[0],
            Body::Llama(body) => body.context,
        }
    }

    /// The number of different tokens.
    pub fn vocab_size(&self) -> usize {
        self.lm_head.weight.shape()[0]
    }

    /// From tokens `[batch, positions]` to the logits of each next one, `[batch, positions, vocab_size]`.
    /// Pad shorter texts at their ends, where no earlier token can see it.
    #[track_caller]
    pub fn forward(&self, tokens: &Tensor) -> Tensor {
        self.logits(&self.hidden(tokens, Pass::default()))
    }

    /// [`forward`](Self::forward), with a mask or positions.
    #[track_caller]
    pub fn forward_with(&self, batch: &TokenBatch) -> Tensor {
        self.logits(&self.hidden(&batch.input_ids, Pass::over(batch)))
    }

    /// [`forward`](Self::forward), for tokens that follow those that `cache` has seen. For texts of unequal
    /// length, pad them at their starts, and tell the cache of that [`left_padding`](KvCache::left_padding).
    #[track_caller]
    pub fn forward_cached(&self, tokens: &Tensor, cache: &mut KvCache) -> Tensor {
        self.logits(&self.hidden(tokens, Pass::cached(cache)))
    }

    /// The mean cross-entropy of each token of `[batch, positions]` after the first, padding
    /// included. [`loss_with`](Self::loss_with) leaves that out.
    ///
    /// The logits exist only in chunks, by [`linear_cross_entropy`](crate::nn::linear_cross_entropy), unless a
    /// [`capture`](crate::autograd::capture) wants them or the config caps them.
    #[track_caller]
    pub fn loss(&self, tokens: &Tensor) -> Tensor {
        let &[_, len @ (2..)] = tokens.shape() else {
            let shape = tokens.shape();
            mistake!(Shape, "{MODEL}: tokens {shape:?} are not [batch, 2 or more positions]");
        };
        let (inputs, labels) = (tokens.narrow(1, 0, len - 1), tokens.narrow(1, 1, len - 1));
        self.cross_entropy(&self.hidden(&inputs, Pass::default()), &labels)
    }

    /// [`loss`](Self::loss), of the `labels` that are not [`IGNORED`](TokenBatch::IGNORED). As in `transformers`,
    /// each stands in its own token's place, and is predicted from those before. Padding and each text's first
    /// token never count, so the labels can be the tokens themselves.
    #[track_caller]
    pub fn loss_with(&self, batch: &TokenBatch, labels: &Tensor) -> Tensor {
        // Shifting the labels alone keeps the inputs' length, which the caller may have rounded.
        let next = batch.counted(MODEL, labels).roll(-1, 1);
        let is_before_last =
            Tensor::positions(MODEL, next.shape()[1], next.device()).roll(-1, 0).ne(0);
        let has_next = match (batch.is_token(), &batch.position_ids) {
            (Some(is_token), _) => is_before_last & is_token,
            (None, Some(positions)) => is_before_last & positions.roll(-1, 1).eq(positions + 1),
            (None, None) => is_before_last,
        };
        let next = has_next.where_(next, TokenBatch::IGNORED);
        self.cross_entropy(&self.hidden(&batch.input_ids, Pass::over(batch)), &next)
    }

    /// [`LanguageModel::generate`], whose defaults are those of the folder's `generation_config.json`.
    #[track_caller]
    pub fn generate(
        &self,
        prompts: &[Vec<i32>],
        options: &GenerateOptions,
        rng: &Generator,
    ) -> Result<Vec<Vec<i32>>> {
        LanguageModel::generate(self, prompts, options, rng)
    }

    /// [`LanguageModel::stream`], with the same defaults.
    #[track_caller]
    pub fn stream(
        &self,
        prompts: &[Vec<i32>],
        options: &GenerateOptions,
        rng: &Generator,
    ) -> Result<TokenStream<'_, Self>> {
        LanguageModel::stream(self, prompts, options, rng)
    }

    #[track_caller]
    fn hidden(&self, tokens: &Tensor, mut pass: Pass) -> Tensor {
        let shape = tokens.shape();
        check_shape!(shape.len() == 2, "{MODEL}: tokens {shape:?} are not [batch, positions]");
        if let Some(texts) = pass.padding().map(<[_]>::len) {
            check_shape!(
                shape[0] == texts,
                "{MODEL}: tokens {shape:?} do not fit the cache's padding of {texts} texts"
            );
        }
        pass.is_checkpointed = self.description.is_checkpointed;
        match &self.body {
            Body::Gpt2(body) => body.forward(tokens, &mut pass),
            Body::Llama(body) => body.forward(tokens, &mut pass),
        }
    }

    #[track_caller]
    fn logits(&self, hidden: &Tensor) -> Tensor {
        let logits = self.lm_head.forward(hidden);
        let capped = self
            .body
            .logit_cap()
            .into_iter()
            .fold(logits, |logits, cap| (logits / cap).tanh() * cap);
        expose(self, "output", capped)
    }

    #[track_caller]
    fn cross_entropy(&self, hidden: &Tensor, labels: &Tensor) -> Tensor {
        match self.body.logit_cap().is_some() || is_captured(self) {
            true => cross_entropy(&self.logits(hidden).flatten(0, 1), &labels.flatten(0, 1)),
            false => self.lm_head.cross_entropy(hidden, labels),
        }
    }
}

impl LanguageModel for CausalLm {
    fn next_logits(&self, tokens: &Tensor, cache: &mut KvCache) -> Tensor {
        self.logits(&self.hidden(tokens, Pass::cached(cache)).select(1, -1))
    }

    fn context(&self) -> usize {
        self.context()
    }

    fn generation_defaults(&self) -> GenerateOptions {
        self.generation.clone()
    }
}

impl Architecture for CausalLm {
    fn blank(mut config: Json, rng: &Generator) -> Checked<Self> {
        let sees_images = config::model_type(&config)? == "gemma3";
        if sees_images {
            config = families::gemma3_text(&config)?;
        }
        let model_type = config::model_type(&config)?;
        let family = Family::of(&model_type);
        let defaults = family.map_or(json!({"tie_word_embeddings": true}), Family::defaults);
        let json = config::with_defaults(&config, defaults.clone());
        let (body, class) = match family {
            Some(family) => {
                (Body::Llama(Llama::new(family, &json, rng)?), format!("{family:?}ForCausalLM"))
            }
            None if model_type == "gpt2" => {
                (Body::Gpt2(Gpt2::new(&json, rng)?), "GPT2LMHeadModel".into())
            }
            None => {
                return Err(config::unsupported_model_type(
                    &json,
                    "gpt2, llama, mistral, qwen2, qwen3 and gemma3",
                ));
            }
        };
        config::expect(&json, "is_causal", json!(true))?;
        const TIED: &str = "tie_word_embeddings";
        let Flag(is_tied) = parse_one(&json, TIED)?.unwrap_or(Flag(defaults[TIED] == true));
        let table = &body.embedding().weight;
        let head = if is_tied { table.clone() } else { blank::zeros(table.shape(), rng.device()) };
        let generation = GenerateOptions::of_config(&config, Path::new(CONFIG));
        let mut description = Description::new(config, class, Some("CAUSAL_LM"), &[]);
        description.peft.renames =
            sees_images.then_some([families::name_alone, families::name_beside_images]);
        Ok(Self { body, lm_head: Linear::from_parts(head, None), generation, description })
    }

    described!();

    fn own_name(&self, name: &str, _: &BTreeSet<String>) -> Option<String> {
        let name = &*families::name_alone(name);
        let is_for_images =
            name.split('.').any(|part| ["vision_tower", "multi_modal_projector"].contains(&part));
        if is_for_images || LEFTOVERS.iter().any(|leftover| name.ends_with(leftover)) {
            return None;
        }
        // Some files name the body's weights without its own name.
        let body = self.body.name();
        Some(if is_within(name, &[body, "lm_head"]) {
            name.into()
        } else {
            format!("{body}.{name}")
        })
    }

    /// A model whose settings for generation cannot be used still trains, so that fault waits for `generate`.
    fn adapt(&mut self, folder: &Path, _: &Archive) -> Result<()> {
        let path = folder.join(GENERATION_CONFIG);
        let from_config =
            GenerateOptions::of_config(&self.description.config, &folder.join(CONFIG));
        self.generation = match self
            .description
            .keep(folder, GENERATION_CONFIG)
            .and(file::read_optional_json(&path))
        {
            Ok(Some(json)) => GenerateOptions::of_config(&json, &path).or_tokens_of(from_config),
            Ok(None) => from_config,
            Err(cause) => from_config.refused(cause),
        };
        Ok(())
    }

    /// GPT-2 keeps the sum over its branches as large as one.
    fn spread(&self, name: &str, _: &[usize], usual: f64) -> f64 {
        match &self.body {
            Body::Gpt2(body) if name.ends_with("c_proj.weight") => {
                usual / (2.0 * body.h.len() as f64).sqrt()
            }
            _ => usual,
        }
    }

    fn zero_padding(&self) {
        self.body.embedding().zero_padding();
    }
}

impl Module for CausalLm {
    fn visit(&self, visitor: &mut Visitor) {
        let name = self.body.name();
        match &self.body {
            Body::Gpt2(body) => visitor.field(name, body),
            Body::Llama(body) => visitor.field(name, body),
        }
        visitor.field("lm_head", &self.lm_head);
        visitor.inner(&self.description.peft);
    }
}

impl Body {
    fn name(&self) -> &'static str {
        match self {
            Self::Gpt2(_) => "transformer",
            Self::Llama(_) => "model",
        }
    }

    fn embedding(&self) -> &Embedding {
        match self {
            Self::Gpt2(body) => &body.wte,
            Self::Llama(body) => &body.embed_tokens,
        }
    }

    fn logit_cap(&self) -> Option<f64> {
        if let Self::Llama(body) = self { body.logit_cap } else { None }
    }
}
