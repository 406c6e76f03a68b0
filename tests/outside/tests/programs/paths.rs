//! Two paths of an example that name one file, however they are spelled.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::lm::{LM, Workdir};
use super::symlink::symlink;
use super::*;

/// Every file, folder and link below `folder`.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.is_symlink() {
            all.extend(contents(&path));
        }
        all.insert(path.clone(), fs::read(path).ok());
    }
    all
}

/// Runs `program` on the workdir. It must be refused before it prints or changes anything.
#[track_caller]
fn loses_nothing(workdir: &Workdir, program: &str, line: &str, cause: &str) {
    let folder = PathBuf::from(workdir.path(""));
    let (before, mut command) = (contents(&folder), Command::new(built(program)));
    command.args(line.split(' ')).current_dir(&folder).env("TAPEGRAD_DEVICE", "cpu");
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(contents(&folder) == before, "{line}: files changed");
    assert!(output.status.code() == Some(1) && message.contains(cause), "{line}: {message}");
    assert!(output.stdout.is_empty(), "{line}");
}

/// A workdir with the files that `digits` starts from.
fn digits_workdir() -> Workdir {
    let workdir = Workdir::new();
    for name in ["data", "models"] {
        copy_folder(&format!("{ROOT}/{name}"), &workdir.path(name));
    }
    workdir.write("w", workdir.read("models/digits-ffn.safetensors"));
    workdir
}

#[track_caller]
fn digits_takes_for_one_file(workdir: &Workdir, out: &str, logits: &str) {
    let line = format!("--epochs 0 --out {out} --logits {logits}");
    loses_nothing(workdir, DIGITS, &line, "--logits would overwrite --out");
}

#[test]
fn digits_keeps_its_outputs_apart() {
    let workdir = &digits_workdir();
    fs::hard_link(workdir.path("w"), workdir.path("hard")).unwrap();
    digits_takes_for_one_file(workdir, "w", "hard");
    digits_takes_for_one_file(workdir, "new", "data/../new");
    if cfg!(any(windows, target_os = "macos")) {
        digits_takes_for_one_file(workdir, "new", "NEW");
    }
    if cfg!(windows) {
        digits_takes_for_one_file(workdir, "data/new", r"data\new.");
    }
}

#[test]
#[cfg_attr(windows, ignore = "symbolic links need Developer Mode")]
fn digits_keeps_its_outputs_apart_through_symbolic_links() {
    let workdir = &digits_workdir();
    fs::create_dir_all(workdir.path("sub/deep")).unwrap();
    symlink("sub/deep", workdir.path("deep"));
    symlink("new", workdir.path("dangling"));
    digits_takes_for_one_file(workdir, "new", "dangling");
    digits_takes_for_one_file(workdir, "dangling", "new");
    digits_takes_for_one_file(workdir, "sub/deep/new", "deep/new");
    // Windows takes out `..` before it follows links.
    digits_takes_for_one_file(
        workdir,
        if cfg!(windows) { "new" } else { "sub/new" },
        "deep/../new",
    );
}

#[test]
fn digits_keeps_its_inputs() {
    let workdir = digits_workdir();
    for folder in ["whole", "shards"] {
        fs::create_dir(workdir.path(folder)).unwrap();
    }
    workdir.write("whole/model.safetensors", workdir.read("w"));
    workdir.write("shards/one", workdir.read("w"));
    let names = tapegrad::io::load(workdir.path("w"), &Device::cpu()).unwrap().into_keys();
    let shards = BTreeMap::from_iter(names.map(|name| (name, "one")));
    let index = "shards/model.safetensors.index.json";
    workdir.write(index, format!("\u{feff}{}", serde_json::json!({ "weight_map": shards })));
    for (flags, cause) in [
        ("--out data/digits.safetensors", "--out would overwrite the digits"),
        ("--logits data/digits.safetensors", "--logits would overwrite the digits"),
        ("--out models/digits-ffn.safetensors", "--out would overwrite the starting weights"),
        ("--weights w --logits data/../w", "--logits would overwrite the starting weights"),
        ("--weights whole --logits whole/model.safetensors", "the starting weights"),
        ("--weights shards --out shards/one", "the starting weights"),
        (&format!("--weights {index} --logits shards/one"), "the starting weights"),
        (&format!("--weights {index} --out {index}"), "the starting weights"),
    ] {
        loses_nothing(&workdir, DIGITS, &format!("--epochs 0 {flags}"), cause);
    }
}

