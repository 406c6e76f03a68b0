//! What differs between texts and images.

use std::hash::Hash;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tapegrad::hub::Tokenizer;
use tapegrad::models::{ImageClassifier, ImageTransform, TextClassifier, TokenBatch};
use tapegrad::prelude::*;

use crate::classes::MAX_SHOWN;
use crate::{Arguments, Result, images, note};

const MAX_LENGTH: usize = 128;
/// A batch of texts is padded to a multiple of this, so that a few plans serve all steps.
const LENGTH_STEP: usize = 32;

pub trait Task: Module + Clone + Send + Sync + 'static {
    type Input: Eq + Hash + Send + Sync + 'static;
    type Batch: Send + 'static;

    /// It keeps a head that has all of `classes`, and otherwise gets a new one.
    fn load(
        folder: &Path,
        classes: &[String],
        arguments: &Arguments,
        rng: &Generator,
    ) -> Result<Self>;
    fn labels(&self) -> Vec<String>;
    fn batch(&self, inputs: &[&Self::Input], device: &Device) -> Result<Self::Batch>;
    fn logits(&self, batch: &Self::Batch) -> Tensor;
    fn save(&self, folder: &Path) -> tapegrad::Result<()>;
}

/// The two classifiers have the same methods, but share no trait.
macro_rules! load_for {
    ($model:ty, $folder:expr, $classes:expr, $arguments:expr, $rng:expr) => {
        match <$model>::from_pretrained($folder, $rng) {
            Ok(model) if $classes.iter().all(|class| model.labels().contains(class)) => {
                note("the model has these classes, and keeps its head");
                model
            }
            found if $arguments.epochs == 0 => {
                let labels = found?.labels();
                let shown = &labels[..labels.len().min(MAX_SHOWN)];
                return Err(format!(
                    "with --epochs 0 the model needs these classes, but it has {shown:?}"
                )
                .into());
            }
            _ => <$model>::with_new_head($folder, $classes.len(), $rng)?.with_labels($classes),
        }
    };
}

#[derive(Clone, Module)]
pub struct Texts {
    model: TextClassifier,
    #[module(skip)]
    tokenizer: Tokenizer,
}

impl Task for Texts {
    type Input = String;
    type Batch = TokenBatch;

    fn load(
        folder: &Path,
        classes: &[String],
        arguments: &Arguments,
        rng: &Generator,
    ) -> Result<Self> {
        let model = load_for!(TextClassifier, folder, classes, arguments, rng);
        let length =
            arguments.max_length.map_or(MAX_LENGTH.min(model.context()), |length| length as usize);
        if length > model.context() {
            return Err(
                format!("--max-length {length} is over this model's {}", model.context()).into()
            );
        }
        let tokenizer =
            Tokenizer::from_pretrained(folder)?.max_length(length).pad_to_multiple_of(LENGTH_STEP);
        Ok(Self { model, tokenizer })
    }

    fn labels(&self) -> Vec<String> {
        self.model.labels()
    }

    fn batch(&self, texts: &[&String], device: &Device) -> Result<TokenBatch> {
        Ok(self.tokenizer.batch(texts, device)?)
    }

    fn logits(&self, batch: &TokenBatch) -> Tensor {
        self.model.forward(batch)
    }

    fn save(&self, folder: &Path) -> tapegrad::Result<()> {
        self.model.save_pretrained(folder).and_then(|()| self.tokenizer.save_pretrained(folder))
    }
}

#[derive(Clone, Module)]
pub struct Images {
    model: ImageClassifier,
    #[module(skip)]
    transform: ImageTransform,
}

impl Task for Images {
    type Input = PathBuf;
    type Batch = Tensor;

    fn load(
        folder: &Path,
        classes: &[String],
        arguments: &Arguments,
        rng: &Generator,
    ) -> Result<Self> {
        let model = load_for!(ImageClassifier, folder, classes, arguments, rng);
        Ok(Self { transform: model.transform()?, model })
    }

    fn labels(&self) -> Vec<String> {
        self.model.labels()
    }

    fn batch(&self, paths: &[&PathBuf], device: &Device) -> Result<Tensor> {
        let Self { transform, .. } = self;
        let pixels = paths
            .par_iter()
            .map(|path| images::pixels(path, transform))
            .collect::<Result<Vec<_>>>()?;
        let [height, width] = transform.size();
        Ok(Tensor::from_slice(
            &pixels.concat(),
            [paths.len(), height, width, transform.channels()],
            device,
        ))
    }

    fn logits(&self, pixels: &Tensor) -> Tensor {
        self.model.forward(&self.transform.normalize(pixels))
    }

    fn save(&self, folder: &Path) -> tapegrad::Result<()> {
        self.model.save_pretrained(folder)
    }
}
