//! Checkpoints: a run that stops and resumes is the run that did not.

use std::collections::BTreeMap;
use std::path::Path;

use tapegrad::data::Batcher;
use tapegrad::io::{self, Checkpoint, StateVisitor, Stateful};
use tapegrad::optim::{self, Schedule, WeightAverage};
use tapegrad::{nn, prelude::*};
use tempfile::tempdir;

use crate::optim::training::{OPTIMIZERS, Problem};
use crate::support::*;

/// Has every kind of state.
struct Run {
    model: nn::Sequential,
    optimizer: optim::AdamW,
    schedule: Schedule,
    average: WeightAverage<nn::Sequential>,
    batches: Batcher<Tensor>,
    rng: Generator,
    loss_scale: f64,
    step: u64,
}

impl Run {
    /// `seed` decides only what a checkpoint replaces.
    fn new(seed: u64, device: &Device) -> Self {
        let (rng, target) = (Generator::new(seed, device), device.clone());
        let model = nn::Sequential::new()
            .then(nn::Embedding::new(11, 4, &rng))
            .then(nn::BatchNorm::new(4, device))
            .then(nn::Dropout::new(0.25, &Generator::new(seed + 1, device)))
            .then(nn::Linear::new(4, 4, &rng));
        // A last batch of two would give BatchNorm's input a gradient of rounding errors.
        let batches = Batcher::new(11, 4, move |batch| {
            let indices = Vec::from_iter(batch.indices.iter().map(|&index| index as i32));
            Tensor::from_slice(&indices, [indices.len()], &target)
        });
        Self {
            optimizer: optim::AdamW::new(&model, 0.0),
            schedule: Schedule::cosine(0.1, 10).warm_up(2),
            average: WeightAverage::exponential(&model, 0.9),
            batches: batches.shuffle(7),
            model,
            rng,
            loss_scale: 1.0,
            step: 0,
        }
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        Checkpoint::new()
            .module("model", &self.model)
            .part("optimizer", &mut self.optimizer)
            .part("schedule", &mut self.schedule)
            .part("average", &mut self.average)
            .part("data", &mut self.batches)
            .part("rng", &mut self.rng)
            .part("loss_scale", &mut self.loss_scale)
            .part("step", &mut self.step)
            .setting("task", "noise")
    }

    fn train_until(mut self, end: u64) -> Self {
        while self.step < end {
            let output = self.model.forward(&self.batches.next_batch());
            let loss = nn::mse_loss(&output, &output.rand_like(&self.rng));
            let mut gradients = (loss * self.loss_scale).backward().map(|x| x / self.loss_scale);
            _ = optim::clip_grad_norm(&self.model, &mut gradients, 1.0);
            self.optimizer.set_lr(self.schedule.next_lr());
            self.optimizer.step(&gradients);
            self.average.update();
            (self.loss_scale, self.step) = (self.loss_scale * 3.0, self.step + 1);
        }
        self
    }

    fn saved(&mut self, path: &Path) -> Vec<u8> {
        self.checkpoint().save(path).unwrap();
        std::fs::read(path).unwrap()
    }
}

