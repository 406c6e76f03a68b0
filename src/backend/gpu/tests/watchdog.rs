//! Submissions that the system kills, and keeping them too short for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{device, keep_open};
use crate::backend::gpu::runtime::{Adapter, Capabilities, Context, WorkBudget};
use crate::prelude::*;
use crate::{AttentionOptions, Error, Result, nn, optim};

/// Counts the device's submissions from now on, and drops the one with the number `victim`.
fn watch(device: &Device, victim: Option<usize>) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let seen = count.clone();
    let kills = move || Some(seen.fetch_add(1, Ordering::Relaxed)) == victim;
    *device.as_gpu().0.device.watchdog.lock() = Box::new(kills);
    count
}

/// Runs `scenario` on a new device for each submission that it makes, and kills that one. It must then
/// fail, or else give what it does undisturbed and leave the error to a `sync`.
fn kill_each_submission<T: PartialEq + std::fmt::Debug>(scenario: impl Fn(&Device) -> Result<T>) {
    let Some(undisturbed) = device() else { return };
    let expected = scenario(undisturbed).unwrap();
    for victim in 0.. {
        let device = device().unwrap();
        let submissions = watch(device, Some(victim));
        let outcome = scenario(device);
        if submissions.load(Ordering::Relaxed) <= victim {
            assert_eq!(outcome.unwrap(), expected);
            return assert!(victim > 0, "nothing was killed");
        }
        let error = outcome.and_then(|values| {
            assert_eq!(values, expected, "stale values, after submission {victim} was killed");
            device.sync()
        });
        let error = error.expect_err("the kill went unseen");
        assert!(matches!(error, Error::DeviceLost { .. }), "{error}");
        assert!(error.to_string().contains("did not run to its end"), "{error}");
        assert!(Tensor::ones([1], device).exp().to_vec::<f32>().is_err(), "the device stays lost");
    }
}

#[test]
fn a_killed_step_is_an_error_of_the_next_save() {
    kill_each_submission(|device| {
        let weight = Param::new(Tensor::from_slice(&[1.0f32, 2.0], [2], device));
        let mut optimizer = optim::Sgd::new(&weight, 0.25);
        for _ in 0..3 {
            optimizer.step(&weight.value().square().sum(..).backward());
        }
        [weight].to_safetensors_bytes()
    });
}

/// Each step uploads its batch and reads its loss. The last has a batch of another size, and so a new plan.
fn losses_of_steps(device: &Device, after_read: impl Fn()) -> Result<Vec<f32>> {
    let rng = Generator::new(0, device);
    let model = [(); 3].map(|()| nn::Linear::new(2, 2, &rng));
    let mut optimizer = optim::Sgd::new(&model, 0.25);
    let step = |step: usize| {
        let rows = if step == 4 { 3 } else { 2 };
        let x = Tensor::from_slice(&[1.0, step as f32].repeat(rows), [rows, 2], device);
        let loss = model.iter().fold(x, |x, layer| layer.forward(&x).tanh()).square().sum(..);
        optimizer.step(&loss.backward());
        loss.item().inspect(|_| after_read())
    };
    (0..5).map(step).collect()
}

#[test]
fn a_loss_that_is_read_at_each_step_waits_for_no_later_work() {
    let Some(gpu) = device() else { return };
    let (submissions, counts) = (watch(gpu, None), std::cell::RefCell::new(Vec::new()));
    let note = || {
        gpu.as_gpu().0.submitter.flush();
        counts.borrow_mut().push(submissions.swap(0, Ordering::Relaxed));
    };
    let (found, expected) = (losses_of_steps(gpu, note), losses_of_steps(&Device::cpu(), || ()));
    for (found, expected) in found.unwrap().into_iter().zip(expected.unwrap()) {
        assert!((found / expected - 1.0).abs() < 1e-5, "{found} is not {expected}");
    }
    assert_eq!(counts.borrow()[3..], [2, 2], "one up to the loss, and one for the rest");

    // With the second of those killed, only a read that did not wait for it could give the loss.
    let (other, reads) = (device().unwrap(), std::cell::Cell::new(0));
    let kill_the_last = || {
        if reads.replace(reads.get() + 1) == 3 {
            other.as_gpu().0.submitter.flush();
            watch(other, Some(1));
        }
    };
    losses_of_steps(other, kill_the_last).unwrap();
    assert!(matches!(other.sync(), Err(Error::DeviceLost { .. })));
}

#[test]
fn small_uploads_do_not_pile_up() {
    let Some(gpu) = device() else { return };
    let submissions = watch(gpu, None);
    let all = Vec::from_iter((0..200).map(|value| Tensor::from_slice(&[value], [], gpu)));
    assert_eq!(submissions.load(Ordering::Relaxed), 3);
    assert_eq!(Tensor::stack(&all, 0).to_vec::<i32>().unwrap(), Vec::from_iter(0..200));
}