#[test]
fn digits_reloads_its_weights_under_any_name_and_trains_them_in_place() {
    let (workdir, cpu) = (Workdir::new(), &Device::cpu());
    let file = workdir.path("w.json");
    let once = ["--model", "mlp", "--epochs", "1", "--out", &file];
    let first = succeed(DIGITS, cpu, &once);
    let second = succeed(DIGITS, cpu, &[&once[..], &["--weights", &file]].concat());
    let [first, second] = [first, second].map(|printed| number_after("epoch 1/1  loss ", &printed));
    assert!(second < 0.5 * first, "{first}, then {second}");
}

#[test]
fn parity_keeps_its_inputs() {
    let workdir = Workdir::new();
    copy_folder(&format!("{ROOT}/tests/fixtures/llama"), &workdir.path("model"));
    let tokens = Tensor::arange(0, 10, 1, &Device::cpu()).reshape([1, 10]);
    tapegrad::io::save_npy(workdir.path("tokens"), &tokens).unwrap();
    for (out, cause) in [
        ("model/../tokens", "the output would overwrite the tokens"),
        ("model/config.json", "the output would overwrite the model"),
        ("model/model-00002-of-00002.safetensors", "the output would overwrite the model"),
    ] {
        loses_nothing(&workdir, "parity-under-test", &format!("model tokens {out}"), cause);
    }
}

const TRAIN: &str = "train --steps 1 --context 4 --batch 1";

#[test]
fn lm_keeps_a_model_that_is_reached_through_a_new_folder() {
    let workdir = Workdir::new();
    workdir.start(&Device::cpu(), "base");
    fs::remove_file(workdir.path("base/checkpoint.safetensors")).unwrap();
    let line = format!("{TRAIN} --text text --out new/../base");
    loses_nothing(&workdir, LM, &line, "already holds model.safetensors");
}

/// A workdir with a model in `base`, and `run` as a run leaves it if it fails before its first save.
fn workdir_of_a_failed_run() -> Workdir {
    let workdir = Workdir::new();
    workdir.start(&Device::cpu(), "base");
    fs::create_dir(workdir.path("run")).unwrap();
    workdir.write("run/run.json", workdir.read("base/run.json"));
    workdir
}

#[test]
fn lm_keeps_its_inputs() {
    let workdir = workdir_of_a_failed_run();
    workdir.write("run/merges.txt", workdir.read("text"));
    let line = format!("{TRAIN} --out run --text run/merges.txt");
    loses_nothing(&workdir, LM, &line, "merges.txt in --out would overwrite --text");

    let line = format!("{TRAIN} --out run --text text --model base");
    let metrics = workdir.path("run/metrics.jsonl");
    for (input, cause) in [("text", "--text"), ("base/model.safetensors", "the model")] {
        fs::hard_link(workdir.path(input), &metrics).unwrap();
        loses_nothing(
            &workdir,
            LM,
            &line,
            &format!("metrics.jsonl in --out would overwrite {cause}"),
        );
        fs::remove_file(&metrics).unwrap();
    }
}

#[test]
#[cfg_attr(windows, ignore = "symbolic links need Developer Mode")]
fn lm_keeps_its_outputs_apart_through_a_symbolic_link() {
    let workdir = workdir_of_a_failed_run();
    symlink("model.safetensors", workdir.path("run/checkpoint.safetensors"));
    let line = format!("{TRAIN} --out run --text text --model base");
    loses_nothing(&workdir, LM, &line, "would overwrite model.safetensors in --out");
}
