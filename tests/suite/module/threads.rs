//! Weights that several threads step, load and save, and long chains on a small stack.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use tapegrad::autograd::Weights;
use tapegrad::io::{self, Checkpoint};
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

fn counters(device: &Device) -> Vec<Param> {
    Vec::from_iter((0..48).map(|_| Param::new(Tensor::zeros([4], device))))
}

/// With a rate of 1, a step adds 1 to every value.
fn counting(params: &[Param]) -> Gradients {
    let mut gradients = Gradients::default();
    params.iter().for_each(|param| gradients.insert(param, param.value().full_like(-1)));
    gradients
}

/// Takes copies of equal values while another thread keeps calling `change`.
fn assert_copies_are_whole(
    device: &Device,
    change: impl FnMut() + Send,
    copy: impl Fn(usize) -> Vec<Tensor>,
) {
    let (is_done, changes, mut change) = (&AtomicBool::new(false), &AtomicUsize::new(0), change);
    let rounds = if is_software(device) { 24 } else { 200 };
    let mixed = thread::scope(|scope| {
        let changer = scope.spawn(move || {
            while !is_done.load(Ordering::Relaxed) {
                change();
                changes.fetch_add(1, Ordering::Relaxed);
            }
        });
        let is_mixed = |&round: &usize| {
            let values = read(&Tensor::cat(&copy(round), 0));
            values.iter().any(|&value| value != values[0])
        };
        let is_early = |&round: &usize| {
            round < rounds || changes.load(Ordering::Relaxed) < 100 && !changer.is_finished()
        };
        let mixed = caught(|| (0..).take_while(is_early).filter(is_mixed).count());
        is_done.store(true, Ordering::Relaxed);
        mixed.map_err(|panic| panic.message)
    });
    assert_eq!(mixed, Ok(0));
}

#[test]
fn a_save_or_a_copy_has_the_weights_of_one_step() {
    for device in both() {
        let (folder, params) = (tempfile::tempdir().unwrap(), &counters(&device));
        let (path, mut optimizer) = (&folder.path().join("saved"), optim::Sgd::new(params, 1.0));
        let saved = || io::load(path, &Device::cpu()).unwrap().into_values().collect();
        let step = || optimizer.step(&counting(params));
        assert_copies_are_whole(&device, step, |round| match round % 4 {
            0 => params.save_safetensors(path).map(|()| saved()).unwrap(),
            1 => {
                let (first, second) = params.split_at(24);
                let mut checkpoint = Checkpoint::new().module("a", &first).module("b", &second);
                checkpoint.save(path).map(|()| saved()).unwrap()
            }
            2 => params.deep_copy().iter().map(Param::value).collect(),
            _ => Weights::of(params).leaves(),
        });
    }
}

#[test]
fn a_load_replaces_all_weights_at_once() {
    for device in both() {
        let (folder, params) = (tempfile::tempdir().unwrap(), &counters(&device));
        let paths = ["zeros", "ones"].map(|name| folder.path().join(name));
        params.save_safetensors(&paths[0]).unwrap();
        optim::Sgd::new(params, 1.0).step(&counting(params));
        params.save_safetensors(&paths[1]).unwrap();
        let load = || paths.iter().for_each(|path| params.load_safetensors(path).unwrap());
        assert_copies_are_whole(&device, load, |_| Weights::of(params).leaves());
    }
}

#[test]
fn two_threads_lose_no_step_and_no_batch() {
    for device in both() {
        let rounds = if is_software(&device) { 300 } else { 3000 };
        let (params, norm) = (&counters(&device)[..2], &nn::BatchNorm::new(1, &device));
        let work = || {
            let mut optimizer = optim::Sgd::new(params, 1.0);
            for _ in 0..rounds {
                let _output = norm.forward(&Tensor::ones([2, 1], &device));
                optimizer.step(&counting(params));
            }
        };
        thread::scope(|scope| _ = [scope.spawn(work), scope.spawn(work)]);
        assert_eq!(all_values(&params), [2.0 * f64::from(rounds); 8]);

        let folder = tempfile::tempdir().unwrap();
        norm.save_safetensors(folder.path().join("norm")).unwrap();
        let saved = io::load(folder.path().join("norm"), &device).unwrap();
        assert_eq!(saved["num_batches_tracked"].item::<i64>().unwrap(), 2 * i64::from(rounds));
    }
}

#[test]
fn two_threads_merge_an_adapter_once() {
    for device in both() {
        let (rng, start) = (&Generator::new(0, &device), &Barrier::new(2));
        for _ in 0..50 {
            let layers = &[(); 8].map(|()| nn::Linear::new(2, 2, rng));
            nn::Lora::new(1).attach(layers, rng);
            nn::Lora::adapters(layers).values().for_each(|own| own.set(own.value().ones_like()));
            let due = layers[0].weight.value() + 1;
            let merge = || {
                start.wait();
                nn::Lora::merge(layers);
            };
            thread::scope(|scope| _ = [scope.spawn(merge), scope.spawn(merge)]);
            assert_close(&layers[0].weight.value(), &due, 1e-6, "the weight");
        }
    }
}

#[test]
fn a_chain_of_checked_indices_is_dropped_on_a_small_stack() {
    for device in both() {
        let chase = move || {
            let next = Tensor::from_indices(&[1, 2, 0], &device);
            let mut at = next.narrow(0, 0, 1);
            for _ in 0..1100 {
                at = next.index_select(0, &at);
            }
            drop(at);
            next.index_select(0, &next).to_vec::<i64>().unwrap()
        };
        let thread = thread::Builder::new().stack_size(256 << 10).spawn(chase).unwrap();
        assert_eq!(thread.join().unwrap(), [2, 0, 1]);
    }
}
