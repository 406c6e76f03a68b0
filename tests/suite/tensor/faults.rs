//! A fault belongs to the values computed from it, and to no others.

use tapegrad::prelude::*;
use tapegrad::{Error, io, nn, optim};

use crate::support::*;

type MakeOptimizer = fn(&nn::Linear) -> Box<dyn Optimizer>;

fn labels(values: [i32; 2], device: &Device) -> Tensor {
    Tensor::from_slice(&values, [2], device)
}

#[test]
fn a_label_out_of_range_faults_what_depends_on_it() {
    for device in both() {
        let logits = Tensor::zeros([2, 3], &device).requires_grad();
        for bad in [3, -1, i32::MAX] {
            let (loss, line) = (nn::cross_entropy(&logits, &labels([0, bad], &device)), line!());
            let (grads, bystander) = (loss.backward(), logits.exp().sum(..));
            assert_eq!(read(&bystander), [6.0]);
            for faulted in
                [&loss, &loss, &(&loss * 0.0), &grads[&logits], &loss.to_device(&Device::cpu())]
            {
                assert_fails(
                    faulted.to_vec::<f32>(),
                    &format!("cross_entropy at {}:{line}:", file!()),
                );
                assert_fails(
                    faulted.to_vec::<f32>(),
                    &format!("index {bad} is out of range for size 3"),
                );
            }
        }
        // Labels that were computed on the device, and so must be checked there.
        assert_values(
            &nn::cross_entropy(&logits, &(labels([0, 1], &device) + 1)),
            &[3f64.ln()],
            1e-6,
        );
        let _held = nn::cross_entropy(&logits, &(labels([0, 1], &device) + 2));
        assert_fails(device.sync(), "index 3");
        device.sync().unwrap();
    }
}

#[test]
fn a_faulted_tensor_is_not_saved_and_the_old_file_stays() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("loss");
    for device in both() {
        io::save(&path, [("loss", Tensor::ones([], &device))]).unwrap();
        let loss = nn::cross_entropy(&Tensor::zeros([2, 3], &device), &labels([0, 7], &device));
        assert_fails(io::save(&path, [("loss", loss)]), "index 7");
        assert_eq!(read(&io::load(&path, &device).unwrap()["loss"]), [1.0]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

/// Trains two models alike, but for a step on `bad_loss` that only one of them takes.
fn a_bad_step_changes_nothing(device: &Device, bad_loss: impl Fn(&Tensor) -> Tensor, cause: &str) {
    let optimizers: [MakeOptimizer; 3] = [
        |model| Box::new(optim::AdamW::new(model, 0.1)),
        |model| Box::new(optim::Sgd::new(model, 0.1).weight_decay(0.1)),
        |model| Box::new(optim::Sgd::new(model, 0.1).momentum(0.9)),
    ];
    let (x, folder) =
        (Tensor::randn([2, 4], &Generator::new(0, device)), tempfile::tempdir().unwrap());
    for make in optimizers {
        let [clean, disturbed] = [false, true].map(|is_disturbed| {
            let model = nn::Linear::new(4, 3, &Generator::new(1, device));
            let mut optimizer = make(&model);
            for _ in 0..3 {
                if is_disturbed {
                    optimizer.step(&bad_loss(&model.forward(&x)).backward());
                }
                optimizer.step(
                    &nn::cross_entropy(&model.forward(&x), &labels([0, 2], device)).backward(),
                );
            }
            model
        });
        disturbed.save_safetensors(folder.path().join("last good")).unwrap();
        let report = disturbed.forward(&x).to_vec::<f32>();
        assert!(matches!(report, Err(Error::StepSkipped { .. })), "{report:?} on {device}");
        assert_fails(report, cause);
        assert_eq!(read(&disturbed.forward(&x)), read(&clean.forward(&x)), "on {device}");
    }
}

#[test]
fn a_step_over_a_bad_label_is_skipped_and_reported_once() {
    for device in both().into_iter().chain(weakest_gpu()) {
        a_bad_step_changes_nothing(
            &device,
            |logits| nn::cross_entropy(logits, &labels([0, 5], &device)),
            "index 5",
        );
    }
}

#[test]
fn a_step_over_a_failed_allocation_is_skipped_and_reported_once() {
    for device in both() {
        let impossible = || Tensor::rand([1 << 58], &Generator::new(0, &device)).slice(s![0]);
        a_bad_step_changes_nothing(
            &device,
            |logits| logits.sum(..) * impossible(),
            "1152921504606846976 bytes",
        );
    }
}

#[test]
fn a_tensor_over_the_binding_limit_is_an_error_with_both_sizes() {
    let Some(device) = weakest_gpu() else { return };
    let (large, small) = (Tensor::zeros([33_554_433], &device) + 1, Tensor::ones([], &device) + 1);
    assert_fails(
        large.sum(..).item::<f32>(),
        "134217732 bytes is over this device's limit of 134217728",
    );
    assert_eq!(read(&small), [2.0]);
}

#[test]
fn sync_reports_faults_of_work_that_was_flushed_earlier() {
    for device in both() {
        let _held = Tensor::rand([1 << 58], &Generator::new(0, &device));
        device.flush();
        assert_fails(device.sync(), "bytes");
        let _held = nn::cross_entropy(&Tensor::zeros([2, 3], &device), &labels([0, 4], &device));
        device.flush();
        assert_eq!(read(&Tensor::ones([], &device)), [1.0]);
        assert_fails(device.sync(), "index 4");
        device.sync().unwrap();
    }
}

#[test]
fn reading_an_older_loss_does_not_hide_a_later_skipped_step() {
    for device in both() {
        let logits = Param::new(Tensor::zeros([2, 3], &device));
        let mut optimizer = optim::Sgd::new(&logits, 0.1);
        let [_, lagging, _] = [5, 1, 6].map(|label| {
            let loss = nn::cross_entropy(&logits.value(), &labels([0, label], &device));
            optimizer.step(&loss.backward());
            loss
        });
        assert_fails(lagging.item::<f32>(), "index 5");
        assert_fails(logits.value().to_vec::<f32>(), "index 6");
        logits.value().to_vec::<f32>().unwrap();
    }
}
