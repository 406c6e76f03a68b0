//! Optimizers, and what goes with them.

use tapegrad::optim::{self, Group, WeightAverage};
use tapegrad::{nn, prelude::*};

use crate::support::*;

pub type Model = [nn::Linear; 2];
type MakeOptimizer = fn(&Model) -> Box<dyn Optimizer>;

/// Each has a twin in `scripts/fixtures.py`.
#[rustfmt::skip]
pub const OPTIMIZERS: [(&str, MakeOptimizer); 20] = [
    ("sgd", |m| Box::new(optim::Sgd::new(m, 0.1).weight_decay(0.1))),
    ("momentum", |m| Box::new(optim::Sgd::new(m, 0.1).momentum(0.9).weight_decay(0.1))),
    ("nesterov", |m| Box::new(optim::Sgd::new(m, 0.1).momentum(0.9).weight_decay(0.1).nesterov(true))),
    ("adam", |m| Box::new(optim::Adam::new(m, 0.1).weight_decay(0.1))),
    ("adamw", |m| Box::new(optim::AdamW::new(m, 0.1))),
    ("adamw_options", |m| Box::new(optim::AdamW::new(m, 0.1).betas(0.0, 0.9).eps(1e-2).weight_decay(0.3))),
    ("groups", |m| Box::new(optim::AdamW::new(m, 0.1).group(Group::of(&m[1]).lr_scale(0.3))
        .group(Group::matching(|name, _| name == "0.bias").weight_decay(0.0)).weight_decay(0.2))),
    ("rmsprop", |m| Box::new(optim::RmsProp::new(m, 0.01))),
    ("rmsprop_options", |m| Box::new(optim::RmsProp::new(m, 0.01).alpha(0.9).eps(1e-3).weight_decay(0.1)
        .momentum(0.5).centered(true))),
    ("muon", |m| Box::new(optim::Muon::new(&[&m[0].weight, &m[1].weight], 0.1))),
    ("muon_options", |m| Box::new(optim::Muon::new(&[&m[0].weight, &m[1].weight], 0.1).weight_decay(0.3)
        .momentum(0.8).nesterov(false).ns_steps(3).match_rms_adamw(true))),
    ("adagrad", |m| Box::new(optim::Adagrad::new(m, 0.1))),
    ("adagrad_options", |m| Box::new(optim::Adagrad::new(m, 0.1).lr_decay(0.3).weight_decay(0.1)
        .initial_accumulator_value(0.05).eps(1e-2))),
    ("adafactor", |m| Box::new(optim::Adafactor::new(m, 0.1))),
    ("adafactor_options", |m| Box::new(optim::Adafactor::new(m, 0.9).beta2_decay(-0.5).eps(1e-3, 0.3).d(1.1)
        .weight_decay(0.1))),
    ("radam", |m| Box::new(optim::RAdam::new(m, 0.1).weight_decay(0.1))),
    ("radam_options", |m| Box::new(optim::RAdam::new(m, 0.1).betas(0.5, 0.85).eps(1e-2).weight_decay(0.3)
        .decoupled_weight_decay(true))),
    ("nadam", |m| Box::new(optim::NAdam::new(m, 0.1).weight_decay(0.1))),
    ("nadam_options", |m| Box::new(optim::NAdam::new(m, 0.1).betas(0.7, 0.9).eps(1e-2).weight_decay(0.3)
        .momentum_decay(2.0).decoupled_weight_decay(true))),
    ("lion", |m| Box::new(optim::Lion::new(m, 0.01).betas(0.8, 0.6).weight_decay(0.5))),
];

/// The problem of the fixture.
pub struct Problem {
    pub model: Model,
    known: std::collections::BTreeMap<String, Tensor>,
}

impl Problem {
    pub fn on(device: &Device) -> Self {
        let (known, rng) = (fixture("training", device), Generator::new(0, device));
        let model = [nn::Linear::new(5, 6, &rng), nn::Linear::new(6, 6, &rng)];
        for (name, param) in model.named_parameters() {
            param.set(&known[&format!("start/{name}")]);
        }
        Self { model, known }
    }

    pub fn gradients(&self, step: usize) -> Gradients {
        let hidden = self.model[0].forward(&self.known["x"]).tanh();
        let output = if step.is_multiple_of(3) { hidden } else { self.model[1].forward(&hidden) };
        nn::mse_loss(&output, &self.known["y"]).backward()
    }

    fn expect(&self, model: &Model, key: &str, row: usize) {
        let (expected, context) = (doubles(&self.known[key]), format!("{key}, row {row}"));
        let actual = all_values(model);
        assert_near(&actual, &expected[row * actual.len()..][..actual.len()], 5e-6, &context);
    }
}

