//! How a model's images were prepared in its training.

use serde::Deserialize;
use serde_json::json;

use super::timm;
use crate::models::config::{
    self, Checked, Count, Flag, Json, Number, Numbers, Pair, Rate, Section, Text, parse_one,
};
use crate::{DType, Tensor};

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];
/// Pillow's numbers for its filters.
const BILINEAR: usize = 2;
const BICUBIC: usize = 3;

/// How to prepare images for an [`ImageClassifier`](super::ImageClassifier): resize each to its
/// [`resized_size`](Self::resized_size), cut [`size`](Self::size) out of its middle, and
/// [`normalize`](Self::normalize) them. Sizes are `[height, width]`.
#[derive(Clone, Debug)]
pub struct ImageTransform {
    resize: Resize,
    size: [usize; 2],
    is_bicubic: bool,
    /// What bytes are multiplied by.
    scale: f64,
    mean: Vec<f64>,
    std: Vec<f64>,
}

#[derive(Clone, Copy, Debug)]
enum Resize {
    To([usize; 2]),
    ShortestEdge(usize),
}

impl ImageTransform {
    /// What to resize an image of this size to. It is at least [`size`](Self::size).
    pub fn resized_size(&self, [height, width]: [usize; 2]) -> [usize; 2] {
        match self.resize {
            Resize::To(size) => size,
            Resize::ShortestEdge(edge) => [height, width]
                .map(|side| (side as u64 * edge as u64 / height.min(width).max(1) as u64) as usize)
                .map(|side| side.max(edge)),
        }
    }

    /// Whether to resize with the bicubic filter, rather than the bilinear. Either is antialiased.
    pub fn is_bicubic(&self) -> bool {
        self.is_bicubic
    }

    /// What the model takes.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The channels that the model takes.
    pub fn channels(&self) -> usize {
        self.mean.len()
    }

    /// From bytes `[batch, height, width, channels]`, as decoders give them, to the model's f32 `[batch, channels,
    /// height, width]`.
    #[track_caller]
    pub fn normalize(&self, pixels: &Tensor) -> Tensor {
        let (shape, channels, dtype) = (pixels.shape(), self.channels(), pixels.dtype());
        check_dtype!(dtype == DType::U8, "normalize: pixels are u8, not {dtype}");
        check_shape!(
            shape.len() == 4 && shape[3] == channels,
            "normalize: pixels {shape:?} are not [batch, height, width, {channels}]"
        );
        let [mean, std] = [&self.mean, &self.std].map(|values| {
            let values = Vec::from_iter(values.iter().map(|&value| value as f32));
            Tensor::from_slice(&values, [channels], pixels.device())
        });
        ((pixels.to_dtype(DType::F32) * self.scale - mean) / std).permute([0, 3, 1, 2])
    }

