//! Decoder-only language models: loading, saving and their loss.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::config::{self, Checked, Flag, Json, Number, Text, parse_one};
use super::gpt2::Gpt2;
use super::llama::Llama;
use super::past::Past;
use super::{PretrainedOptions, zeros};
use crate::error::{format_error, io_error};
use crate::io::{self, LoadOptions, Safetensors, file};
use crate::module::{expose, is_captured};
use crate::nn::{Embedding, KvCache, Linear, Lora, cross_entropy, init, linear_cross_entropy};
use crate::{DType, Error, Generator, Module, ModuleExt, Result, Tensor, Visitor, atomic_file};

const CONFIG: &str = "config.json";
/// The largest Llama has 0.4 of this.
const MAX_PARAMETERS: u128 = 1_000_000_000_000;
/// Constants that older versions of `transformers` saved with the weights.
const LEFTOVERS: [&str; 3] = [".attn.bias", ".attn.masked_bias", "rotary_emb.inv_freq"];

/// GPT-2 or Llama: a transformer that predicts each next token, with the parameter names and the results
/// of `transformers`.
///
/// ```no_run
/// use tapegrad::{nn, optim, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = nn::CausalLm::from_pretrained("SmolLM2-135M", &rng)?;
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
    config: Json,
}

#[derive(Clone, Debug)]
enum Body {
    Gpt2(Gpt2),
    Llama(Llama),
}

impl CausalLm {
    /// Loads `config.json` and the weights of a folder, as f32, onto the device of `rng`, which serves
    /// its dropout. The model is in [`eval`](ModuleExt::eval) mode, as in `transformers`.
    ///
    /// A setting that would change the results and is not supported is an error that names it.
    pub fn from_pretrained(folder: impl AsRef<Path>, rng: &Generator) -> Result<Self> {
        Self::from_pretrained_with(folder, &PretrainedOptions::new(), rng)
    }

    /// [`from_pretrained`](Self::from_pretrained), in another dtype.
    #[track_caller]
    pub fn from_pretrained_with(
        folder: impl AsRef<Path>,
        options: &PretrainedOptions,
        rng: &Generator,
    ) -> Result<Self> {
        let path = folder.as_ref().join(CONFIG);
        // What stands in the model's place, such as a GGUF file, says more than that this is absent.
        if !path.exists()
            && let Err(cause) = io::expect_weights(folder.as_ref())
        {
            return Err(match cause {
                Error::Format { path, reason } => {
                    format_error(&path, format!("{reason}; a model also needs a {CONFIG}"))
                }
                other => other,
            });
        }
        let model =
            Self::blank(file::read_json(&path)?, rng).map_err(|why| format_error(&path, why))?;
        model.cast_to(options.dtype_for(folder.as_ref(), rng.device())?);
        // Some files name the body's weights without this.
        let prefix = format!("{}.", model.body.name());
        let options = LoadOptions::new()
            .skip(|name| LEFTOVERS.iter().any(|leftover| name.ends_with(leftover)))
            .rename(move |name| match name.starts_with(&prefix) || name.starts_with("lm_head.") {
                true => name.into(),
                false => format!("{prefix}{name}"),
            });
        model.load_safetensors_with(folder, &options)?;
        model.eval();
        Ok(model)
    }

    /// A model to train from scratch, from the text of a `config.json`.
    ///
    /// ```
    /// use tapegrad::{nn, prelude::*};
    ///
    /// let config = r#"{"model_type": "gpt2", "vocab_size": 256, "n_embd": 32, "n_layer": 2, "n_head": 4}"#;
    /// let model = nn::CausalLm::from_config(config, &Generator::new(0, &Device::auto()?))?;
    /// assert_eq!(model.context(), 1024);
    /// # Ok::<(), tapegrad::Error>(())
    /// ```
    pub fn from_config(json: &str, rng: &Generator) -> Result<Self> {
        let refuse = |reason: String| format_error(Path::new(CONFIG), reason);
        let config = file::parse_json(json.as_bytes()).map_err(refuse)?;
        let spread = parse_one(&config, "initializer_range").map_err(refuse)?;
        let Number(spread) = spread.unwrap_or(Number(0.02));
        let model = Self::blank(config, rng).map_err(refuse)?;
        for (name, param) in model.named_parameters().iter().filter(|(_, x)| x.shape().len() == 2) {
            // GPT-2 keeps the sum over its branches as large as one.
            let branches = match &model.body {
                Body::Gpt2(body) if name.ends_with("c_proj.weight") => 2 * body.h.len(),
                _ => 1,
            };
            init::normal(param, 0.0, spread / (branches as f64).sqrt(), rng);
        }
        model.body.embedding().zero_padding();
        Ok(model)
    }

    /// Writes `model.safetensors` and `config.json` into a folder, for this type or for `transformers`.
    /// LoRA adapters are merged in the file, and stay as they are in the model.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, merged) = (folder.as_ref(), self.deep_copy());
        std::fs::create_dir_all(folder).map_err(io_error("create", folder))?;
        Lora::try_merge(&merged)?;
        // Links are replaced: those of the hub's cache lead to files that other models share.
        io::save_module(&merged, &folder.join("model.safetensors"))?;

