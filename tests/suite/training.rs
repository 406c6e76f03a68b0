//! Layers and optimizers.

use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

type Model = [nn::Linear; 2];
type MakeOptimizer = fn(&Model) -> Box<dyn Optimizer>;

#[test]
fn optimizers_follow_pytorch_step_for_step() {
    let optimizers: [(&str, MakeOptimizer); 4] = [
        ("sgd", |model| Box::new(optim::Sgd::new(model, 0.1).weight_decay(0.1))),
        ("momentum", |model| Box::new(optim::Sgd::new(model, 0.1).momentum(0.9).weight_decay(0.1))),
        ("adamw", |model| Box::new(optim::AdamW::new(model, 0.1))),
        ("adamw_options", |model| {
            Box::new(optim::AdamW::new(model, 0.1).betas(0.0, 0.9).eps(1e-2).weight_decay(0.3))
        }),
    ];
    for device in both().into_iter().chain(weakest_gpu()) {
        let (known, rng) = (fixture("training", &device), Generator::new(0, &device));
        for (label, make) in optimizers {
            let model = [nn::Linear::new(5, 6, &rng), nn::Linear::new(6, 6, &rng)];
            model
                .named_parameters()
                .iter()
                .for_each(|(name, param)| param.set(&known[&format!("start/{name}")]));
            let mut optimizer = make(&model);
            for step in 0..8 {
                let hidden = model[0].forward(&known["x"]).tanh();
                let output = if step % 3 == 0 { hidden } else { model[1].forward(&hidden) };
                optimizer.step(&nn::mse_loss(&output, &known["y"]).backward());
                optimizer.set_lr(optimizer.lr() * 0.9);
            }
            for (name, param) in model.named_parameters() {
                let key = format!("{label}/{name}");
                assert_close(&param.value(), &known[&key], 5e-6, &key);
            }
        }
    }
}

#[test]
fn adamw_decays_and_corrects_as_worked_on_paper() {
    for device in both() {
        for (gradient, decay, expected) in [(0.0, 0.5, 0.95), (0.5, 0.0, 0.9), (1e-8, 0.0, 0.95)] {
            let weight = Param::new(Tensor::ones([], &device));
            optim::AdamW::new(&weight, 0.1)
                .weight_decay(decay)
                .step(&(weight.value() * gradient).backward());
            assert_values(&weight.value(), &[expected], 1e-6);
        }
    }
}

#[test]
fn a_tied_parameter_is_stepped_once() {
    for device in both() {
        let weight = Param::new(Tensor::ones([], &device));
        let model = (weight.clone(), weight);
        let before = model.0.value();
        optim::Sgd::new(&model, 0.1).step(&(2 * model.0.value() + 3 * model.1.value()).backward());
        assert_eq!([&before, &model.0.value(), &model.1.value()].map(read), [[1.0], [0.5], [0.5]]);
    }
}

#[test]
fn one_optimizer_serves_several_devices_and_dtypes() {
    let cpu = Device::cpu();
    let mut model: Vec<_> =
        both().iter().map(|device| Param::new(Tensor::ones([], device))).collect();
    model.push(Param::new(Tensor::from_slice(&[1.0f64], [], &cpu)));
    let mut optimizer = optim::AdamW::new(&model, 0.1).weight_decay(0.0);
    for _ in 0..2 {
        let terms = model.iter().map(|param| param.value().to_device(&cpu));
        optimizer.step(&terms.reduce(|sum, term| sum + term).unwrap().backward());
    }
    model.iter().for_each(|param| assert_values(&param.value(), &[0.8], 1e-6));
}

#[test]
fn linear_starts_uniform_within_pytorchs_bound() {
    let layer = nn::Linear::new(100, 300, &Generator::new(0, &Device::cpu()));
    assert_eq!(layer.weight.shape(), [300, 100]);
    for values in layer.parameters().iter().map(Param::value) {
        assert!(values.abs().max(..).item::<f32>().unwrap() <= 0.1);
        assert_values(&values.square().mean(..), &[0.01 / 3.0], 0.15);
        assert!(values.mean(..).item::<f32>().unwrap().abs() < 0.01);
    }
}

#[test]
fn huge_gradients_and_masked_values_make_no_nan() {
    for device in both() {
        let weight = Param::new(Tensor::ones([], &device));
        let mut adamw = optim::AdamW::new(&weight, 0.1).weight_decay(0.0);
        // The second moment overflows, which stops this weight, as in PyTorch.
        [1e21, 1.0].into_iter().for_each(|slope| adamw.step(&(weight.value() * slope).backward()));
        assert_eq!(read(&weight.value()), [1.0]);

        let masked = Param::new(Tensor::full([], f32::NEG_INFINITY, &device));
        optim::Sgd::new(&masked, 0.1).step(&masked.value().exp().backward());
        assert_eq!(read(&masked.value()), [f32::NEG_INFINITY]);
    }
}

#[test]
fn a_half_parameter_is_stepped_in_f32() {
    for device in both() {
        let weight = Param::new(Tensor::ones([2], &device).to_dtype(DType::F16));
        let mut optimizer = optim::AdamW::new(&weight, 0.125).weight_decay(0.0);
        // In f16, eps and the square of the second gradient would both be zero.
        let gradient = vector(&[0.0, 1e-4], &device).to_dtype(DType::F16);
        optimizer.step(&(weight.value() * gradient).sum(..).backward());
        assert_eq!(
            (weight.value().dtype(), doubles(&weight.value())),
            (DType::F16, vec![1.0, 0.875])
        );
    }
}
