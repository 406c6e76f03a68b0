//! An index of shards, in a folder whose files each hold their own number under every name.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, is_separator};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tapegrad::{io, prelude::*};

use super::expect_clear;
use crate::support::{all_values, doubles};

const NAMES: [&str; 2] = ["v", "w"];
const SHARDS: [&str; 4] = ["a", "b", "sub/c", "../outside"];

pub fn seeds() -> Vec<Vec<u8>> {
    let index = |v, w| json!({"metadata": {"total_size": 8}, "weight_map": {"v": v, "w": w}});
    let windows = format!("\u{feff}{:#}", index("b", "b")).replace('\n', "\r\n");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let plain = [index("a", "b"), index("./a", "sub/c")].map(|x| x.to_string().into());
    [windows.into(), utf16].into_iter().chain(plain).collect()
}

pub fn check(input: &[u8]) -> bool {
    let (scratch, cpu) = (tempfile::tempdir().unwrap(), &Device::cpu());
    let folder = &scratch.path().join("model");
    fs::create_dir_all(folder.join("sub")).unwrap();
    for (number, shard) in SHARDS.iter().enumerate() {
        let bytes = (number as f32).to_le_bytes();
        let views = NAMES.map(|name| (name, TensorView::new(Dtype::F32, vec![], &bytes).unwrap()));
        fs::write(folder.join(shard), safetensors::serialize(views, None).unwrap()).unwrap();
    }
    fs::write(folder.join("model.safetensors.index.json"), input).unwrap();

    let loaded = io::load(folder, cpu).inspect_err(|why| expect_clear(why, folder)).ok();
    let loaded = loaded.map(|all| all.into_iter().map(|(name, x)| (name, doubles(&x)[0])));
    let loaded = loaded.map(BTreeMap::from_iter);
    assert!(loaded.iter().flatten().all(|(_, &shard)| shard < 3.0), "it left its folder");
    if let Ok(index) = serde_json::from_slice(input) {
        assert_eq!(loaded, expected(&index, folder));
    }

    // A module takes all of it or nothing.
    let model = BTreeMap::from(NAMES.map(|name| (name, Param::new(Tensor::full([], -1.0, cpu)))));
    let whole = loaded.filter(|all| all.len() == NAMES.len());
    assert_eq!(model.load_safetensors(folder).is_ok(), whole.is_some());
    let values = whole.as_ref().map_or(vec![-1.0; 2], |all| all.values().copied().collect());
    assert_eq!(all_values(&model), values);
    whole.is_some()
}

/// The number of each tensor's shard, if the index is valid.
fn expected(index: &Value, folder: &Path) -> Option<BTreeMap<String, f64>> {
    let place = |(name, shard): (&String, &Value)| {
        let is_relative = |shard: &&str| !shard.starts_with(is_separator);
        let shard = shard.as_str().filter(is_relative).filter(|_| NAMES.contains(&&**name))?;
        let parts = shard.split(is_separator).filter(|part| !["", "."].contains(part));
        let parts = Vec::from_iter(parts);
        if parts.contains(&"..") || shard.contains(':') {
            return None;
        }
        // Whether `A` or `a.` is `a` depends on the system.
        let real = |path: &str| folder.join(path).canonicalize().ok();
        let file = real(&parts.join("/"));
        Some((name.clone(), SHARDS[..3].iter().position(|own| real(own) == file)? as f64))
    };
    index.get("weight_map")?.as_object()?.iter().map(place).collect()
}
