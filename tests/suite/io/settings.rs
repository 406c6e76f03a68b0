//! A file of weights records the settings that they were trained with, and that no shape shows.

use tapegrad::ConvOptions;
use tapegrad::io::{Checkpoint, LoadOptions};
use tapegrad::nn::{self, Lora};
use tapegrad::prelude::*;

use crate::support::*;

fn adapted(lora: Lora, device: &Device) -> nn::Linear {
    let rng = &Generator::new(0, device);
    let layer = nn::Linear::new(3, 3, rng);
    lora.attach(&layer, rng);
    layer
}

#[test]
fn adapters_are_refused_under_another_alpha() {
    for device in both() {
        let folder = tempfile::tempdir().unwrap();
        let [alone, whole, run] = ["alone", "whole", "run"].map(|name| folder.path().join(name));
        let (rng, trained) =
            (Generator::new(1, &device), adapted(Lora::new(2).alpha(16.0), &device));
        Lora::adapters(&trained).values().for_each(|param| nn::init::normal(param, 0.0, 1.0, &rng));
        Lora::adapters(&trained).save_safetensors(&alone).unwrap();
        trained.deep_copy().save_safetensors(&whole).unwrap();
        Checkpoint::new().module("model", &trained).save(&run).unwrap();

        type Load<'a> = &'a dyn Fn(&nn::Linear) -> tapegrad::Result<()>;
        let loads: [Load; 4] = [
            &|layer| Lora::adapters(layer).load_safetensors(&alone),
            &|layer| layer.load_safetensors(&whole),
            &|layer| Checkpoint::new().module("model", layer).load(&run),
            &|layer| {
                let options = LoadOptions::new().rename(|name| format!("0.{name}"));
                [layer].load_safetensors_with(&whole, &options).map(drop)
            },
        ];
        let x = Tensor::randn([2, 3], &rng);
        for load in loads {
            let [plain, alike] =
                [2.0, 16.0].map(|alpha| adapted(Lora::new(2).alpha(alpha), &device));
            let before = all_values(&plain);
            assert_fails(load(&plain), "was saved with LoRA alpha 16, but its layer has 2");
            assert_eq!(all_values(&plain), before);
            assert_quiet(|| load(&alike).unwrap());
            assert_eq!(read(&alike.forward(&x)), read(&trained.forward(&x)));
        }
    }
}

/// These are changed on purpose, as when a backbone gets another stride.
#[test]
fn other_settings_that_differ_get_a_warning() {
    fn check<M: Module>(expected: &str, saved: M, other: M) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        saved.save_safetensors(&path).unwrap();
        assert_quiet(|| saved.load_safetensors(&path).unwrap());
        assert_warns(expected, || other.load_safetensors(&path).unwrap());
        assert_eq!(all_values(&other), all_values(&saved));
    }
    let (device, rng) = (&Device::cpu(), &Generator::new(0, &Device::cpu()));
    let attention = |heads| nn::MultiheadAttention::new(4, heads, rng);
    check("heads 2, but its layer has 4", attention(2), attention(4));
    let linear = || nn::Linear::new(2, 2, rng);
    check("activation", linear().activation(Activation::Gelu), linear());
    check("activation unset", linear(), linear().activation(Activation::Gelu));
    check("eps unset", nn::RmsNorm::new(2, device), nn::RmsNorm::new(2, device).eps(1e-5));
    let conv = |options| nn::Conv2d::new(1, 1, 3, &options, rng);
    check("stride", conv(ConvOptions::new().stride(2)), conv(ConvOptions::new()));
    check("groups", nn::GroupNorm::new(1, 4, device), nn::GroupNorm::new(2, 4, device));
    check("eps", nn::LayerNorm::new(2, device).eps(1e-12), nn::LayerNorm::new(2, device));
    check("eps", nn::RmsNorm::new(2, device).eps(1e-5), nn::RmsNorm::new(2, device));
    let norm = || nn::BatchNorm::new(2, device).affine(false);
    check("eps", norm().eps(1e-3), norm());
    let block = || nn::TransformerEncoderLayer::new(4, 2, 4, rng);
    check("norm_first", block().norm_first(true), block());

    let folder = tempfile::tempdir().unwrap();
    conv(ConvOptions::new().stride(2)).save_safetensors(folder.path().join("conv")).unwrap();
    let alike = conv(ConvOptions::new().stride([2, 2]));
    assert_quiet(|| alike.load_safetensors(folder.path().join("conv")).unwrap());
}