    /// From a `preprocessor_config.json`. ResNet's processor is ConvNeXt's, unless the file names another.
    pub(super) fn of_processor(json: &Json, is_resnet: bool, channels: usize) -> Checked<Self> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(alias = "feature_extractor_type")]
            image_processor_type: Option<Text>,
            resample: Option<Count>,
            crop_pct: Option<Rate>,
            do_center_crop: Option<Flag>,
            do_rescale: Option<Flag>,
            rescale_factor: Option<Number>,
            do_normalize: Option<Flag>,
            image_mean: Option<Numbers>,
            image_std: Option<Numbers>,
        }
        config::expect(json, "do_resize", json!(true))?;
        config::expect(json, "do_pad", json!(false))?;
        let config: Config =
            config::parse(json, &[("image_processor_type", "feature_extractor_type")])?;
        let is_convnext = match config.image_processor_type {
            None => is_resnet,
            Some(Text(name)) if name.starts_with("ViT") => false,
            Some(Text(name)) if name.starts_with("ConvNext") => true,
            Some(Text(name)) => {
                return Err(format!("image_processor_type is {name:?}, which is not supported"));
            }
        };
        let size = sides(json, "size")?.unwrap_or(if is_convnext { [384; 2] } else { [224; 2] });
        let has_edge =
            config::get(json, "size").is_some_and(|size| size.get("shortest_edge").is_some());
        let resize = match size {
            [edge @ ..384, _] if is_convnext => {
                Resize::ShortestEdge(enlarged(edge, config.crop_pct)?)
            }
            [edge, _] if has_edge && !is_convnext => Resize::ShortestEdge(edge),
            _ => Resize::To(size),
        };
        let crop = sides(json, "crop_size")?
            .filter(|_| config.do_center_crop.is_some_and(|is_on| is_on.0));
        let is_on = |flag: Option<Flag>| flag.is_none_or(|is_on| is_on.0);
        let [mean, std] = match is_on(config.do_normalize) {
            true => [config.image_mean, config.image_std]
                .map(|given| given.map_or(vec![0.5], |own| own.0)),
            false => [vec![0.0], vec![1.0]],
        };
        let is_bicubic =
            match config.resample.map_or(if is_convnext { BICUBIC } else { BILINEAR }, |own| own.0)
            {
                filter @ (BILINEAR | BICUBIC) => filter == BICUBIC,
                _ => return Err(config::unsupported(json, "resample")),
            };
        let scale = if is_on(config.do_rescale) {
            config.rescale_factor.map_or(1.0 / 255.0, |own| own.0)
        } else {
            1.0
        };
        Self { resize, size: crop.unwrap_or(size), is_bicubic, scale, mean, std }.checked(channels)
    }

    /// A model that takes only one size gives that as `fixed`.
    pub(super) fn of_timm(
        config: &Json,
        fixed: Option<[usize; 2]>,
        channels: usize,
    ) -> Checked<Self> {
        let json = &timm::data_config(config)?;
        let usual = timm::input_size(json)?.map_or([224; 2], |[_, height, width]| [height, width]);
        let size = fixed.unwrap_or(usual);
        let share = parse_one(json, "crop_pct")?;
        let whole = [enlarged(size[0], share)?, enlarged(size[1], share)?];
        let text = |name| parse_one(json, name).map(|given| given.map(|Text(text)| text));
        let resize = match text("crop_mode")?.as_deref() {
            Some("squash") => Resize::To(whole),
            Some("center") | None if size[0] == size[1] => Resize::ShortestEdge(whole[0]),
            _ => return Err(config::unsupported(json, "crop_mode")),
        };
        let is_bicubic = match text("interpolation")?.as_deref() {
            filter @ (Some("bilinear" | "bicubic") | None) => filter != Some("bilinear"),
            _ => return Err(config::unsupported(json, "interpolation")),
        };
        let Numbers(mean) = parse_one(json, "mean")?.unwrap_or(Numbers(IMAGENET_MEAN.into()));
        let Numbers(std) = parse_one(json, "std")?.unwrap_or(Numbers(IMAGENET_STD.into()));
        Self { resize, size, is_bicubic, scale: 1.0 / 255.0, mean, std }.checked(channels)
    }

    /// With a mean and a deviation for each channel.
    fn checked(mut self, channels: usize) -> Checked<Self> {
        for values in [&mut self.mean, &mut self.std] {
            match values[..] {
                [all] => *values = vec![all; channels],
                _ if values.len() == channels => {}
                _ => {
                    return Err(format!(
                        "it normalises {} channels, and the model has {channels}",
                        values.len()
                    ));
                }
            }
        }
        let least = self.resized_size([1, 1]);
        if self.std.iter().any(|&std| !(std as f32).is_normal()) {
            Err(format!("it divides by {:?}", self.std))
        } else if least[0] < self.size[0] || least[1] < self.size[1] {
            Err(format!("crop_size is {:?}, which is over the size {least:?}", self.size))
        } else {
            Ok(self)
        }
    }
}

/// The side of which `side` is this share.
fn enlarged(side: usize, share: Option<Rate>) -> Checked<usize> {
    match share.map_or(0.875, |own| own.0) {
        share @ 0.1.. => Ok((side as f64 / share) as usize),
        share => Err(format!("crop_pct is {share}, which is not supported")),
    }
}

/// A size is a number, a list, or an object with a `shortest_edge` or a `height` and a `width`.
fn sides(json: &Json, name: &str) -> Checked<Option<[usize; 2]>> {
    let Ok(Some(Section(own))) = parse_one(json, name) else {
        return Ok(parse_one(json, name)?.map(|Pair(sides)| sides));
    };
    let given =
        own.get("shortest_edge").cloned().unwrap_or(json!([own.get("height"), own.get("width")]));
    Pair::try_from(given)
        .map(|Pair(sides)| Some(sides))
        .map_err(|reason| format!("{name} {reason}"))
}
