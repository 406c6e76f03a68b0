//! safetensors files, good and bad.

use std::collections::BTreeMap;
use std::path::PathBuf;

use safetensors::{Dtype, SafeTensors};
use tapegrad::prelude::*;
use tapegrad::{Error, io, nn};
use tempfile::{TempDir, tempdir};

use crate::support::*;

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("weights.safetensors")
    }

    fn holding(&self, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(), contents).unwrap();
        self.path()
    }
}

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A file with the one vector `w`.
fn single(dtype: &str, len: usize, data: &[u8]) -> Vec<u8> {
    file(
        &format!(
            r#"{{"w":{{"dtype":"{dtype}","shape":[{len}],"data_offsets":[0,{}]}}}}"#,
            data.len()
        ),
        data,
    )
}

#[test]
fn tensors_of_every_kind_survive_a_round_trip() {
    const AWKWARD: &str = "a \"quoted\"\n\\name, ünïcode";
    let scratch = Scratch::new();
    for device in both() {
        let x = Tensor::from_slice(&[1, 2, 3, 4, 5, 6], [2, 3], &device);
        let tensors = [
            ("bytes", x.to_dtype(DType::U8).slice(s![1])),
            ("view", x.t()),
            ("f16", (&x / 3).to_dtype(DType::F16).slice(s![1])),
            ("bf16", (&x * 1e30).to_dtype(DType::BF16)),
            ("i64", x.to_dtype(DType::I64) * -(1i64 << 40)),
            ("scalar", Tensor::full([], 2.5, &device)),
            ("empty", Tensor::zeros([0, 2], &device)),
            (AWKWARD, x.gt(3)),
        ];
        io::save(scratch.path(), tensors.clone()).unwrap();
        let loaded = io::load(scratch.path(), &device).unwrap();
        assert_eq!(loaded.len(), tensors.len());
        for (name, tensor) in &tensors {
            assert_eq!((loaded[*name].dtype(), loaded[*name].device()), (tensor.dtype(), &device));
            assert_close(&loaded[*name], tensor, 0.0, name);
        }

        let bytes = std::fs::read(scratch.path()).unwrap();
        let [view, scalar] = ["view", "scalar"]
            .map(|name| SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap());
        assert_eq!((scalar.shape(), scalar.data()), (&[][..], &2.5f32.to_le_bytes()[..]));
        assert_eq!((view.dtype(), view.shape()), (Dtype::I32, &[3, 2][..]));
        assert_eq!(view.data(), [1, 4, 2, 5, 3, 6].map(i32::to_le_bytes).as_flattened());
        assert_eq!(
            SafeTensors::read_metadata(&bytes).unwrap().1.metadata().as_ref().unwrap()["format"],
            "pt"
        );
    }
}

#[test]
fn unaligned_files_and_any_metadata_load() {
    let tensors = r#""a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},"b":{"dtype":"F32","shape":[],"data_offsets":[3,7]}"#;
    let scratch = Scratch::new();
    for device in both() {
        for metadata in [
            "",
            " ",
            r#""__metadata__":{},"#,
            r#""__metadata__":null,"#,
            r#""__metadata__":{"format":"mlx"},"#,
        ] {
            let contents = file(
                &format!("{{{metadata}{tensors}}}"),
                &[&[1, 2, 3][..], &1.5f32.to_le_bytes()].concat(),
            );
            let loaded = io::load(scratch.holding(contents), &device).unwrap();
            assert_eq!(
                (loaded["a"].to_vec::<u8>().unwrap(), read(&loaded["b"])),
                (vec![1, 2, 3], vec![1.5])
            );
        }
    }
}

