//! Weights as they are published: in shards, under other names, with more or fewer tensors.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use tapegrad::io::{self, LoadOptions};
use tapegrad::{nn, prelude::*};
use tempfile::tempdir;

use crate::support::*;
use crate::symlink::symlink;

const INDEX: &str = "model.safetensors.index.json";

fn save(path: &Path, values: &[(&str, f32)]) {
    io::save(path, values.iter().map(|&(name, x)| (name, Tensor::full([], x, &Device::cpu()))))
        .unwrap();
}

fn zeros(names: [&str; 2]) -> BTreeMap<&str, Param> {
    names.map(|name| (name, Param::new(Tensor::zeros([], &Device::cpu())))).into()
}

#[test]
fn the_index_decides_which_shard_holds_a_tensor() {
    let outer = tempdir().unwrap();
    let (folder, model) = (outer.path().join("model"), zeros(["v", "w"]));
    std::fs::create_dir(&folder).unwrap();
    save(&folder.join("a"), &[("w", 1.0)]);
    save(&folder.join("b"), &[("w", 2.0), ("v", 3.0)]);
    save(&outer.path().join("outside"), &[("v", 4.0)]);
    let load = |shard_of_v: Value| {
        let index = json!({"metadata": {}, "weight_map": {"w": "a", "v": shard_of_v}});
        let as_on_windows = format!("\u{feff}{index:#}\n").replace('\n', "\r\n");
        std::fs::write(folder.join(INDEX), as_on_windows).unwrap();
        model.load_safetensors(&folder)
    };
    assert_fails(load(json!("absent.safetensors")), "absent.safetensors");
    assert_fails(load(json!("a")), r#""a" lacks the tensor "v""#);
    let names = ["../outside", "./../outside", "a/../../outside", "", ".", "a\0"].map(Value::from);
    for escape in names.into_iter().chain([json!(outer.path().join("outside")), json!(7)]) {
        assert_fails(load(escape), "not a file in this folder");
    }
    #[cfg(windows)]
    for escape in [r"..\outside", r"\outside", "C:outside", "./C:outside", "a/C:outside"] {
        assert_fails(load(json!(escape)), "not a file in this folder");
    }
    assert_eq!(all_values(&model), [0.0, 0.0]);
    load(json!("b")).unwrap();
    assert_eq!(all_values(&model), [3.0, 1.0]);
    assert_eq!(read(&io::load(folder.join(INDEX), &Device::cpu()).unwrap()["w"]), [1.0]);

    std::fs::write(folder.join(INDEX), "{}").unwrap();
    assert_fails(model.load_safetensors(&folder), "it has no weight_map");
}

/// As each file of the hub's cache is.
#[test]
#[cfg_attr(windows, ignore = "symbolic links need Developer Mode")]
fn a_shard_may_be_a_symbolic_link_to_another_folder() {
    let outer = tempdir().unwrap();
    let (folder, model) = (outer.path().join("model"), zeros(["v", "w"]));
    std::fs::create_dir(&folder).unwrap();
    save(&outer.path().join("outside"), &[("v", 4.0), ("w", 1.0)]);
    symlink("../outside", folder.join("link"));
    std::fs::write(folder.join(INDEX), r#"{"weight_map": {"v": "link", "w": "link"}}"#).unwrap();
    model.load_safetensors(&folder).unwrap();
    assert_eq!(all_values(&model), [4.0, 1.0]);
}

#[test]
fn other_names_load_on_request() {
    let folder = tempdir().unwrap();
    let (path, model) = (folder.path().join("weights"), zeros(["norm.bias", "norm.weight"]));
    let load = |options: LoadOptions| model.load_safetensors_with(&path, &options);
    let renamed = || LoadOptions::new().rename(|name| name.replace("m.norm.gamma", "norm.weight"));
    save(&path, &[("m.norm.gamma", 2.0), ("head", 3.0)]);

    assert_fails(
        load(LoadOptions::new()),
        "missing: norm.bias, norm.weight; unused: head, m.norm.gamma",
    );
    assert_fails(
        load(LoadOptions::new().allow_missing(true).allow_unused(true)),
        "missing: norm.bias",
    );
    assert_fails(load(renamed().allow_missing(true)), "module: unused: head");
    assert_fails(load(renamed().allow_unused(true)), "module: missing: norm.bias");
    assert_fails(load(renamed().rename(|_| "x".into())), r#"would be loaded as "x""#);
    assert_eq!(all_values(&model), [0.0, 0.0]);

    let report = load(renamed().allow_missing(true).allow_unused(true)).unwrap();
    assert_eq!((report.missing, report.unused), (vec!["norm.bias".into()], vec!["head".into()]));
    assert_eq!(all_values(&model), [0.0, 2.0]);
    assert!(
        load(renamed().skip(|name| name == "head").allow_missing(true)).unwrap().unused.is_empty()
    );
}

#[test]
fn integers_beside_weights_are_kept_or_reported() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("weights");
    for device in both() {
        let longs = Tensor::from_slice(&[0, 1, 1i64 << 40], [3], &device);
        let (weight, empty) = (vector(&[1.5], &device), Tensor::zeros([0], &device));
        io::save(&path, [("0", &weight), ("1", &empty), ("2", &longs), ("3", &longs.ne(1))])
            .unwrap();
        let floats = [&weight, &empty].map(|x| Param::new(x.zeros_like()));
        let report = floats.load_safetensors_with(&path, &LoadOptions::new().allow_unused(true));
        assert_eq!(
            (report.unwrap().unused, all_values(&floats)),
            (vec!["2".into(), "3".into()], vec![1.5])
        );

        let buffer = |dtype| tapegrad::Buffer::new(longs.zeros_like().to_dtype(dtype));
        let with = |dtype| (&floats[0], &floats[1], buffer(dtype), buffer(DType::Bool));
        assert_fails(with(DType::I32).load_safetensors(&path), r#""2" is I64, but must be i32"#);
        let whole = with(DType::I64);
        whole.load_safetensors(&path).unwrap();
        assert_eq!(whole.2.value().to_vec::<i64>().unwrap(), [0, 1, 1 << 40]);
        assert_eq!(whole.3.value().to_vec::<bool>().unwrap(), [true, false, true]);
    }
}

#[test]
fn a_long_tensor_is_converted_whole() {
    let (folder, device) = (tempdir().unwrap(), &Device::cpu());
    let values = Tensor::randn([300_001], &Generator::new(0, device)).to_dtype(DType::BF16);
    Param::new(&values).save_safetensors(folder.path().join("weights")).unwrap();
    let loaded = Param::new(Tensor::zeros([300_001], device));
    loaded.load_safetensors(folder.path().join("weights")).unwrap();
    assert_close(&loaded.value(), &values, 0.0, "converted");
}

#[test]
fn a_tensor_over_the_devices_limit_is_refused_by_name() {
    let Some(device) = weakest_gpu() else { return };
    let (folder, table) = (tempdir().unwrap(), Tensor::zeros([50_257, 768], &device));
    let path = folder.path().join("weights");
    let header = json!({"weight": {"dtype": "BF16", "shape": table.shape(), "data_offsets": [0, 2 * table.numel()]}});
    let header = header.to_string();
    std::fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())
        .unwrap();
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.set_len((8 + header.len() + 2 * table.numel()) as u64).unwrap();
    assert_fails(
        nn::Embedding::from_weight(Param::new(table)).load_safetensors(&path),
        r#""weight" takes 154389504 bytes as f32, which is over the limit of 134217728 bytes"#,
    );
}
