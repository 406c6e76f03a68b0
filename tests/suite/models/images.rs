//! How images are prepared for a model.

use serde_json::json;
use tapegrad::models::{ImageClassifier, ImageTransform};
use tapegrad::prelude::*;
use tempfile::tempdir;

use super::*;
use crate::support::*;

fn with_processor(kind: &str, settings: &Value) -> tapegrad::Result<ImageTransform> {
    let (copy, out) = (changed(kind, &json!({})), tempdir().unwrap());
    change(copy.path().join("preprocessor_config.json"), settings);
    ImageClassifier::from_pretrained(copy.path(), &cpu_rng())?.save_pretrained(out.path())?;
    ImageClassifier::from_pretrained(out.path(), &cpu_rng())?.transform()
}

fn of_folder(kind: &str) -> tapegrad::Result<ImageTransform> {
    ImageClassifier::from_pretrained(folder(kind), &cpu_rng())?.transform()
}

#[test]
fn images_are_resized_and_normalised_as_each_library_does() {
    let convnext = json!({"size": 224, "crop_pct": 0.875, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.25, 2]});
    let cropped = json!({"size": {"shortest_edge": 15}, "do_center_crop": true, "crop_size": [9, 12], "do_normalize": false});
    for (transform, resized, size, is_bicubic, white) in [
        (
            with_processor("vit", &json!({"size": {"height": 9, "width": 12}})),
            [9, 12],
            [9, 12],
            false,
            &[1.0; 3][..],
        ),
        (with_processor("vit", &cropped), [15, 25], [9, 12], false, &[1.0; 3]),
        (
            with_processor("resnet-basic", &convnext),
            [256, 426],
            [224, 224],
            true,
            &[1.8, 3.2, 0.35],
        ),
        (
            with_processor("resnet-basic", &json!({"size": {"shortest_edge": 384}})),
            [384; 2],
            [384; 2],
            true,
            &[1.0; 3],
        ),
        (of_folder("timm-vit"), [8, 13], [8, 8], true, &[1.0; 3]),
        (of_folder("timm-resnet"), [67, 50], [64, 48], true, &[3.0]),
    ] {
        let transform = transform.unwrap();
        assert_eq!(
            (transform.resized_size([300, 500]), transform.size(), transform.is_bicubic()),
            (resized, size, is_bicubic)
        );
        let normalized = transform.normalize(
            &Tensor::full([1, 2, 5, white.len()], 255, &Device::cpu()).to_dtype(DType::U8),
        );
        assert_eq!(normalized.shape(), [1, white.len(), 2, 5]);
        assert_values(&normalized.slice(s![0, .., 1, 4]), white, 1e-6);
    }
    assert_fails(
        with_processor("vit", &json!({})),
        "its size is [224, 224], and the model's [9, 12]",
    );
    assert_fails(of_folder("vit"), "preprocessor_config.json: it is absent");
    assert_fails(with_processor("vit", &json!({"resample": 1})), "resample is 1");
    assert_fails(with_processor("vit", &json!({"image_std": [1, 0, 1]})), "divides by");
    assert_fails(
        with_processor("vit", &json!({"image_processor_type": "CLIPImageProcessor"})),
        "CLIPImageProcessor",
    );
}

#[test]
fn images_of_another_form_are_a_mistake() {
    let model = ImageClassifier::from_pretrained(folder("vit"), &cpu_rng()).unwrap();
    let [last, small] =
        [[1, 9, 12, 3], [1, 3, 8, 12]].map(|shape| Tensor::zeros(shape, &Device::cpu()));
    refuses("are not [batch, 3, height, width]", || model.forward(&last));
    refuses("do not have this model's size [9, 12]", || model.forward(&small));
    refuses("images are floats, not u8", || model.forward(&small.to_dtype(DType::U8)));
}