#[test]
fn a_kill_before_an_early_read_is_its_error() {
    let Some(gpu) = device() else { return };
    let reads = std::cell::Cell::new(0);
    let kill_the_first = || {
        if reads.replace(reads.get() + 1) == 3 {
            gpu.as_gpu().0.submitter.flush();
            watch(gpu, Some(0));
        }
    };
    assert!(matches!(losses_of_steps(gpu, kill_the_first), Err(Error::DeviceLost { .. })));
}

#[test]
fn a_killed_read_does_not_give_what_the_last_one_staged() {
    kill_each_submission(|device| {
        let [a, b] = [1.0f32, 2.0].map(|value| Tensor::from_slice(&[value], [], device));
        Ok([a.item::<f32>()?, b.item()?, pollster::block_on(a.item_async())?])
    });
}

#[test]
fn a_sync_finds_a_kill_that_no_read_has() {
    kill_each_submission(|device| {
        let _held = Tensor::from_slice(&[1.0f32], [1], device).exp();
        device.sync()
    });
}

#[test]
fn a_kill_in_a_profile_is_an_error() {
    kill_each_submission(|device| {
        let x = Tensor::from_slice(&[1.0f32, 2.0], [2], device);
        device.profile(|| x.exp()).0.to_vec::<f32>()
    });
}

#[test]
#[cfg(feature = "wgpu-31")]
fn a_killed_exchange_with_an_application_is_an_error() {
    use wgpu::BufferUsages;

    use crate::wgpu_31::{copy_to_buffer, from_buffer};

    kill_each_submission(|device| {
        let usage = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = device.as_gpu().0.device.create_buffer(8, usage)?;
        copy_to_buffer(&Tensor::from_slice(&[1.0f32, 2.0], [2], device), buffer.slice(..))?;
        from_buffer(buffer.slice(..), [2], DType::F32, device).to_vec::<f32>()
    });
}

#[test]
#[cfg(feature = "wgpu-31")]
fn an_upload_to_a_lent_device_is_not_left_to_the_applications_submission() {
    let Some(_) = device() else { return };
    let adapter = &pollster::block_on(Adapter::all())[0];
    let (raw, queue, _) = pollster::block_on(adapter.open(false)).unwrap();
    let lent = Box::leak(Box::new(crate::wgpu_31::device(&adapter.0, &raw, &queue).unwrap()));
    let submissions = watch(lent, Some(0));
    let x = Tensor::from_slice(&[1.0f32, 2.0], [2], lent);
    assert_eq!(submissions.load(Ordering::Relaxed), 1);
    assert!(matches!(x.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
}

/// A training step through most families of kernels, twice, so that cached dispatches run too.
fn bits_after_training(device: &Device) -> Vec<u8> {
    let rng = Generator::new(0, device);
    let (embedding, head) = (nn::Embedding::new(300, 32, &rng), nn::Linear::new(32, 300, &rng));
    let model = (embedding, nn::LayerNorm::new(32, device), head);
    let mut optimizer = optim::AdamW::new(&model, 0.01);
    for _ in 0..2 {
        let tokens = Tensor::rand([2, 2, 300], &rng).argsort(-1, false);
        let x = model.1.forward(&model.0.forward(&tokens));
        let x = x.scaled_dot_product_attention(&x, &x, &AttentionOptions::new().causal(true));
        let x = Tensor::cat(&[x.narrow(2, 0, 100).cumsum(2), x.narrow(2, 100, 200)], 2);
        let loss =
            nn::cross_entropy(&model.2.forward(&x).reshape([1200, 300]), &tokens.reshape([1200]));
        optimizer.step(&loss.backward());
    }
    model.to_safetensors_bytes().unwrap()
}

#[test]
fn a_small_budget_splits_the_work_and_changes_no_bit() {
    let Some(whole) = device() else { return };
    let adapter = &pollster::block_on(Adapter::all())[0];
    let (raw, queue, _) = pollster::block_on(adapter.open(false)).unwrap();
    let budget = WorkBudget { work: 1_000_000, fewest_workgroups: 1 };
    let capabilities = Capabilities { budget, ..Capabilities::new(adapter, &raw) };
    let own = crate::backend::gpu::runtime::Device::new(raw, queue, false).unwrap();
    let split = keep_open(Context::new(capabilities, own).unwrap());

    let submissions = [whole, split].map(|device| watch(device, None));
    assert!(bits_after_training(split) == bits_after_training(whole));
    let [few, many] = submissions.map(|count| count.load(Ordering::Relaxed));
    assert!(many > 10 * few, "{many} submissions, against {few}");
    let [few, many] = [whole, split].map(|device| device.stats().dispatches);
    assert!(many > 4 * few, "{many} dispatches, against {few}");

    // One part of a batch, with others before and after it.
    watch(split, Some(3));
    let x = Tensor::ones([1 << 18], split).exp();
    assert!(matches!(x.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
}