        // `transformers` converts the weights to the dtype that it finds here.
        let dtype = match self.lm_head.weight.array().dtype() {
            DType::BF16 => "bfloat16".into(),
            other => format!("float{}", 8 * other.size()),
        };
        let class = match self.body {
            Body::Gpt2(_) => "GPT2LMHeadModel",
            Body::Llama(_) => "LlamaForCausalLM",
        };
        let (mut config, path) = (self.config.clone(), folder.join(CONFIG));
        config.extend(["dtype", "torch_dtype"].map(|name| (name.into(), json!(dtype))));
        config.insert("architectures".into(), json!([class]));
        let text = format!("{:#}\n", Value::Object(config));
        atomic_file::replace(&path, |file| {
            file.write_all(text.as_bytes()).map_err(io_error("write", &path))
        })
    }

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
        self.logits(tokens, &mut Past::none())
    }

    /// [`forward`](Self::forward), for tokens that follow those that `cache` has seen. For texts of unequal
    /// length, pad them at their starts, and tell the cache of that [`left_padding`](KvCache::left_padding).
    #[track_caller]
    pub fn forward_cached(&self, tokens: &Tensor, cache: &mut KvCache) -> Tensor {
        self.logits(tokens, &mut Past::of(cache))
    }

    /// The mean cross-entropy of each token of `[batch, positions]` after the first, padding
    /// included. To leave that out, give [`cross_entropy`] the logits, and labels of −100 there.
    ///
    /// The logits exist only in chunks, by [`linear_cross_entropy`], unless a
    /// [`capture`](crate::autograd::capture) wants them.
    #[track_caller]
    pub fn loss(&self, tokens: &Tensor) -> Tensor {
        let &[_, len @ (2..)] = tokens.shape() else {
            let shape = tokens.shape();
            mistake!(Shape, "CausalLm: tokens {shape:?} are not [batch, 2 or more positions]");
        };
        let (inputs, labels) = (tokens.narrow(1, 0, len - 1), tokens.narrow(1, 1, len - 1));
        if is_captured(&self.lm_head) {
            return cross_entropy(&self.forward(&inputs).flatten(0, 1), &labels.flatten(0, 1));
        }
        let hidden = self.hidden(&inputs, &mut Past::none());
        let weight = self.lm_head.weight.value();
        let Some([low, up]) = self.lm_head.adapter.factors(&hidden) else {
            return linear_cross_entropy(&hidden, &weight, None, &labels);
        };
        // An adapter's product is that of a few more columns on both sides.
        let [wide_hidden, wide_weight] = [[hidden, low], [weight, up]]
            .map(|[own, added]| Tensor::cat(&[&own, &added.to_dtype(own.dtype())], -1));
        linear_cross_entropy(&wide_hidden, &wide_weight, None, &labels)
    }

    #[track_caller]
    fn logits(&self, tokens: &Tensor, past: &mut Past) -> Tensor {
        expose(self, "output", self.lm_head.forward(&self.hidden(tokens, past)))
    }

    #[track_caller]
    fn hidden(&self, tokens: &Tensor, past: &mut Past) -> Tensor {
        let shape = tokens.shape();
        check_shape!(shape.len() == 2, "CausalLm: tokens {shape:?} are not [batch, positions]");
        if let Some(texts) = past.padding().map(<[_]>::len) {
            check_shape!(
                shape[0] == texts,
                "CausalLm: tokens {shape:?} do not fit the cache's padding of {texts} texts"
            );
        }
        match &self.body {
            Body::Gpt2(body) => body.forward(tokens, past),
            Body::Llama(body) => body.forward(tokens, past),
        }
    }

    /// With weights of zero, which take no memory.
    fn blank(json: Json, rng: &Generator) -> Checked<Self> {
        let Text(model_type) = parse_one(&json, "model_type")?.unwrap_or_default();
        let (body, is_tied_by_default) = match &*model_type {
            "gpt2" => (Body::Gpt2(Gpt2::new(&json, rng)?), true),
            "llama" => (Body::Llama(Llama::new(&json, rng)?), false),
            _ => return Err(config::unsupported(&json, "model_type") + "; gpt2 and llama are"),
        };
        config::expect_a_plain_decoder(&json)?;
        let table = &body.embedding().weight;
        let Flag(is_tied) =
            parse_one(&json, "tie_word_embeddings")?.unwrap_or(Flag(is_tied_by_default));
        let head = if is_tied { table.clone() } else { zeros(table.shape(), rng.device()) };
        let model = Self { body, lm_head: Linear::from_parts(head, None), config: json };
        match model.parameters().iter().map(|param| param.array().count() as u128).sum() {
            ..=MAX_PARAMETERS => Ok(model),
            count => Err(format!("it asks for {count} parameters; the limit is {MAX_PARAMETERS}")),
        }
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
}
