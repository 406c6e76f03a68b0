//! The files that PyTorch and NumPy write, and dtypes that tensors lack. `scripts/file_fixtures.py` writes them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tapegrad::{io, nn, prelude::*};
use tempfile::tempdir;

use crate::support::*;

fn file(name: &str) -> PathBuf {
    Path::new("tests/fixtures/files").join(name)
}

/// To the bit, but for the signs of NaN.
fn contents(tensors: BTreeMap<String, Tensor>) -> Vec<String> {
    let describe = |(name, x): (String, Tensor)| match has_gradients(&x) {
        true => format!("{name} {} {:?} {:?}", x.dtype(), x.shape(), doubles(&x)),
        false => format!(
            "{name} {} {:?} {:?}",
            x.dtype(),
            x.shape(),
            x.to_dtype(DType::I64).to_vec::<i64>()
        ),
    };
    tensors.into_iter().map(describe).collect()
}

/// What `torch.save` wrote before version 1.6, with `pickle` for the object and no storages.
fn legacy(pickle: &[u8]) -> Vec<u8> {
    [b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.K\x01.}.", pickle, b"]."].concat()
}

#[test]
fn each_file_holds_what_its_own_library_reads_from_it() {
    let cpu = &Device::cpu();
    for name in [
        "narrow.safetensors",
        "narrow.pt",
        "state.pt",
        "state.protocol-5.pt",
        "state.legacy.pt",
        "lone.pt",
        "complex.pt",
        "complex.npz",
        "arrays.npz",
        "arrays.compressed.npz",
    ] {
        let wide = file(&format!("{}-wide.safetensors", name.split('.').next().unwrap()));
        let (expected, bytes) =
            (contents(io::load(wide, cpu).unwrap()), std::fs::read(file(name)).unwrap());
        assert_eq!(contents(io::load(file(name), cpu).unwrap()), expected, "{name}");
        assert_eq!(contents(io::load_bytes(&bytes, cpu).unwrap()), expected, "{name}");
        for len in (1..bytes.len()).step_by(97).chain([bytes.len() - 1]) {
            assert_fails(io::load_bytes(&bytes[..len], cpu), "<bytes>: ");
        }
    }
    assert_warns("\"names.npy\", a tensor cannot hold its elements, '<U3'", || {
        io::load(file("arrays.compressed.npz"), cpu)
    });
}

#[test]
fn a_module_loads_from_a_state_dict_alone_or_in_a_folder() {
    let (rng, folder) = (&Generator::new(0, &Device::cpu()), tempdir().unwrap());
    let expected = io::load(file("state-wide.safetensors"), rng.device()).unwrap();
    std::fs::copy(file("state.pt"), folder.path().join("pytorch_model.bin")).unwrap();
    let options = io::LoadOptions::new()
        .skip(|name| !name.starts_with("model."))
        .rename(|name| name[6..].into());
    for path in [&file("state.legacy.pt"), folder.path()] {
        let model = (nn::Linear::new(3, 2, rng), nn::BatchNorm::new(2, rng.device()));
        model.load_safetensors_with(path, &options).unwrap();
        assert_close(&model.0.weight.value(), &expected["model.0.weight"], 0.0, "weight");
    }
    let shard = folder.path().join("pytorch_model-00001-of-00001.bin");
    std::fs::rename(folder.path().join("pytorch_model.bin"), shard).unwrap();
    let index = r#"{"weight_map": {"views.part": "pytorch_model-00001-of-00001.bin"}}"#;
    std::fs::write(folder.path().join("pytorch_model.bin.index.json"), index).unwrap();
    assert_close(
        &io::load(folder.path(), rng.device()).unwrap()["views.part"],
        &expected["views.part"],
        0.0,
        "shard",
    );
}

#[test]
fn doubles_go_to_any_device_on_request() {
    let expected = io::load(file("arrays.npz"), &Device::cpu()).unwrap();
    for device in both() {
        let loaded = io::load_as(file("arrays.npz"), DType::F32, &device).unwrap();
        assert_eq!([loaded["x"].dtype(), loaded["a/b"].dtype()], [DType::F32, DType::I32]);
        assert_close(&loaded["x"], &expected["x"], 0.0, "converted");
        let lone = io::load_npy_as("tests/fixtures/npy/f8.npy", DType::F16, &device).unwrap();
        assert_eq!(
            (lone.dtype(), doubles(&lone)),
            (DType::F16, vec![0.0, 1.0, -2.0, 100.0, 4.0, 5.0])
        );
        if device.is_gpu() {
            assert_fails(io::load(file("arrays.npz"), &device), "convert it with io::load_as");
        }
    }
    assert_fails(io::load_as(file("narrow.pt"), DType::F16, &Device::cpu()), "too large for f16");
    refuses("not i32", || io::load_as(file("arrays.npz"), DType::I32, &Device::cpu()));
}

#[test]
fn an_npz_round_trips_and_shows_damage() {
    let (folder, cpu) = (tempdir().unwrap(), &Device::cpu());
    let (path, mut tensors) =
        (folder.path().join("x.npz"), io::load(file("state.pt"), cpu).unwrap());
    tensors.retain(|_, x| x.dtype() != DType::BF16);
    // Longer than the pieces in which it is read.
    tensors.insert("long".into(), Tensor::arange(0, 200_000, 1, cpu).reshape([400, 500]).t());
    io::save_npz(&path, &tensors).unwrap();
    assert!(contents(io::load(&path, cpu).unwrap()) == contents(tensors));
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[500_000] ^= 1;
    assert_fails(io::load_bytes(&bytes, cpu), "truncated or damaged");
}

#[test]
fn a_pickle_runs_nothing_and_cannot_exhaust_the_machine() {
    let cpu = &Device::cpu();
    assert_fails(io::load(file("refused-module.pt"), cpu), "torch.nn.modules.container.Sequential");
    assert_fails(io::load(file("refused-negated.pt"), cpu), "negated view");
    assert_fails(io::load(file("refused-repeated.pt"), cpu), "over the limit of 1048576 bytes");
    // Each list holds the one before it twice.
    let doubling = [&b"]q\0"[..], &b"h\0\x86q\0".repeat(30), b"."].concat();
    for (pickle, cause) in [
        (b"cbuiltins\nprint\nX\x02\0\0\0hi\x85R.".into(), "refers to \"builtins.print\""),
        (b"\x8c\x08builtins\x8c\x05print\x93.".into(), "refers to \"builtins.print\""),
        (b"]q\0h\0a.".into(), "over the limit of 32 nested containers"),
        (
            [&b"N"[..], &b"\x85".repeat(100_000), b"."].concat(),
            "over the limit of 32 nested containers",
        ),
        (doubling, "over the limit of 4194304 items"),
        (b"X\xff\xff\xff\x7fshort".into(), "truncated"),
        (b"(i.".into(), "opcode 0x69"),
        (b"h\x07.".into(), "damaged"),
    ] {
        assert_fails(io::load_bytes(&legacy(&pickle), cpu), cause);
    }
}
