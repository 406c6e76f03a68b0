//! The forms that arguments may take, and the traits that users rely on.

use std::sync::Arc;

use tapegrad::io::Checkpoint;
use tapegrad::prelude::*;
use tapegrad::{PoolOptions, autograd, models, nn, optim, wgsl};

use crate::support::*;

/// A new private field must not take these away.
const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(Tensor, Param, tapegrad::Buffer, Gradients, Generator, Device)>();
    crosses_threads::<(tapegrad::Error, tapegrad::Stats, tapegrad::Profile)>();
    crosses_threads::<(tapegrad::AttentionOptions, tapegrad::BackwardOptions)>();
    crosses_threads::<(autograd::CustomOp, autograd::Weights, wgsl::Shader, wgsl::Launch)>();
    crosses_threads::<(nn::Linear, nn::Conv2d, nn::BatchNorm, nn::Lstm, nn::Sequential)>();
    crosses_threads::<(nn::TransformerEncoderLayer, nn::CausalLm, nn::KvCache, nn::Rope)>();
    crosses_threads::<(models::TextClassifier, models::TokenClassifier, models::MaskedLm)>();
    crosses_threads::<(models::SentenceEncoder, models::ImageClassifier, models::GenerateOptions)>(
    );
    crosses_threads::<models::TokenStream<'static, models::CausalLm>>();
    crosses_threads::<(optim::AdamW, optim::Adam, optim::Sgd, optim::RmsProp, optim::Muon)>();
    crosses_threads::<(optim::Adagrad, optim::Adafactor, optim::RAdam, optim::NAdam, optim::Lion)>(
    );
    crosses_threads::<(
        optim::OneCycle,
        optim::ReduceLrOnPlateau,
        nn::Transformer,
        nn::SpectralNorm<nn::Conv2d>,
    )>();
    crosses_threads::<(optim::Lbfgs, optim::LossScaler, optim::Schedule, optim::Group)>();
};

#[test]
#[expect(clippy::needless_borrows_for_generic_args, reason = "references are what is tested")]
fn lists_and_options_may_be_borrowed() {
    let device = Device::cpu();
    let x = Tensor::arange(0.0, 8.0, 1.0, &device).reshape(&[1, 1, 2, 4]);
    assert_eq!(read(&x.max_pool2d(&PoolOptions::new(2))), [5.0, 7.0]);
    assert_eq!(read(&x.adaptive_avg_pool2d(&x.shape()[..2])), [3.5]);
    let coordinates = Tensor::from_slice(&[0, 1, 3, 2], [2, 2], &device).unbind(0);
    assert_eq!(read(&x.reshape([2, 4]).index(&coordinates)), [3.0, 6.0]);
}

#[test]
fn layers_and_optimizers_chosen_at_run_time_train_and_resume() {
    let (folder, x) = (tempfile::tempdir().unwrap(), Tensor::ones([2], &Device::cpu()));
    let path = folder.path().join("run");
    let start = |seed| {
        let layer: Arc<dyn nn::Layer + Send + Sync> =
            Arc::new(nn::Linear::new(2, 3, &Generator::new(seed, x.device())));
        let model = nn::Sequential::new().then(layer.clone()).then(Activation::Tanh);
        let optimizer: Box<dyn Optimizer> = Box::new(optim::Adam::new(&layer, 0.1));
        (model, optimizer)
    };
    fn step(model: &nn::Sequential, mut optimizer: impl Optimizer, x: &Tensor) {
        optimizer.step(&model.forward(x).sum(..).backward());
    }
    fn parts<'a>(
        model: &'a nn::Sequential,
        optimizer: &'a mut Box<dyn Optimizer>,
    ) -> Checkpoint<'a> {
        Checkpoint::new().module("model", model).part("optimizer", optimizer)
    }
    let [(model, mut optimizer), (other, mut its_optimizer)] = [0, 1].map(start);
    step(&model, &mut optimizer, &x);
    parts(&model, &mut optimizer).save(&path).unwrap();
    parts(&other, &mut its_optimizer).load(&path).unwrap();
    step(&model, optimizer, &x);
    assert_ne!(all_values(&model), all_values(&other));
    step(&other, its_optimizer, &x);
    assert_eq!(all_values(&model), all_values(&other));
    assert_eq!((&model, &model).num_parameters(), 9);
}

#[test]
fn a_bad_option_is_refused_where_it_is_set() {
    let device = Device::cpu();
    refuses("eps must not be negative", || nn::LayerNorm::new(2, &device).eps(-1.0));
    refuses("eps must not be negative", || nn::RmsNorm::new(2, &device).eps(f64::NAN));
    refuses("eps must not be negative", || nn::GroupNorm::new(1, 2, &device).eps(-1.0));
    refuses("from 0 to 1", || nn::Lora::new(2).dropout(1.5));
    refuses("from 0 to 1", || nn::RnnOptions::new().dropout(-0.5));
}