#[test]
fn a_module_takes_floats_of_any_width_and_nothing_is_narrowed_silently() {
    let scratch = Scratch::new();
    for device in both() {
        let model = BTreeMap::from([("w", Param::new(Tensor::zeros([3], &device)))]);
        let load = |dtype, data: &[u8]| {
            model
                .load_safetensors(scratch.holding(single(dtype, 3, data)))
                .map(|()| read(&model["w"].value()))
        };
        let (halves, wides) = (
            |words: [u16; 3]| words.map(u16::to_le_bytes).concat(),
            |values: [f64; 3]| values.map(f64::to_le_bytes).concat(),
        );
        assert_eq!(load("BF16", &halves([0x3f80, 0xc000, 0x4780])).unwrap(), [1.0, -2.0, 65536.0]);
        assert_eq!(load("F16", &halves([0x3c00, 0xc000, 0x7bff])).unwrap(), [1.0, -2.0, 65504.0]);
        assert_eq!(load("F64", &wides([0.1, 2.0, 3.0])).unwrap(), [0.1, 2.0, 3.0]);
        assert_fails(
            load("F64", &wides([1.0, 1e300, 3.0])),
            r#""w" holds 1e300, which is too large for f32"#,
        );
        assert_fails(load("I64", &[1; 24]), r#""w" is I64"#);
        assert_fails(
            io::load(scratch.holding(single("F4", 2, &[0; 1])), &device),
            r#""w" is F4, which no tensor can hold"#,
        );

        let longs = [0, 1, 1i64 << 40];
        let loaded =
            io::load(scratch.holding(single("I64", 3, bytemuck::cast_slice(&longs))), &device);
        assert_eq!(loaded.unwrap()["w"].to_vec::<i64>().unwrap(), longs);
        let wide = io::load(scratch.holding(single("F64", 3, &wides([0.1; 3]))), &device);
        if device.is_gpu() {
            assert_fails(wide, r#""w" is F64"#);
        }

        let half = BTreeMap::from([("w", Param::new(model["w"].value().to_dtype(DType::F16)))]);
        half.load_safetensors(scratch.holding(single(
            "BF16",
            3,
            &halves([0x3f80, 0xc000, 0x4700]),
        )))
        .unwrap();
        assert_values(&half["w"].value(), &[1.0, -2.0, 32768.0], 0.0);
        let too_large = scratch.holding(single("BF16", 3, &halves([0x3f80, 0xc000, 0x4780])));
        assert_fails(
            half.load_safetensors(too_large),
            "holds 6.5536e4, which is too large for f16",
        );
    }
}

#[test]
fn a_load_that_does_not_fit_lists_every_name_and_changes_nothing() {
    let (scratch, device) = (Scratch::new(), Device::cpu());
    let model = [(); 2].map(|()| nn::Linear::new(2, 3, &Generator::new(0, &device)));
    let before: Vec<_> = model.parameters().iter().map(|param| read(&param.value())).collect();
    let ones = |shape: &[usize]| Tensor::ones(shape, &device);
    let (weight, bias) = (ones(&[3, 2]), ones(&[3]));

    io::save(scratch.path(), [("0.weight", &weight), ("1.weight", &weight.t()), ("gamma", &bias)])
        .unwrap();
    let refusal = model.load_safetensors(scratch.path());
    assert!(
        matches!(&refusal, Err(Error::Mismatch { missing, .. }) if missing == &["0.bias", "1.bias"])
    );
    assert_fails(
        refusal,
        "missing: 0.bias, 1.bias; unused: gamma; misshapen: 1.weight (module [3, 2], file [2, 3])",
    );

    // Only the last tensor is at fault.
    let late =
        [("0.weight", &weight), ("0.bias", &bias), ("1.weight", &weight), ("1.bias", &bias.gt(0))];
    io::save(scratch.path(), late).unwrap();
    assert_fails(model.load_safetensors(scratch.path()), r#""1.bias" is BOOL"#);
    assert_eq!(
        model.parameters().iter().map(|param| read(&param.value())).collect::<Vec<_>>(),
        before
    );
}

#[test]
fn a_tied_parameter_is_saved_once_and_loads_under_any_name() {
    let (scratch, device) = (Scratch::new(), Device::cpu());
    let tied = Param::new(Tensor::zeros([], &device));
    let model = (tied.clone(), tied);
    model.save_safetensors(scratch.path()).unwrap();
    assert_eq!(io::load(scratch.path(), &device).unwrap().into_keys().collect::<Vec<_>>(), ["0"]);
    let load = |entries: &[(&str, f32)]| {
        io::save(
            scratch.path(),
            entries.iter().map(|&(name, value)| (name, Tensor::full([], value, &device))),
        )?;
        model
            .load_safetensors(scratch.path())
            .map(|()| [read(&model.0.value())[0], read(&model.1.value())[0]])
    };
    assert_eq!(load(&[("0", 1.0)]).unwrap(), [1.0; 2]);
    assert_eq!(load(&[("1", 2.0)]).unwrap(), [2.0; 2]);
    assert_eq!(load(&[("0", 3.0), ("1", 3.0)]).unwrap(), [3.0; 2]);
    assert_fails(load(&[("0", 4.0), ("1", 5.0)]), r#""1" differs from "0", to which it is tied"#);
}

/// Each way of loading must refuse a file with these contents, and give its path and `cause`.
#[track_caller]
fn assert_refused_by_every_route(contents: &[u8], cause: &str) {
    let (scratch, rng) = (tempdir().unwrap(), &Generator::new(0, &Device::cpu()));
    let (folder, mut model) = (scratch.path(), Param::new(Tensor::zeros([2], rng.device())));
    let index = r#"{"weight_map": {"w": "shard.safetensors"}}"#;
    std::fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
    std::fs::copy("tests/fixtures/gpt2/config.json", folder.join("config.json")).unwrap();
    // The folder's index serves until it has a single file.
    for path in ["shard.safetensors", "model.safetensors"].map(|name| folder.join(name)) {
        std::fs::write(&path, contents).unwrap();
        let mut refusals = vec![
            io::Checkpoint::new().part("w", &mut model).load(&path),
            io::Checkpoint::new().part("w", &mut model).load_parts(&path),
        ];
        for place in [&*path, folder] {
            refusals.push(io::load(place, rng.device()).map(drop));
            refusals.push(model.load_safetensors(place));
            refusals.push(nn::CausalLm::from_pretrained(place, rng).map(drop));
        }
        for refusal in refusals {
            assert_fails(refusal.clone(), cause);
            assert_fails(refusal, path.to_str().unwrap());
        }
    }
}

#[test]
fn what_is_not_a_whole_safetensors_file_is_refused_with_its_path_and_cause() {
    let whole = single("F32", 2, &[0; 8]);
    let cases: [(&[u8], &str); 13] = [
        (b"", "the file is empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n",
            "Git LFS pointer; run `git lfs pull`",
        ),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "an HTML or XML page"),
        // How `torch.save` begins a file now, and how it did before version 1.6.
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0", "this zip archive is truncated or damaged"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "its pickle is truncated"),
        (b"\x80\x04\x95\x05\0\0\0\0\0\0\0}.", "a Python pickle"),
        (b"GGUF\x03\0\0\0\0\0\0\0", "a GGUF file"),
        // Its count of tensors is a brace, where our header would begin.
        (b"GGUF\x03\0\0\0{\0\0\0\0\0\0\0", "a GGUF file"),
        (&whole[..5], "truncated"),
        (&whole[..20], "truncated"),
        (&whole[..whole.len() - 1], "truncated"),
        (&[&whole[..], b"\r\n"].concat(), "2 bytes follow the last tensor"),
        (&single("F32", 3, &[0; 8]), "the header is invalid"),
    ];
    cases.iter().for_each(|(contents, cause)| assert_refused_by_every_route(contents, cause));
}

/// No machine could give these sizes, so an attempt to allocate them would end otherwise.
#[test]
fn sizes_that_overflow_or_that_the_file_cannot_hold_are_refused_unallocated() {
    let claiming = |shape: &str, end: u64| {
        file(&format!(r#"{{"w":{{"dtype":"F32","shape":{shape},"data_offsets":[0,{end}]}}}}"#), &[])
    };
    for (contents, cause) in [
        (claiming("[1073741824,16777216]", 1 << 56), "the file is truncated"),
        (claiming("[4294967296,4294967296]", 0), "the header is invalid"),
        (claiming("[4611686018427387904]", 0), "the header is invalid"),
        (claiming("[-1]", 0), "the header is invalid"),
        (b"\xff\xff\xff\xff\xff\xff\xff\x7f{}".into(), "over the limit of 100000000 bytes"),
    ] {
        assert_refused_by_every_route(&contents, cause);
    }
    let (scratch, empty) = (Scratch::new(), claiming("[0,4294967296,4294967296]", 0));
    assert_fails(io::load(scratch.holding(empty), &Device::cpu()), "which is too large");
}

#[test]
fn a_folder_of_other_weights_is_refused_with_what_it_holds() {
    let rng = &Generator::new(0, &Device::cpu());
    for (name, cause) in [
        ("tf_model.h5", "its tf_model.h5 is another framework's"),
        (
            "pytorch_model-00001-of-00002.bin",
            "of-00002.bin is a shard, which loads only with its index",
        ),
        ("consolidated.00.pth", "its consolidated.00.pth is a file of tensors"),
        ("tiny.Q4_0.gguf", "its tiny.Q4_0.gguf is a GGUF file"),
        ("README.md", "with neither model.safetensors nor pytorch_model.bin; it holds README.md"),
    ] {
        let scratch = tempdir().unwrap();
        let folder = scratch.path();
        std::fs::write(folder.join(name), "").unwrap();
        let without_config = nn::CausalLm::from_pretrained(folder, rng).map(drop);
        std::fs::copy("tests/fixtures/gpt2/config.json", folder.join("config.json")).unwrap();
        let with_config = nn::CausalLm::from_pretrained(folder, rng).map(drop);
        for refusal in [without_config, with_config, io::load(folder, rng.device()).map(drop)] {
            assert_fails(refusal.clone(), cause);
            assert_fails(refusal, folder.to_str().unwrap());
        }
    }
}

#[test]
fn a_save_refuses_what_would_lose_data() {
    let (scratch, x) = (Scratch::new(), Tensor::ones([], &Device::cpu()));
    assert_fails(io::save(scratch.path(), [("a", &x), ("a", &x)]), r#"two tensors are named "a""#);
    assert_fails(io::save(scratch.path(), [("__metadata__", &x)]), "reserved");
    assert_fails(io::save(scratch.0.path(), [("a", &x)]), "this is a folder");
    assert_fails(io::save(scratch.path().join("below"), [("a", &x)]), "cannot write");
    assert_eq!(scratch.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn what_is_saved_under_any_name_loads_again() {
    let (scratch, cpu) = (tempdir().unwrap(), &Device::cpu());
    let model = |value| BTreeMap::from([("w", Param::new(vector(&[value], cpu)))]);
    for name in ["w.json", "w.JSON", "w.npy", "w.bin", "w", "model.safetensors.index.json"] {
        let (path, loaded) = (scratch.path().join(name), model(0.0));
        model(1.0).save_safetensors(&path).unwrap();
        loaded.load_safetensors(&path).unwrap();
        assert_eq!(all_values(&loaded), [1.0], "{name}");

        io::save_npy(&path, &vector(&[2.0], cpu)).unwrap();
        assert_eq!(read(&io::load_npy(&path, cpu).unwrap()), [2.0], "{name}");

        io::Checkpoint::new().module("", &model(3.0)).save(&path).unwrap();
        io::Checkpoint::new().module("", &loaded).load(&path).unwrap();
        assert_eq!(all_values(&loaded), [3.0], "{name}");

        io::save(&path, [("w", vector(&[4.0], cpu))]).unwrap();
        assert_eq!(read(&io::load(&path, cpu).unwrap()["w"]), [4.0], "{name}");
    }
    assert_eq!(read(&io::load(scratch.path(), cpu).unwrap()["w"]), [4.0]);

    let (cut, whole) = (scratch.path().join("cut.json"), single("F32", 2, &[0; 8]));
    std::fs::write(&cut, &whole[..whole.len() - 1]).unwrap();
    assert_fails(io::load(&cut, cpu), "truncated");
}
