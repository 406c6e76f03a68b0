//! Low-rank adapters.

use tapegrad::nn::{self, Lora, Sequential};
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, optim};

use crate::nn::layers::Cases;
use crate::support::*;

#[test]
fn adapters_are_pefts_and_merge_into_the_same_function() {
    for device in both() {
        let cases @ Cases { rng, .. } = &Cases::on(&device);
        let first = nn::Linear::new(4, 5, rng).activation(Activation::Gelu);
        let model =
            Sequential::new().then(first).then_fn(Tensor::clone).then(nn::Linear::new(5, 3, rng));
        let x = Tensor::randn([7, 4], rng);
        let before = model.forward(&x);
        Lora::new(2).alpha(6.0).attach(&model, rng);
        assert_close(&model.forward(&x), &before, 1e-6, "attached");

        let model = cases.check_layer("lora", model);
        let (adapted, merged) = (model.forward(&x), model.deep_copy());
        Lora::merge(&merged);
        assert_close(&merged.forward(&x), &adapted, 1e-6, "merged");
        assert_eq!([&model, &merged].map(|model| Lora::adapters(model).len()), [4, 0]);
    }
}

#[test]
fn only_adapters_train_and_they_are_saved_alone() {
    let (folder, options) = (tempfile::tempdir().unwrap(), &AttentionOptions::new());
    let build = || {
        let rng = Generator::new(0, &Device::cpu());
        let model = nn::MultiheadAttention::new(4, 2, &rng);
        let base = (model.parameters(), Tensor::randn([3, 4], &rng));
        Lora::new(2).dropout(0.5).attach(&model, &rng);
        (model, base)
    };
    let (model, (base, x)) = build();
    let output = |model: &nn::MultiheadAttention| model.forward(&x, &x.cos(), &x, options);
    let (before, start) = (all_values(&base), read(&output(&model)));
    optim::AdamW::new(&model, 0.1).step(&output(&model).sum(..).backward());
    assert_eq!(all_values(&base), before);
    assert_ne!(read(&output(&model)), read(&output(&model)));

    let (path, (fresh, _)) = (folder.path().join("adapters"), build());
    Lora::adapters(&model).save_safetensors(&path).unwrap();
    Lora::adapters(&fresh).load_safetensors(&path).unwrap();
    (&model, &fresh).eval();
    Lora::merge(&fresh);
    assert_ne!(read(&output(&model)), start);
    assert_close(&output(&fresh), &output(&model), 1e-6, "restored");
}

#[test]
fn what_cannot_be_adapted_is_refused_before_anything_changes() {
    let rng = &Generator::new(0, &Device::cpu());
    let tied = nn::Linear::new(2, 2, rng);
    let model = &[nn::Linear::new(2, 2, rng), tied.clone(), tied];
    refuses("of \"1\" is tied", || Lora::new(1).targets(|_| true).attach(model, rng));
    refuses("no Linear layer", || Lora::new(1).targets(|_| false).attach(model, rng));
    assert!(Lora::adapters(model).is_empty() && !model[0].weight.is_frozen());
    Lora::new(1).attach(model, rng);
    assert!(Lora::adapters(model).into_keys().eq(["0.lora_A.weight", "0.lora_B.weight"]));
    refuses("\"0\" already has an adapter", || Lora::new(1).attach(model, rng));
}

#[test]
fn clones_share_an_adapter_which_is_merged_once() {
    let rng = &Generator::new(0, &Device::cpu());
    let (layer, x) = (nn::Linear::new(3, 3, rng), Tensor::randn([2, 3], rng));
    let clones = [layer.clone(), layer.clone()];
    Lora::new(2).attach(&layer, rng);
    Lora::adapters(&layer).values().for_each(|param| nn::init::normal(param, 0.0, 1.0, rng));
    let (adapted, copies) = (layer.forward(&x), clones.deep_copy());
    Lora::merge(&copies);
    assert_eq!(Lora::adapters(&layer).len(), 2);
    Lora::merge(&clones);
    for each in [&layer, &clones[0], &copies[1]] {
        assert_close(&each.forward(&x), &adapted, 1e-5, "merged");
    }

    let mut other = layer.clone();
    other.weight = Param::new(Tensor::ones([3, 3], rng.device()));
    refuses("a clone of another layer", || Lora::new(1).attach(&[&layer, &other], rng));
}

#[test]
fn a_half_model_has_adapters_that_keep_small_steps() {
    let rng = &Generator::new(0, &Device::cpu());
    let (layer, x) = (nn::Linear::new(3, 3, rng), Tensor::randn([2, 3], rng).to_dtype(DType::BF16));
    layer.cast_to(DType::BF16);
    Lora::new(2).attach(&layer, rng);
    let (mut optimizer, down) =
        (optim::Adam::new(&layer, 1e-5), &Lora::adapters(&layer)["lora_A.weight"]);
    let before = all_values(down);
    (0..2).for_each(|_| optimizer.step(&layer.forward(&x).sum(..).backward()));
    assert!(all_values(down).iter().zip(before).all(|(&after, before)| after != before));
    assert_eq!(layer.forward(&x).dtype(), DType::BF16);
}

#[test]
fn a_part_that_is_added_takes_its_models_mode() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        let (layer, x) = (nn::Linear::new(8, 8, rng), Tensor::randn([4, 8], rng));
        let model = Sequential::new().then(layer.deep_copy());
        (&layer, &model).eval();
        Lora::new(2).dropout(0.5).attach(&layer, rng);
        Lora::adapters(&layer).values().for_each(|param| nn::init::normal(param, 0.0, 1.0, rng));
        let longer = model.then(nn::Dropout::new(0.5, rng));

        let varies = |part: &dyn nn::Layer| read(&part.forward(&x)) != read(&part.forward(&x));
        let copies = (layer.deep_copy(), longer.deep_copy());
        assert!(!varies(&layer) && !varies(&longer));
        copies.train();
        assert!(varies(&copies.0) && varies(&copies.1) && !varies(&layer) && !varies(&longer));
    }
}
