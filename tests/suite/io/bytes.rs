//! safetensors in memory.

use pollster::block_on;
use tapegrad::io::{self, Checkpoint, LoadOptions};
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

/// The bytes of the file that `save` writes.
fn saved(save: impl FnOnce(&std::path::Path) -> tapegrad::Result<()>) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    save(&path).unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn tensors_give_the_bytes_of_their_file_and_come_back() {
    for device in both() {
        let x = Tensor::from_slice(&[1i64, 2, 3, 4, 5, 6], [2, 3], &device);
        let tensors = [("mask", x.gt(2)), ("view", x.t()), ("half", x.to_dtype(DType::F16))];
        let bytes = io::to_bytes(tensors.clone()).unwrap();
        assert_eq!(bytes, saved(|path| io::save(path, tensors.clone())));
        assert_eq!(bytes, block_on(io::to_bytes_async(tensors.clone())).unwrap());
        let loaded = io::load_bytes(&bytes, &device).unwrap();
        for (name, tensor) in &tensors {
            assert_eq!((loaded[*name].dtype(), loaded[*name].device()), (tensor.dtype(), &device));
            assert_close(&loaded[*name], tensor, 0.0, name);
        }
        let beyond = x.index_select(0, &x.max(..).reshape([1]));
        assert_fails(io::to_bytes([("faulted", beyond)]), "index 6 is out of range");
    }
}

#[test]
fn a_modules_bytes_are_those_of_the_call_whatever_is_trained_before_they_are_awaited() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let [model, other] = [(); 2].map(|()| nn::Linear::new(3, 2, &rng));
        let (file, values) = (saved(|path| model.save_safetensors(path)), all_values(&model));
        assert_eq!(model.to_safetensors_bytes().unwrap(), file);
        let bytes = model.to_safetensors_bytes_async();
        let loss = model.forward(&Tensor::ones([3], &device)).sum(..);
        optim::Sgd::new(&model, 1.0).step(&loss.backward());
        assert_ne!(all_values(&model), values);
        assert_eq!(block_on(bytes).unwrap(), file);

        let without_bias = LoadOptions::new().skip(|name| name == "bias").allow_missing(true);
        assert_eq!(
            other.load_safetensors_bytes_with(&file, &without_bias).unwrap().missing,
            ["bias"]
        );
        assert_ne!(all_values(&other), values);
        other.load_safetensors_bytes(&file).unwrap();
        assert_eq!(all_values(&other), values);
    }
}

#[test]
fn bad_bytes_are_refused_with_the_cause_and_change_nothing() {
    let rng = Generator::new(0, &Device::cpu());
    let [model, other] = [(); 2].map(|()| nn::Linear::new(3, 2, &rng));
    let (good, before) = (other.to_safetensors_bytes().unwrap(), all_values(&model));
    for len in 1..good.len() {
        assert_fails(model.load_safetensors_bytes(&good[..len]), "<bytes>: the file is truncated");
    }
    assert_fails(model.load_safetensors_bytes(&[]), "<bytes>: the file is empty");
    assert_fails(model.load_safetensors_bytes(&[&good[..], b"xy"].concat()), "2 bytes follow");
    assert_fails(model.load_safetensors_bytes(b"<!doctype html>"), "an HTML or XML page");
    let wider = nn::Linear::new(4, 2, &rng).to_safetensors_bytes().unwrap();
    assert_fails(model.load_safetensors_bytes(&wider), "weight (module [2, 3], file [2, 4])");
    assert_eq!(all_values(&model), before);
}

#[test]
fn a_checkpoint_goes_through_bytes_as_through_its_file() {
    let (mut step, mut restored) = (7u64, 0u64);
    let mut checkpoint = Checkpoint::new().part("step", &mut step).setting("lr", 0.1);
    let bytes = checkpoint.to_bytes().unwrap();
    assert_eq!(bytes, saved(|path| checkpoint.save(path)));
    assert_eq!(bytes, block_on(checkpoint.to_bytes_async()).unwrap());
    let mut load =
        |lr| Checkpoint::new().part("step", &mut restored).setting("lr", lr).load_bytes(&bytes);
    assert_fails(load(0.2), "lr was 0.1, and is 0.2");
    load(0.1).unwrap();
    assert_eq!(restored, 7);
}
