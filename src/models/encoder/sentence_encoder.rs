//! One vector for each text, as the `sentence-transformers` library makes it.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Encoder, POOLER};
use crate::error::format_error;
use crate::io::{Archive, file};
use crate::models::config::{self, Checked, Json};
use crate::models::pretrained::{Architecture, Description};
use crate::models::{TokenBatch, blank};
use crate::module::expose;
use crate::nn::Linear;
use crate::{Generator, Module, Result, Tensor, Visitor};

const MODULES: &str = "modules.json";

/// BERT, RoBERTa or DistilBERT without a head, whose tokens are pooled into a vector for each text.
///
/// It pools and normalises as the folder's files for `sentence-transformers` say. Without those it takes the mean.
#[derive(Clone, Debug)]
pub struct SentenceEncoder {
    encoder: Encoder,
    /// Unused. It is kept if the folder has it, since `transformers` looks for it.
    pooler: Option<Linear>,
    pooling: Pooling,
    is_normalized: bool,
    description: Description,
}

#[derive(Clone, Copy, Debug)]
enum Pooling {
    First,
    Mean,
    Max,
}

impl SentenceEncoder {
    pretrained_methods!();
    encoder_methods!();

    /// The vectors `[batch, width]`.
    #[track_caller]
    pub fn forward(&self, batch: &TokenBatch) -> Tensor {
        let tokens = self.token_embeddings(batch);
        let is_token = batch.is_token().map(|is_token| is_token.unsqueeze(2));
        let pooled = match (self.pooling, is_token) {
            (Pooling::First, None) => tokens.select(1, 0),
            (Pooling::First, Some(is_token)) => {
                (is_token.cumsum(1).eq(1) & is_token).where_(tokens, 0).sum(1)
            }
            (Pooling::Mean, None) => tokens.mean(1),
            (Pooling::Max, None) => tokens.max(1),
            (Pooling::Mean, Some(is_token)) => {
                let sums = is_token.where_(tokens.widened(), 0).sum(1);
                (sums / is_token.sum(1).clamp_min(1)).to_dtype(tokens.dtype())
            }
            (Pooling::Max, Some(is_token)) => is_token.where_(tokens, f32::NEG_INFINITY).max(1),
        };
        expose(
            self,
            "output",
            if self.is_normalized { pooled.normalize(2.0, 1, 1e-12) } else { pooled },
        )
    }

    /// What is pooled: the last hidden states `[batch, positions, width]`, on which to put a head of your own.
    #[track_caller]
    pub fn token_embeddings(&self, batch: &TokenBatch) -> Tensor {
        self.encoder.forward("SentenceEncoder", batch, self.description.is_checkpointed)
    }

    fn read_modules(&mut self, folder: &Path) -> Result<()> {
        #[derive(Deserialize)]
        struct Step {
            path: String,
            r#type: String,
        }
        let path = folder.join(MODULES);
        let steps: Vec<Step> = serde_json::from_str(&file::read_text(&path)?)
            .map_err(|error| format_error(&path, error.to_string().escape_debug().to_string()))?;
        for (index, Step { path: inner, r#type }) in steps.iter().enumerate() {
            let is_plain =
                !inner.is_empty() && inner.chars().all(|c| c.is_alphanumeric() || c == '_');
            match (
                index,
                r#type
                    .strip_prefix("sentence_transformers.")
                    .and_then(|own| own.rsplit('.').next()),
            ) {
                (0, Some("Transformer")) if inner.is_empty() => {}
                (1, Some("Pooling")) if is_plain => {
                    let path = folder.join(inner).join("config.json");
                    self.pooling = Pooling::of(&file::read_json(&path)?)
                        .map_err(|why| format_error(&path, why))?;
                }
                (2, Some("Normalize")) => self.is_normalized = true,
                _ => {
                    let step = file::shown(&json!(r#type));
                    return Err(format_error(
                        &path,
                        format!("its module {index} is {step}, which is not supported"),
                    ));
                }
            }
            if is_plain {
                self.description.keep(folder, &format!("{inner}/config.json"))?;
            }
        }
        self.description.keep(folder, MODULES)
    }
}

impl Pooling {
    /// Older files have a flag for each mode, and newer ones its name.
    fn of(json: &Json) -> Checked<Self> {
        let flags = json.iter().filter(|(_, is_on)| **is_on == true);
        let flags = flags.filter_map(|(name, _)| name.strip_prefix("pooling_mode_"));
        let modes = config::get(json, "pooling_mode").cloned().unwrap_or_else(|| flags.collect());
        let modes = modes.as_array().map_or(std::slice::from_ref(&modes), Vec::as_slice);
        match Vec::from_iter(modes.iter().map(Value::as_str))[..] {
            [] | [Some("mean" | "mean_tokens")] => Ok(Self::Mean),
            [Some("cls" | "cls_token")] => Ok(Self::First),
            [Some("max" | "max_tokens")] => Ok(Self::Max),
            _ => Err(format!(
                "pooling_mode is {}, which is not supported",
                file::shown(&json!(modes))
            )),
        }
    }
}

impl Architecture for SentenceEncoder {
    fn blank(json: Json, rng: &Generator) -> Checked<Self> {
        let (encoder, _) = Encoder::new(&json, rng)?;
        let description = Description::new(
            json,
            format!("{}Model", encoder.class),
            Some("FEATURE_EXTRACTION"),
            &[],
        );
        Ok(Self {
            encoder,
            pooler: None,
            pooling: Pooling::Mean,
            is_normalized: false,
            description,
        })
    }

    described!();

    fn own_name(&self, name: &str, _: &BTreeSet<String>) -> Option<String> {
        self.encoder.own_name(name, "", &[POOLER])
    }

    fn adapt(&mut self, folder: &Path, weights: &Archive) -> Result<()> {
        let table = &self.encoder.words.weight;
        let (width, has_pooler) =
            (table.shape()[1], weights.shape(&format!("{POOLER}.weight")).is_some());
        self.pooler = has_pooler.then(|| blank::linear(width, width, true, &table.device()));
        if !folder.join(MODULES).exists() {
            return Ok(());
        }
        // Each with the value at which it changes nothing.
        let unsupported = json!({
            "default_prompt_name": null, "truncate_dim": null, "config_args": {}, "config_kwargs": {},
            "processing_kwargs": {}, "transformer_task": "feature-extraction", "module_output_name": "token_embeddings",
        });
        for name in ["sentence_bert_config.json", "config_sentence_transformers.json"] {
            let json = file::read_optional_json(&folder.join(name))?.unwrap_or_default();
            config::expect_each(&json, &unsupported)
                .map_err(|reason| format_error(&folder.join(name), reason))?;
            self.description.keep(folder, name)?;
        }
        self.read_modules(folder)
    }

    fn zero_padding(&self) {
        self.encoder.zero_padding();
    }
}

impl Module for SentenceEncoder {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.inner(&self.encoder);
        visitor.field(POOLER, &self.pooler);
        visitor.inner(&self.description.peft);
    }
}
