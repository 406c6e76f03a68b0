//! Files that a release wrote must load whole, and give what they gave then.

#[path = "../fixtures/released/8c77e04/run.rs"]
mod run;

use tapegrad::{io, nn, prelude::*};

use self::run::{Numbers, Run};
use crate::support::*;

fn path(name: &str) -> String {
    format!("tests/fixtures/released/8c77e04/{name}.safetensors")
}

/// Saves `run`, and compares every value of the released checkpoint `name`. Only floats may differ.
#[track_caller]
fn assert_holds(run: &mut Run, name: &str, tolerance: f64) {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), &Device::cpu());
    let saved = folder.path().join("run");
    run.checkpoint().save(&saved).unwrap();
    let actual = io::load(&saved, cpu).unwrap();
    for (name, expected) in io::load(path(name), cpu).unwrap() {
        let actual = actual.get(&name).unwrap_or_else(|| panic!("{name} is no longer saved"));
        assert_eq!(actual.dtype(), expected.dtype(), "{name}");
        if expected.dtype().is_float() {
            assert_close(actual, &expected, tolerance, &name);
        } else {
            let integers = |x: &Tensor| x.to_dtype(DType::I64).to_vec::<i64>().unwrap();
            assert_eq!(integers(actual), integers(&expected), "{name}");
        }
    }
}

#[track_caller]
fn assert_outputs(model: &nn::Sequential, name: &str, device: &Device) {
    model.eval();
    let expected = &io::load(path("outputs"), device).unwrap()[name];
    assert_close(&model.forward(&run::inputs(device)), expected, 1e-5, name);
}

#[test]
fn a_checkpoint_with_every_kind_of_part_loads_whole() {
    for device in both() {
        let mut run = Run::new(5, &device);
        run.checkpoint().load(path("step-8")).unwrap();
        assert_eq!((run.step, &run.numbers), (8, &Numbers::EXTREME));
        assert_holds(&mut run, "step-8", 0.0);
        assert_outputs(&run.model, "step-8", &device);
    }
}

#[test]
fn a_checkpoint_resumes_as_it_did() {
    for device in both() {
        let mut run = Run::new(5, &device);
        run.checkpoint().load(path("step-4")).unwrap();
        run.train_until(8).unwrap();
        assert_holds(&mut run, "step-8", 1e-4);
    }
}

#[test]
fn adapters_give_the_outputs_that_they_gave() {
    for device in both() {
        let rng = Generator::new(5, &device);
        let model = run::base(&rng);
        model.load_safetensors(path("base")).unwrap();
        run::lora().attach(&model, &rng);
        nn::Lora::adapters(&model).load_safetensors(path("adapters")).unwrap();
        assert_outputs(&model, "adapted", &device);
        nn::Lora::merge(&model);
        assert_outputs(&model, "adapted", &device);
    }
}
