//! Models that classify images.

mod resnet;
mod timm;
mod transform;
mod vit;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use self::resnet::ResNet;
pub use self::transform::ImageTransform;
use self::vit::Vit;
use super::config::{self, Checked, Json};
use super::pretrained::{Architecture, CONFIG, Description};
use super::{blank, labels};
use crate::error::format_error;
use crate::io::{Archive, file};
use crate::module::{dotted, expose};
use crate::nn::{Linear, is_within};
use crate::{Generator, Module, Param, Result, Tensor, Visitor};

const MODEL: &str = "ImageClassifier";
const PREPROCESSOR: &str = "preprocessor_config.json";

/// ViT or ResNet, from a folder of `transformers` or of timm. It keeps that library's names, and saves for it.
///
/// ```no_run
/// use tapegrad::{models, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = models::ImageClassifier::from_pretrained("resnet-50", &rng)?;
/// let pixels = Tensor::from_slice(&vec![128u8; 224 * 224 * 3], [1, 224, 224, 3], rng.device());
/// let class: i64 = model.forward(&model.transform()?.normalize(&pixels)).argmax(1).item()?;
/// println!("{}", model.labels()[class as usize]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ImageClassifier {
    body: Body,
    classifier: Linear,
    /// Of the body and of the classifier.
    paths: [&'static str; 2],
    /// Where it was loaded from, for errors to name.
    folder: PathBuf,
    description: Description,
}

enum Config {
    Vit(vit::Config),
    ResNet(resnet::Config),
}

#[derive(Clone, Debug, Module)]
enum Body {
    Vit(Vit),
    ResNet(ResNet),
}

impl ImageClassifier {
    classifier_methods!();

    /// From [normalised](ImageTransform::normalize) images `[batch, channels, height, width]` to the logits
    /// `[batch, classes]`. A ViT takes only the size in its config.
    #[track_caller]
    pub fn forward(&self, images: &Tensor) -> Tensor {
        expose(self, "output", self.classifier.forward(&self.features(images)))
    }

    /// What the head reads, `[batch, width]`.
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        let (weight, shape, dtype) = (self.first_weight(), images.shape(), images.dtype());
        let channels = weight.shape()[1];
        check_dtype!(
            dtype.is_float(),
            "{MODEL}: images are floats, not {dtype}; use its transform's normalize"
        );
        check_shape!(
            shape.len() == 4 && shape[1] == channels,
            "{MODEL}: images {shape:?} are not [batch, {channels}, height, width]"
        );
        let (images, is_checkpointed) =
            (images.to_dtype(weight.dtype()), self.description.is_checkpointed);
        match &self.body {
            Body::Vit(body) => body.forward(&images, is_checkpointed),
            Body::ResNet(body) => body.forward(&images, is_checkpointed),
        }
    }

    /// How to prepare its images, from the folder's `preprocessor_config.json` or from timm's config.
    pub fn transform(&self) -> Result<ImageTransform> {
        let Description { config, companions, .. } = &self.description;
        let channels = self.first_weight().shape()[1];
        let size = if let Body::Vit(body) = &self.body { Some(body.image_size) } else { None };
        let (name, transform) = match companions
            .get(PREPROCESSOR)
            .map(|text| file::parse_json(text))
        {
            _ if config::is_timm(config) => {
                (CONFIG, ImageTransform::of_timm(config, size, channels))
            }
            Some(json) => (
                PREPROCESSOR,
                json.and_then(|json| ImageTransform::of_processor(&json, size.is_none(), channels)),
            ),
            None => (PREPROCESSOR, Err("it is absent, so how to prepare images is unknown".into())),
        };
        let fitting = transform.and_then(|own| match size {
            Some(size) if size != own.size() => {
                Err(format!("its size is {:?}, and the model's {size:?}", own.size()))
            }
            _ => Ok(own),
        });
        fitting.map_err(|reason| format_error(&self.folder.join(name), reason))
    }

    fn first_weight(&self) -> &Param {
        match &self.body {
            Body::Vit(body) => body.first_weight(),
            Body::ResNet(body) => body.first_weight(),
        }
    }
}

impl Architecture for ImageClassifier {
    fn blank(json: Json, rng: &Generator) -> Checked<Self> {
        let is_timm = config::is_timm(&json);
        let config = match &*config::model_type(&json)? {
            _ if is_timm => timm::parse(&json)?,
            "vit" => Config::Vit(vit::Config::parse(&json)?),
            "resnet" => Config::ResNet(resnet::Config::parse(&json)?),
            _ => {
                return Err(config::unsupported_model_type(
                    &json,
                    "vit, resnet and the configs of timm",
                ));
            }
        };
        let (body, width, class, paths) = match &config {
            Config::Vit(config) => {
                let (names, paths) = if is_timm {
                    (&vit::TIMM, ["", "head"])
                } else {
                    (&vit::TRANSFORMERS, ["vit", "classifier"])
                };
                (Body::Vit(Vit::new(config, names, rng)?), config.hidden_size.0, "ViT", paths)
            }
            Config::ResNet(config) => {
                let width = *config.hidden_sizes.0.last().expect("a stage");
                let paths = if is_timm { ["", "fc"] } else { ["resnet", "classifier.1"] };
                (Body::ResNet(ResNet::new(config, is_timm, rng.device())?), width, "ResNet", paths)
            }
        };
        let classifier = blank::linear(width, labels::count(&json)?, true, rng.device());
        let mut description =
            Description::new(json, format!("{class}ForImageClassification"), None, &paths[1..]);
        description.peft.renames =
            (paths[0] == "vit").then_some([vit::file_name, vit::module_name]);
        Ok(Self { body, classifier, paths, folder: PathBuf::new(), description })
    }

    described!();

    /// A body that was saved alone lacks its own name, and may have a pooler that no classifier uses.
    fn own_name(&self, name: &str, _: &BTreeSet<String>) -> Option<String> {
        let [body, _] = self.paths;
        let name = if is_within(name, &self.paths) { name.into() } else { dotted(body, name) };
        let name = if body == "vit" { vit::file_name(&name) } else { name };
        (!is_within(&name, &["vit.pooler", "vit.embeddings.mask_token"])).then_some(name)
    }

    fn adapt(&mut self, folder: &Path, _: &Archive) -> Result<()> {
        self.folder = folder.into();
        self.description.keep(folder, PREPROCESSOR)
    }

    /// Kaiming's, by the fan-out, for ResNet's convolutions.
    fn spread(&self, _: &str, shape: &[usize], usual: f64) -> f64 {
        match (&self.body, shape) {
            (Body::ResNet(_), &[outputs, _, height, width]) => {
                (2.0 / (outputs * height * width) as f64).sqrt()
            }
            _ => usual,
        }
    }
}

impl Module for ImageClassifier {
    fn visit(&self, visitor: &mut Visitor) {
        match self.paths[0] {
            "" => visitor.inner(&self.body),
            path => visitor.field(path, &self.body),
        }
        visitor.field(self.paths[1], &self.classifier);
        visitor.inner(&self.description.peft);
    }
}
