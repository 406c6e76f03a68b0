//! Whatever replaces a model's state does so whole or not at all.

use std::collections::BTreeMap;

use tapegrad::nn::{self, Lora};
use tapegrad::prelude::*;
use tapegrad::{Buffer, optim};

use crate::exhaustion::Budget;
use crate::on_each_device;

/// Too little for a weight of 512 by 512, and enough for its bias.
const ROOM: u64 = 256 << 10;

fn values(module: &impl Module) -> Vec<Vec<f32>> {
    let read = |param: &Param| param.value().to_dtype(DType::F32).to_vec().unwrap();
    module.parameters().iter().map(read).collect()
}

/// The next read must report that `op` was skipped for `cause`, and then `module` must be as it was.
fn assert_undone(op: &str, cause: &str, module: &impl Module, change: impl FnOnce()) {
    let before = values(module);
    change();
    let total = |param: &Param| param.value().to_dtype(DType::F32).sum(..);
    let totals = Tensor::stack(&Vec::from_iter(module.parameters().iter().map(total)), 0);
    let report = totals.to_vec::<f32>().unwrap_err().to_string();
    assert!(report.starts_with(op) && report.contains("changed nothing"), "{report}");
    assert!(report.contains(cause), "{report}");
    assert!(values(module) == before, "{op} changed the weights");
}

fn assert_refused(op: &str, module: &impl Module, device: &Device, change: impl FnOnce()) {
    assert_undone(op, "out of memory", module, || {
        let _budget = Budget::of(ROOM, device);
        change();
        assert!(device.sync().is_err());
    });
}

fn small_and_large(rng: &Generator) -> [nn::Linear; 2] {
    [4, 512].map(|size| nn::Linear::new(size, size, rng))
}

#[test]
fn a_refused_cast_leaves_every_weight() {
    on_each_device(|device, rng| {
        let model = small_and_large(rng);
        assert_refused("cast_to", &model, device, || model.cast_to(DType::F16));
        assert!(model.parameters().iter().all(|param| param.dtype() == DType::F32));
        model.cast_to(DType::F16);
        assert!(model.parameters().iter().all(|param| param.dtype() == DType::F16));
    });
}

#[test]
fn casting_and_initialising_a_new_model_computes_nothing_that_a_load_would_replace() {
    on_each_device(|device, rng| {
        let build = || {
            let model = small_and_large(rng);
            model.cast_to(DType::BF16);
            nn::init::normal(&model[1].weight, 0.0, 1.0, rng);
        };
        assert_eq!(crate::dispatches(device, build), 0);
    });
}

#[test]
fn a_refused_merge_leaves_the_weights_and_the_adapters() {
    on_each_device(|device, rng| {
        let (model, x) = (small_and_large(rng), Tensor::randn([1, 512], rng));
        Lora::new(2).attach(&model, rng);
        Lora::adapters(&model).values().for_each(|param| nn::init::normal(param, 0.0, 0.1, rng));
        let adapted = model[1].forward(&x).detach();
        assert_refused("Lora::merge", &model, device, || Lora::merge(&model));
        assert_eq!(Lora::adapters(&model).len(), 4);
        Lora::merge(&model);
        let error = (model[1].forward(&x) - &adapted).abs().max(..) / adapted.abs().max(..);
        assert!(Lora::adapters(&model).is_empty() && error.item::<f32>().unwrap() < 1e-5);
    });
}

#[test]
fn an_average_goes_on_after_a_refused_update() {
    on_each_device(|device, rng| {
        let model = small_and_large(rng);
        let fill = |value: f64| {
            model.parameters().iter().for_each(|own| own.set((own.value() * 0.0 + value).detach()));
        };
        let mut average = optim::WeightAverage::equal(&model);
        fill(1.0);
        average.update();
        fill(100.0);
        // These handles keep the update from overwriting the average in place.
        let (copy, _held) = (average.model().clone(), average.model().deep_copy());
        assert_refused("WeightAverage::update", &copy, device, || average.update());
        fill(2.0);
        average.update();
        assert!(values(&copy).concat().iter().all(|&mean| mean == 1.5));
    });
}

#[test]
fn a_value_that_cannot_be_computed_is_not_set() {
    on_each_device(|device, rng| {
        let weight = nn::Linear::new(512, 512, rng).weight;
        assert_refused("Param::set", &weight, device, || weight.set(weight.value().t() * 2));
        assert_refused("Param::set", &weight, device, || nn::init::normal(&weight, 0.0, 1.0, rng));
        assert_refused("Param::set", &weight, device, || {
            (0..3).for_each(|_| weight.set(weight.value().matmul(&weight.value())));
        });
        let out_of_range = Tensor::full([512], 511, device).contiguous() + 1;
        assert_undone("Param::set", "out of range", &weight, || {
            weight.set(weight.value().index_select(0, &out_of_range) * 2);
            assert!(device.sync().is_err());
        });

        let buffer = Buffer::new(Tensor::rand([512, 512], rng));
        let (before, budget) = (buffer.value().to_vec::<f32>().unwrap(), Budget::of(ROOM, device));
        buffer.set(buffer.value().t() + 1);
        assert!(device.sync().is_err());
        drop(budget);
        assert!(buffer.value().to_vec::<f32>().is_err());
        assert!(buffer.value().to_vec::<f32>().unwrap() == before);
    });
}

#[test]
fn what_keeps_a_value_that_was_just_set_gets_a_sound_one() {
    on_each_device(|device, rng| {
        let weight = nn::Linear::new(512, 512, rng).weight;
        let (before, file) =
            (values(&weight), tempfile::NamedTempFile::new().unwrap().into_temp_path());
        let named = BTreeMap::from([("weight".to_string(), weight.clone())]);
        let keepers: [&dyn Fn(); 4] = [
            &|| weight.move_to(device).unwrap(),
            &|| named.save_safetensors(&file).unwrap(),
            &|| weight.set(weight.deep_copy().value()),
            &|| _ = optim::Lbfgs::new(&weight, 1.0).step(|| weight.value().square().sum(..)),
        ];
        for keep in keepers {
            let budget = Budget::of(ROOM, device);
            weight.set(weight.value().t() * 2);
            keep();
            assert!(device.sync().is_err());
            drop(budget);
            _ = weight.value().to_vec::<f32>();
            assert!(values(&weight) == before);
        }
    });
}

#[test]
fn each_refused_change_has_its_own_report() {
    on_each_device(|device, rng| {
        let models = [(); 2].map(|()| nn::Linear::new(512, 512, rng));
        device.sync().unwrap();
        let budget = Budget::of(ROOM, device);
        models.iter().for_each(|model| model.cast_to(DType::F16));
        assert!(device.sync().is_err());
        drop(budget);
        assert!(models.iter().rev().all(|model| model.weight.value().to_vec::<f32>().is_err()));
    });
}

#[test]
fn a_failed_set_does_not_return_to_what_another_thread_has_overwritten() {
    on_each_device(|device, _| {
        let weight = &Param::new(Tensor::ones([256, 256], device).contiguous());
        let _budget = Budget::of(16 * ROOM, device);
        let too_large = Tensor::ones([4096, 4096], device).cumsum(0).slice(s![..256, ..256]);
        assert!(device.sync().is_err());
        std::thread::scope(|scope| {
            let negating = scope.spawn(|| {
                for _ in 0..300 {
                    weight.set(-weight.value().detach());
                    device.flush();
                }
            });
            while !negating.is_finished() {
                weight.set(&too_large);
            }
        });
        _ = weight.value().to_vec::<f32>();
        assert!(values(weight)[0].iter().all(|value| value.abs() == 1.0));
    });
}