#[test]
fn a_run_resumed_in_a_new_process_ends_on_the_same_bits() {
    const FOLDER: &str = "TAPEGRAD_TEST_RESUME";
    let file = |folder: &Path, device: &Device| folder.join(device.is_gpu().to_string());
    if let Some(folder) = std::env::var_os(FOLDER) {
        for device in both() {
            let (mut run, path) = (Run::new(5, &device), file(folder.as_ref(), &device));
            run.checkpoint().load(&path).unwrap();
            run.train_until(8).saved(&path);
        }
        return;
    }
    let (folder, mut expected) = (tempdir().unwrap(), Vec::new());
    for device in both() {
        let path = file(folder.path(), &device);
        expected.push((Run::new(0, &device).train_until(8).saved(&path), path.clone()));
        Run::new(0, &device).train_until(4).saved(&path);
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.arg("resumed_in_a_new_process").env(FOLDER, folder.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert!(expected.iter().all(|(bytes, path)| std::fs::read(path).unwrap() == *bytes));
}

/// The file is `Run::new(0)` after 4 steps on the CPU. It must never be written again.
#[test]
fn a_checkpoint_of_format_1_opens_whole_and_goes_on() {
    let (folder, old) = (tempdir().unwrap(), "tests/fixtures/checkpoint-format-1.safetensors");
    let (path, cpu) = (folder.path().join("again"), &Device::cpu());
    let expect_saved = |run: &mut Run, expected: &BTreeMap<String, Tensor>, tolerance| {
        run.saved(&path);
        let actual = io::load(&path, cpu).unwrap();
        expected.iter().for_each(|(name, x)| assert_close(&actual[name], x, tolerance, name));
    };
    Run::new(0, cpu).train_until(8).saved(&path);
    let unbroken = io::load(&path, cpu).unwrap();
    for device in both() {
        let mut run = Run::new(5, &device);
        run.checkpoint().load(old).unwrap();
        assert_eq!((run.step, run.loss_scale, run.batches.epochs_done()), (4, 81.0, 1));
        expect_saved(&mut run, &io::load(old, cpu).unwrap(), 0.0);
        expect_saved(&mut run.train_until(8), &unbroken, 1e-4);
    }
}

#[test]
fn every_optimizer_resumes_from_any_step() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("run");
    for (device, (label, make)) in both().iter().flat_map(|x| OPTIMIZERS.map(|y| (x, y))) {
        let [(mut unbroken, first), (mut resumed, second)] =
            [(); 2].map(|()| Problem::on(device)).map(|problem| (make(&problem.model), problem));
        for step in 0..4 {
            // State of another run, which the load must replace or remove.
            resumed.step(&second.gradients(1));
            Checkpoint::new()
                .module("model", &first.model)
                .part("optimizer", &mut unbroken)
                .save(&path)
                .unwrap();
            Checkpoint::new()
                .module("model", &second.model)
                .part("optimizer", &mut resumed)
                .load(&path)
                .unwrap();
            unbroken.step(&first.gradients(step));
            resumed.step(&second.gradients(step));
            unbroken.set_lr(unbroken.lr() * 0.9);
            assert_eq!(all_values(&second.model), all_values(&first.model), "{label}, step {step}");
        }
    }
}

#[test]
fn lbfgs_resumes_with_its_history() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("run");
    let [(x, mut unbroken), (y, mut resumed)] = [(); 2].map(|()| {
        let x = Param::new(vector(&[1.0, -2.0, 3.0], &Device::cpu()));
        (x.clone(), optim::Lbfgs::new(&x, 1.0).max_iter(2))
    });
    unbroken.step(|| x.value().pow(4).sum(..)).unwrap();
    Checkpoint::new().module("x", &x).part("optimizer", &mut unbroken).save(&path).unwrap();
    Checkpoint::new().module("x", &y).part("optimizer", &mut resumed).load(&path).unwrap();
    unbroken.step(|| x.value().pow(4).sum(..)).unwrap();
    resumed.step(|| y.value().pow(4).sum(..)).unwrap();
    assert_eq!(all_values(&x), all_values(&y));
}

#[test]
fn lbfgs_goes_on_from_a_history_whose_products_overflow() {
    let (folder, cpu) = (tempdir().unwrap(), &Device::cpu());
    let path = folder.path().join("run");
    for products in [[1.0, 1e-300], [1e300, 1e300], [f64::NAN, 1.0]] {
        let x = Param::new(vector(&[1.0, -2.0, 3.0], cpu).to_dtype(DType::F32));
        let loss = || x.value().pow(4).sum(..);
        let mut lbfgs = optim::Lbfgs::new(&x, 1.0).history_size(1).max_iter(4);
        let before = lbfgs.step(loss).unwrap().loss;
        Checkpoint::new().part("lbfgs", &mut lbfgs).save(&path).unwrap();

        let saved = tapegrad::io::load(&path, cpu).unwrap();
        let old = doubles(&saved["lbfgs.history.0.products"]);
        let [old, new] = [&old[..], &products]
            .map(|own| Vec::from_iter(own.iter().flat_map(|x| x.to_le_bytes())));
        let mut file = std::fs::read(&path).unwrap();
        let at = file.windows(old.len()).position(|bytes| bytes == old).unwrap();
        file[at..][..new.len()].copy_from_slice(&new);
        std::fs::write(&path, file).unwrap();

        Checkpoint::new().part("lbfgs", &mut lbfgs).load(&path).unwrap();
        let after = lbfgs.step(loss).unwrap().loss;
        assert!(after < before / 2.0, "{products:?}: {after} after {before}");
    }
}

/// Adagrad, as a user would write it.
struct Adagrad {
    params: Vec<(String, Param)>,
    sums: BTreeMap<String, Tensor>,
    lr: f64,
}

impl Adagrad {
    fn new(model: &impl Module) -> Self {
        let params = model.named_parameters();
        let sums = params.iter().map(|(name, x)| (name.clone(), x.value().zeros_like())).collect();
        Self { params, sums, lr: 0.5 }
    }
}

impl Optimizer for Adagrad {
    fn step(&mut self, gradients: &Gradients) {
        for (name, param) in &self.params {
            let (Some(gradient), Some(sum)) = (gradients.get(param), self.sums.get_mut(name))
            else {
                continue;
            };
            *sum += gradient.square();
            param.set(param.value() - gradient * self.lr / sum.sqrt());
        }
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }
}

impl Stateful for Adagrad {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.field("sums", &mut self.sums);
        state.field("lr", &mut self.lr);
    }
}

