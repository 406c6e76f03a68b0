//! The f32 values behind parameters of halves.

use tapegrad::io::Checkpoint;
use tapegrad::optim;
use tapegrad::prelude::*;

use super::training::{OPTIMIZERS, Problem};
use crate::support::*;

/// Each step is a small part of the gap between 1 and the half below it.
const LR: f64 = 1.0 / 16384.0;

fn descend(weight: &Param, optimizer: &mut impl Optimizer, steps: usize) -> f64 {
    (0..steps).for_each(|_| optimizer.step(&weight.value().sum(..).backward()));
    doubles(&weight.value())[0]
}

#[test]
fn updates_too_small_for_a_half_add_up() {
    for (device, dtype) in
        both().iter().flat_map(|device| [(device, DType::BF16), (device, DType::F16)])
    {
        let weight = Param::new(Tensor::ones([3], device).to_dtype(dtype));
        assert_eq!(
            descend(&weight, &mut optim::Sgd::new(&weight, LR).master_weights(false), 128),
            1.0
        );
        let mut optimizer = optim::Sgd::new(&weight, LR);
        assert_eq!(descend(&weight, &mut optimizer, 128), 1.0 - 128.0 * LR);
        // A new value replaces its master too.
        weight.set(weight.value().full_like(0.75));
        assert_eq!(descend(&weight, &mut optimizer, 64), 0.75 - 64.0 * LR);
    }
}

#[test]
fn every_optimizer_takes_the_steps_that_it_would_in_f32() {
    for (device, (name, make)) in
        both().iter().flat_map(|device| OPTIMIZERS.map(|own| (device, own)))
    {
        let [narrow, wide] = [DType::BF16, DType::F32].map(|dtype| {
            let model = Problem::on(device).model;
            [DType::BF16, dtype].into_iter().for_each(|dtype| model.cast_to(dtype));
            let (mut optimizer, rng) = (make(&model), Generator::new(1, device));
            optimizer.set_lr(1e-3);
            for _ in 0..6 {
                let term = |param: &Param| {
                    let slope = Tensor::randn(param.shape(), &rng).to_dtype(DType::BF16);
                    (param.value() * slope.to_dtype(dtype)).sum(..)
                };
                optimizer
                    .step(&model.parameters().iter().map(|param| term(param).backward()).sum());
            }
            model.cast_to(DType::BF16);
            all_values(&model)
        });
        assert_eq!(narrow, wide, "{name} on {device}");
    }
}

#[test]
fn a_checkpoint_resumes_on_the_same_bits_or_without_masters() {
    let folder = tempfile::tempdir().unwrap();
    for (device, had_masters) in both().iter().flat_map(|device| [(device, true), (device, false)])
    {
        let (path, new) = (folder.path().join("run"), || {
            Param::new(Tensor::ones([3], device).to_dtype(DType::BF16))
        });
        let weight = new();
        let mut optimizer =
            optim::AdamW::new(&weight, LR).weight_decay(0.0).master_weights(had_masters);
        assert_eq!(descend(&weight, &mut optimizer, 20), 1.0);
        Checkpoint::new()
            .module("weight", &weight)
            .part("optimizer", &mut optimizer)
            .save(&path)
            .unwrap();

        let weight = new();
        let mut optimizer = optim::AdamW::new(&weight, LR).weight_decay(0.0);
        Checkpoint::new()
            .module("weight", &weight)
            .part("optimizer", &mut optimizer)
            .load(&path)
            .unwrap();
        assert_eq!(
            descend(&weight, &mut optimizer, 20),
            if had_masters { 1.0 - 64.0 * LR } else { 1.0 }
        );
    }
}

#[test]
fn a_checkpoint_with_masters_loads_into_the_same_model_in_f32() {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), &Device::cpu());
    let path = folder.path().join("run");
    let [narrow, wide] =
        [DType::BF16, DType::F32].map(|dtype| Param::new(Tensor::ones([3], cpu).to_dtype(dtype)));
    let [mut saved, mut loaded] = [&narrow, &wide].map(|weight| optim::Sgd::new(weight, LR));
    descend(&narrow, &mut saved, 128);
    Checkpoint::new().module("weight", &narrow).part("optimizer", &mut saved).save(&path).unwrap();
    Checkpoint::new().module("weight", &wide).part("optimizer", &mut loaded).load(&path).unwrap();
    assert_eq!(descend(&wide, &mut loaded, 1), 1.0 - 129.0 * LR);
}

#[test]
fn masters_follow_their_parameters_to_another_device() {
    for device in both() {
        let weight = Param::new(Tensor::ones([3], &Device::cpu()).to_dtype(DType::BF16));
        let mut optimizer = optim::Sgd::new(&weight, LR);
        assert_eq!(descend(&weight, &mut optimizer, 20), 1.0);
        weight.move_to(&device).unwrap();
        assert_eq!(descend(&weight, &mut optimizer, 20), 1.0 - 64.0 * LR);
    }
}
