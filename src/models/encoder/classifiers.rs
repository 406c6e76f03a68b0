//! Heads that give a class to each text, or to each token.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::Encoder;
use super::families::Family;
use crate::io::Archive;
use crate::models::config::{self, Checked, Json};
use crate::models::pretrained::{Architecture, Description};
use crate::models::{TokenBatch, blank, labels};
use crate::module::expose;
use crate::nn::{Dropout, Linear, cross_entropy};
use crate::{Generator, Module, Result, Tensor, Visitor};

/// BERT, RoBERTa or DistilBERT, with a head that classifies each text by its first token.
///
/// ```no_run
/// use tapegrad::{models, nn, optim, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = models::TextClassifier::with_new_head("distilbert-base-uncased", 3, &rng)?;
/// model.train();
/// let batch = models::TokenBatch::padded(&[vec![101, 2986, 102], vec![101, 102]], 0, rng.device());
/// let loss = nn::cross_entropy(&model.forward(&batch), &Tensor::from_indices(&[2, 0], rng.device()));
/// optim::AdamW::new(&model, 2e-5).step(&loss.backward());
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TextClassifier {
    encoder: Encoder,
    dense: Linear,
    dropout: Dropout,
    classifier: Linear,
    description: Description,
}

impl TextClassifier {
    classifier_methods!();
    encoder_methods!();

    /// The logits `[batch, classes]`. Pad shorter texts at their ends.
    #[track_caller]
    pub fn forward(&self, batch: &TokenBatch) -> Tensor {
        let first = self
            .encoder
            .forward("TextClassifier", batch, self.description.is_checkpointed)
            .select(1, 0);
        let pooled = match self.encoder.family {
            Family::Bert => self.dense.forward(&first).tanh(),
            Family::Roberta => self.dense.forward(&self.dropout.forward(&first)).tanh(),
            Family::DistilBert => self.dense.forward(&first).relu(),
        };
        expose(self, "output", self.classifier.forward(&self.dropout.forward(&pooled)))
    }

    /// Those of `dense` and of `classifier`.
    fn paths(&self) -> [&'static str; 2] {
        match self.encoder.family {
            Family::Bert => ["bert.pooler.dense", "classifier"],
            Family::Roberta => ["classifier.dense", "classifier.out_proj"],
            Family::DistilBert => ["pre_classifier", "classifier"],
        }
    }
}

impl Architecture for TextClassifier {
    fn blank(json: Json, rng: &Generator) -> Checked<Self> {
        const TASK: &str = "ForSequenceClassification";
        let ((encoder, config), device) = (Encoder::new(&json, rng)?, rng.device());
        expect_task(&json, TASK)?;
        let width = config.hidden_size.0;
        let is_distilled = encoder.family == Family::DistilBert;
        let head: &[_] =
            if is_distilled { &["pre_classifier", "classifier"] } else { &["classifier"] };
        Ok(Self {
            dense: blank::linear(width, width, true, device),
            dropout: Dropout::new(
                config.classifier_dropout.unwrap_or(config.hidden_dropout_prob).0,
                rng,
            ),
            classifier: blank::linear(width, labels::count(&json)?, true, device),
            description: Description::new(
                json,
                format!("{}{TASK}", encoder.class),
                Some("SEQ_CLS"),
                head,
            ),
            encoder,
        })
    }

    described!();

    fn own_name(&self, name: &str, _: &BTreeSet<String>) -> Option<String> {
        self.encoder.own_name(name, self.encoder.family.name(), &self.paths())
    }

    /// BERT's pooler is part of a new head only if the file has none.
    fn adapt(&mut self, _: &Path, weights: &Archive) -> Result<()> {
        let [pooler, _] = self.paths();
        if self.encoder.family == Family::Bert
            && weights.shape(&format!("{pooler}.weight")).is_none()
        {
            self.description.peft.head.push(pooler.into());
        }
        Ok(())
    }

    fn zero_padding(&self) {
        self.encoder.zero_padding();
    }
}

impl Module for TextClassifier {
    fn visit(&self, visitor: &mut Visitor) {
        let [dense, classifier] = self.paths();
        visitor.field(self.encoder.family.name(), &self.encoder);
        visitor.field(dense, &self.dense);
        visitor.field("dropout", &self.dropout);
        visitor.field(classifier, &self.classifier);
        visitor.inner(&self.description.peft);
    }
}

/// BERT, RoBERTa or DistilBERT, with a head that classifies each token, as for named entities.
#[derive(Clone, Debug)]
pub struct TokenClassifier {
    encoder: Encoder,
    dropout: Dropout,
    classifier: Linear,
    description: Description,
}

impl TokenClassifier {
    classifier_methods!();
    encoder_methods!();

    /// The logits `[batch, positions, classes]`.
    #[track_caller]
    pub fn forward(&self, batch: &TokenBatch) -> Tensor {
        let hidden =
            self.encoder.forward("TokenClassifier", batch, self.description.is_checkpointed);
        expose(self, "output", self.classifier.forward(&self.dropout.forward(&hidden)))
    }

    /// The mean cross-entropy of `labels` `[batch, positions]`, but for those at padding and those that are
    /// [`IGNORED`](TokenBatch::IGNORED).
    #[track_caller]
    pub fn loss(&self, batch: &TokenBatch, labels: &Tensor) -> Tensor {
        let labels = batch.counted("TokenClassifier", labels);
        cross_entropy(&self.forward(batch).flatten(0, 1), &labels.flatten(0, 1))
    }
}

impl Architecture for TokenClassifier {
    fn blank(json: Json, rng: &Generator) -> Checked<Self> {
        const TASK: &str = "ForTokenClassification";
        let (encoder, config) = Encoder::new(&json, rng)?;
        expect_task(&json, TASK)?;
        // DistilBERT's is for texts alone.
        let rate = config.classifier_dropout.filter(|_| encoder.family != Family::DistilBert);
        Ok(Self {
            dropout: Dropout::new(rate.unwrap_or(config.hidden_dropout_prob).0, rng),
            classifier: blank::linear(
                config.hidden_size.0,
                labels::count(&json)?,
                true,
                rng.device(),
            ),
            description: Description::new(
                json,
                format!("{}{TASK}", encoder.class),
                Some("TOKEN_CLS"),
                &["classifier"],
            ),
            encoder,
        })
    }

    described!();

    fn own_name(&self, name: &str, _: &BTreeSet<String>) -> Option<String> {
        self.encoder.own_name(name, self.encoder.family.name(), &["classifier"])
    }

    fn zero_padding(&self) {
        self.encoder.zero_padding();
    }
}

impl Module for TokenClassifier {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field(self.encoder.family.name(), &self.encoder);
        visitor.field("dropout", &self.dropout);
        visitor.field("classifier", &self.classifier);
        visitor.inner(&self.description.peft);
    }
}

/// Refuses the head of another task that has the same name, and perhaps the same shape.
fn expect_task(json: &Json, task: &str) -> Checked<()> {
    const ALIKE: [&str; 3] =
        ["ForSequenceClassification", "ForTokenClassification", "ForMultipleChoice"];
    let classes =
        config::get(json, "architectures").and_then(Value::as_array).into_iter().flatten();
    let is_other =
        |class: &&str| !class.ends_with(task) && ALIKE.iter().any(|other| class.ends_with(other));
    match classes.filter_map(Value::as_str).find(is_other) {
        Some(class) => Err(format!(
            "architectures has {class:?}, whose head is for another task; use with_new_head"
        )),
        None => Ok(()),
    }
}