#[test]
fn a_users_optimizer_edits_gradients_and_has_its_state_saved() {
    let (folder, device) = (tempdir().unwrap(), &Device::cpu());
    for slope in [3.0, 4.0] {
        let model = [(); 2].map(|()| Param::new(Tensor::ones([], device)));
        let (mut optimizer, path) = (Adagrad::new(&model), folder.path().join("run"));
        if path.exists() {
            Checkpoint::new()
                .module("model", &model)
                .part("optimizer", &mut optimizer)
                .load(&path)
                .unwrap();
        }
        let mut gradients = (model[0].value() * model[1].value()).backward();
        gradients.insert(&model[0], Tensor::full([], slope, device));
        assert!(gradients.remove(&model[1]).is_some());
        optimizer.step(&gradients);
        Checkpoint::new()
            .module("model", &model)
            .part("optimizer", &mut optimizer)
            .save(&path)
            .unwrap();
        assert_near(
            &all_values(&model),
            &[if slope == 3.0 { 0.5 } else { 0.1 }, 1.0],
            1e-6,
            "Adagrad",
        );
    }
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() {
    let (folder, device) = (tempdir().unwrap(), &Device::cpu());
    let (path, own) = (folder.path().join("run"), folder.path().join("own"));
    let (mut trained, mut run) = (Run::new(0, device).train_until(2), Run::new(1, device));
    let (good, before) = (trained.saved(&path), run.saved(&own));
    let edited = |old: &str, new: &str| {
        let at = good.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
        [&good[..at], new.as_bytes(), &good[at + new.len()..]].concat()
    };
    for (bytes, cause) in [
        (
            edited("checkpoint\":\"1", "checkpoint\":\"2"),
            "has format \"2\", and this tapegrad reads format 1",
        ),
        (edited("noise", "sound"), "task was sound, and is noise"),
        (edited("AdamW", "Other"), "optimizer.kind was Other, and is AdamW"),
        (
            edited("3.bias.exp_avg_sq", "3.bias.exp_avg_xx"),
            "missing: optimizer.state.3.bias.exp_avg_sq",
        ),
        (edited("\"step\":{\"data", "\"stop\":{\"data"), "missing: step; unused: stop"),
        (good[..good.len() - 1].into(), "truncated"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        assert_fails(run.checkpoint().load(&path), cause);
    }
    trained.model.save_safetensors(&path).unwrap();
    assert_fails(run.checkpoint().load(&path), "this is not a checkpoint");
    assert!(run.saved(&own) == before);

    trained.saved(&path);
    assert_fails(
        Checkpoint::new().module("model", &run.model).load(&path),
        "task was noise, and is absent",
    );
    Checkpoint::new().module("model", &run.model).load_parts(&path).unwrap();
    assert_eq!(all_values(&run.model), all_values(&trained.model));
}

#[test]
fn a_failed_save_leaves_the_old_checkpoint() {
    let (folder, device) = (tempdir().unwrap(), &Device::cpu());
    let (path, mut run) = (folder.path().join("run"), Run::new(0, device));
    let old = run.saved(&path);
    let mut faulted = Tensor::ones([2], device).index_select(0, &Tensor::full([1], 2, device));
    assert_fails(run.checkpoint().part("last", &mut faulted).save(&path), "out of range");
    assert!(std::fs::read(&path).unwrap() == old && folder.path().read_dir().unwrap().count() == 1);
}

#[test]
fn a_modules_generators_are_saved_once_each_and_no_number_is_cut_short() {
    let (folder, cpu) = (tempdir().unwrap(), &Device::cpu());
    let (path, [first, second]) =
        (folder.path().join("run"), [1, 2].map(|x| Generator::new(x, cpu)));
    let model = [&first, &second, &first].map(|rng| nn::Dropout::new(0.5, rng));
    Checkpoint::new().module("m", &model).part("n", &mut (1u64 << 40)).save(&path).unwrap();
    let saved = io::load(&path, cpu).unwrap();
    assert!(saved.keys().eq(["m.rng#0", "m.rng#1", "n"]));
    assert_eq!(saved["m.rng#1"].to_vec::<i64>().unwrap(), [2, 0]);
    assert_fails(
        Checkpoint::new().part("n", &mut 0u32).load_parts(&path),
        "n.type was absent, and is u32",
    );
}

#[test]
fn lbfgs_follows_a_model_that_is_frozen_or_converted() {
    let model = [1.0, 2.0].map(|x| Param::new(vector(&[x, -3.0], &Device::cpu())));
    let loss = || (model[0].value().pow(4) + model[1].value().pow(4)).sum(..);
    let mut optimizer = optim::Lbfgs::new(&model, 1.0).max_iter(2);
    optimizer.step(loss).unwrap();
    model[0].freeze();
    let before = all_values(&model);
    optimizer.step(loss).unwrap();
    assert!(all_values(&model)[..2] == before[..2] && all_values(&model)[2..] != before[2..]);
    model.unfreeze();
    model.cast_to(DType::F64);
    optimizer.step(loss).unwrap();
    let values = model[0].value().to_vec::<f64>().unwrap();
    assert!(values.iter().all(|&x| f64::from(x as f32) != x), "{values:?}");
}