#[test]
fn optimizers_follow_pytorch_step_for_step() {
    for device in both().into_iter().chain(weakest_gpu()) {
        for (label, make) in OPTIMIZERS {
            let problem = Problem::on(&device);
            let mut optimizer = make(&problem.model);
            for step in 0..8 {
                optimizer.step(&problem.gradients(step));
                optimizer.set_lr(optimizer.lr() * 0.9);
                problem.expect(&problem.model, label, step);
            }
        }
    }
}

#[test]
fn clipping_and_averages_follow_pytorch() {
    for device in both() {
        let problem @ Problem { model, known } = &Problem::on(&device);
        let (mut optimizer, mut norms) = (optim::Sgd::new(model, 0.5), Vec::new());
        let mut averages = [WeightAverage::equal(model), WeightAverage::exponential(model, 0.7)];
        for step in 0..8 {
            let mut gradients = problem.gradients(step);
            norms.extend(doubles(&optim::clip_grad_norm(model, &mut gradients, 0.3)));
            optimizer.step(&gradients);
            optimizer.set_lr(optimizer.lr() * 0.9);
            averages.iter_mut().for_each(WeightAverage::update);
            problem.expect(model, "clipped", step);
        }
        assert!(norms.iter().any(|&norm| norm > 0.3) && norms.iter().any(|&norm| norm < 0.3));
        assert_values(&known["norms"], &norms, 5e-6);
        (0..2).for_each(|kind| problem.expect(averages[kind].model(), "averages", kind));
    }
}

#[test]
fn an_average_of_halves_keeps_small_changes() {
    let weight = Param::new(Tensor::ones([], &Device::cpu()).to_dtype(DType::BF16));
    let mut average = WeightAverage::exponential(&weight, 0.999);
    average.update();
    weight.set(weight.value() * 2);
    (0..1000).for_each(|_| average.update());
    assert_values(&average.model().value(), &[2.0 - 0.999f64.powi(1000)], 4e-3);
}

#[test]
fn every_optimizer_skips_a_faulted_step_and_what_is_frozen() {
    for device in both() {
        for (label, make) in OPTIMIZERS {
            let problem @ Problem { model, .. } = &Problem::on(&device);
            let mut optimizer = make(model);
            for step in 0..3 {
                let (x, label) = (Tensor::ones([5], &device), Tensor::ones([], &device) * 9);
                let logits = model[1].forward(&model[0].forward(&x));
                optimizer.step(&nn::cross_entropy(&logits, &label.to_dtype(DType::I64)).backward());
                assert_fails(model[0].weight.value().to_vec::<f32>(), "step was skipped");
                optimizer.step(&problem.gradients(step));
                optimizer.set_lr(optimizer.lr() * 0.9);
            }
            problem.expect(model, label, 2);

            let (gradients, before) = (problem.gradients(1), all_values(&model[0]));
            model[0].freeze();
            optimizer.step(&gradients);
            assert_eq!(all_values(&model[0]), before, "{label}");
        }
    }
}

#[test]
fn state_follows_a_model_to_another_device_and_dtype() {
    for (device, (label, make)) in both().iter().flat_map(|x| OPTIMIZERS.map(|y| (x, y))) {
        let mut problem = Problem::on(device);
        let mut optimizer = make(&problem.model);
        for step in 0..4 {
            if step == 2 {
                problem.model.move_to(&Device::cpu()).unwrap();
                problem.model.cast_to(DType::F64);
                problem.known.values_mut().for_each(|x| *x = in_f64(x));
            }
            optimizer.step(&problem.gradients(step));
            optimizer.set_lr(optimizer.lr() * 0.9);
        }
        problem.expect(&problem.model, label, 3);
    }
}

#[test]
fn mistaken_groups_and_parameters_are_refused() {
    let Problem { model, .. } = &Problem::on(&Device::cpu());
    let sgd = || optim::Sgd::new(model, 0.1).group(Group::of(&model[0]));
    refuses("\"0.bias\" is already in a group", || sgd().group(Group::of(&model[0].bias)));
    refuses("has none of this optimizer's", || sgd().group(Group::matching(|_, _| false)));
    refuses("but \"0.bias\" has shape [6]", || optim::Muon::new(model, 0.1));
    refuses("has a gradient", || optim::clip_grad_norm(model, &mut Gradients::default(), 1.0));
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

#[test]
fn lion_does_not_hide_a_nan_gradient() {
    for device in both() {
        let weight = Param::new(Tensor::ones([], &device));
        optim::Lion::new(&weight, 0.1).step(&(&weight * f32::NAN).backward());
        assert!(read(&weight.value())[0].is_nan());
    }
}
