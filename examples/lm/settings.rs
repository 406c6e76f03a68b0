//! The flags that decide how a run goes. A resumed run takes them from its folder.

use std::path::Path;

use clap::{Parser, ValueEnum, value_parser};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tapegrad::models::{CausalLm, PretrainedOptions};
use tapegrad::{DType, Generator, Precision};

use crate::flags::{Mode, non_negative};
use crate::{Result, about, text};

/// Tells our file of settings from any other tool's.
pub const MARK: &str = "tapegrad_lm";

#[derive(Clone, Debug, Parser, Serialize)]
pub struct Settings {
    /// A Hugging Face folder or a name on the hub [default: a small byte-level GPT, from scratch]
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// The step at which to stop, those before a resumption included [default: 1000]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[serde(serialize_with = "as_text")]
    pub steps: Option<u32>,
    /// The tokens that each example predicts [default: 128, or up to 1024 of a chat; at most the model's context]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..=1 << 20))]
    #[serde(serialize_with = "as_text")]
    pub context: Option<u32>,
    /// The examples of a step, over all ranks [default: 8]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..=1 << 16))]
    #[serde(serialize_with = "as_text")]
    pub batch: Option<u32>,
    /// The learning rate [default: 1e-3 from scratch, 5e-5 to fine-tune, 5e-4 with LoRA]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = non_negative)]
    #[serde(serialize_with = "as_text")]
    pub lr: Option<f64>,
    /// Train only adapters of this rank, which are merged into the saved weights
    #[arg(long, value_name = "RANK", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..=4096))]
    #[serde(serialize_with = "as_text")]
    pub lora: Option<u32>,
    /// The width of a model from scratch, which has 4 layers and 4 heads [default: 128]
    #[arg(long, value_name = "N", allow_negative_numbers = true, conflicts_with = "model", value_parser = width)]
    #[serde(serialize_with = "as_text")]
    pub width: Option<u32>,
    /// The arithmetic of matmuls; mixed also scales the loss [default: f32, or mixed-bf16 for weights in bf16]
    #[arg(long, value_name = "P")]
    pub precision: Option<Mode>,
    /// What the weights are held and saved in [default: f32]
    #[arg(long, value_name = "D")]
    pub dtype: Option<Weights>,
    /// Seeds new weights, dropout and the order of the examples [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    #[serde(serialize_with = "as_text")]
    pub seed: Option<u64>,
    /// What the file is [default: chat if there is a --model and the first line has "messages"]
    #[arg(long, value_name = "F")]
    pub format: Option<Format>,
    /// Whether each window of a text begins with the start token, if the model has one [default: true]
    #[arg(long, value_name = "BOOL")]
    #[serde(serialize_with = "as_text", rename = "start-token")]
    pub start_token: Option<bool>,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Weights {
    F32,
    Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// All of it is learnt
    Text,
    /// JSON Lines, each {"messages": [{"role": …, "content": …}, …]}; only the replies are learnt
    Chat,
}

impl Weights {
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::Bf16 => DType::BF16,
        }
    }

    pub fn load(self, folder: &Path, rng: &Generator) -> tapegrad::Result<CausalLm> {
        CausalLm::from_pretrained_with(folder, &PretrainedOptions::new().dtype(self.dtype()), rng)
    }
}

impl Settings {
    /// Fills in each default, so that a later version's defaults cannot change this run.
    pub fn completed(self, model_context: usize, text: &str) -> Self {
        let first_line = text.trim_start().lines().next().unwrap_or_default();
        let has_chats = self.model.is_some()
            && first_line.starts_with('{')
            && first_line.contains("\"messages\"");
        let format = self.format.unwrap_or(if has_chats { Format::Chat } else { Format::Text });
        let context = model_context.min(if format == Format::Chat {
            Self::CHAT_CONTEXT
        } else {
            Self::CONTEXT
        });
        let lr = match (&self.model, self.lora) {
            (None, _) => 1e-3,
            (Some(_), None) => 5e-5,
            (Some(_), Some(_)) => 5e-4,
        };
        // Without autocasting, the loss too would have only bf16's bits.
        let precision =
            if self.weights().dtype() == DType::BF16 { Mode::MixedBf16 } else { Mode::F32 };
        Self {
            steps: self.steps.or(Some(1000)),
            context: self.context.or(Some(context as u32)),
            batch: self.batch.or(Some(8)),
            lr: self.lr.or(Some(lr)),
            precision: self.precision.or(Some(precision)),
            dtype: Some(self.weights()),
            seed: self.seed.or(Some(0)),
            format: Some(format),
            start_token: self.start_token.or(Some(true)),
            ..self
        }
    }

    pub const CONTEXT: usize = 128;
    const CHAT_CONTEXT: usize = 1024;

    pub fn steps(&self) -> u64 {
        self.steps.unwrap_or_default().into()
    }

    pub fn batch_and_context(&self) -> [usize; 2] {
        [self.batch, self.context].map(|size| size.unwrap_or(1) as usize)
    }

    pub fn weights(&self) -> Weights {
        self.dtype.unwrap_or(Weights::F32)
    }

    pub fn precision(&self) -> Precision {
        self.precision.unwrap_or(Mode::F32).into()
    }

    /// Each flag's value as text, or null.
    pub fn to_json(&self) -> Value {
        let mut saved = json!(self);
        saved[MARK] = json!(1);
        saved
    }

    pub fn read(path: &Path) -> Result<Self> {
        let saved: serde_json::Map<_, _> =
            serde_json::from_str(&text::read(path)?).map_err(about(path))?;
        let flags =
            saved.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_str()?)));
        let saved =
            Self::try_parse_from(["lm".into()].into_iter().chain(flags)).map_err(about(path))?;
        // Older runs have none of these, and began without a start token.
        let (format, start_token) =
            (saved.format.or(Some(Format::Text)), saved.start_token.or(Some(false)));
        Ok(Self { dtype: Some(saved.weights()), format, start_token, ..saved })
    }

    /// The settings at `path`. Of those given again, only the steps may differ.
    pub fn resumed(&self, path: &Path) -> Result<Self> {
        let saved = Self::read(path)?;
        let (given, known) = (self.to_json(), saved.to_json());
        for (name, value) in given.as_object().into_iter().flatten() {
            if name != "steps" && !value.is_null() && *value != known[name] {
                let was =
                    known[name].as_str().map_or("without it".into(), |was| format!("with {was:?}"));
                return Err(
                    format!("--{name} is {value}, but this run began {was}; leave it out").into()
                );
            }
        }
        Ok(Self { steps: self.steps.or(saved.steps), ..saved })
    }
}

/// As it would be typed, so that a saved run is read back by the flags' own parsers.
fn as_text<S: Serializer>(
    value: &Option<impl ToString>,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    value.as_ref().map(ToString::to_string).serialize(to)
}

fn width(text: &str) -> std::result::Result<u32, &'static str> {
    text.parse()
        .ok()
        .filter(|width| (4..=4096).contains(width) && width % 4 == 0)
        .ok_or("this must be a multiple of 4, from 4 to 4096")
}
