//! The `lm` example, on a model that it trains itself. Nothing here uses the network.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use tapegrad::nn;
use tempfile::TempDir;

use super::interrupt::Interruptible;
use super::*;

pub const LM: &str = "lm-under-test";
pub const VERSE: &str = "the tide comes in, é\nthe tide goes out\n";

pub struct Workdir(TempDir);

impl Workdir {
    pub fn new() -> Self {
        let workdir = Self(tempdir().unwrap());
        workdir.write("text", VERSE.repeat(3));
        workdir
    }

    pub fn path(&self, name: &str) -> String {
        text(&self.0.path().join(name)).into()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// The words of `line`, in which one that starts with `@` is a file on the workdir.
    pub fn words(&self, line: &str) -> Vec<String> {
        let word = |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.path(name));
        line.split(' ').map(word).collect()
    }

    pub fn lm(&self, device: &Device, line: &str) -> String {
        succeed(LM, device, &Vec::from_iter(self.words(line).iter().map(|word| &**word)))
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        refused(LM, &Vec::from_iter(self.words(line).iter().map(|word| &**word)), cause);
    }

    /// A model that has hardly been trained.
    pub fn start(&self, device: &Device, out: &str) {
        self.lm(
            device,
            &format!("train --text @text --out @{out} --steps 2 --context 16 --batch 2"),
        );
    }

    pub fn add_dropout(&self, model: &str) {
        let path = format!("{model}/config.json");
        let config = String::from_utf8(self.read(&path)).unwrap();
        self.write(&path, config.replace("pdrop\": 0.0", "pdrop\": 0.1"));
    }

    pub fn loss(&self, device: &Device, model: &str) -> f64 {
        number_after("loss ", &self.lm(device, &format!("eval --model @{model} --text @text")))
    }

    pub fn logged_losses(&self, out: &str) -> Vec<Value> {
        let metrics = self.read(&format!("{out}/metrics.jsonl"));
        let lines =
            metrics.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        lines
            .zip(1..)
            .inspect(|(line, step)| assert_eq!(line["step"], *step))
            .map(|(line, _)| line["loss"].clone())
            .collect()
    }

    #[track_caller]
    pub fn expect_same_run(&self, first: &str, second: &str) {
        for file in ["model.safetensors", "checkpoint.safetensors"] {
            assert!(
                self.read(&format!("{first}/{file}")) == self.read(&format!("{second}/{file}")),
                "{file}"
            );
        }
        assert_eq!(self.logged_losses(first), self.logged_losses(second));
    }
}

#[test]
fn it_learns_a_verse_and_recites_it_past_its_context() {
    for device in devices::both() {
        let workdir = Workdir::new();
        let printed =
            workdir.lm(&device, "train --text @text --out @run --steps 150 --context 32 --batch 4");
        assert!(
            printed.contains("step 150/150  loss ") && printed.contains(" tokens/s "),
            "{printed}"
        );
        assert!(workdir.loss(&device, "run") < 0.5);
        let recital = workdir.lm(&device, "generate --model @run --prompt é --tokens 40");
        assert_eq!(recital, "é\nthe tide goes out\nthe tide comes in, é\n");
        let draw = |seed| {
            workdir.lm(
                &device,
                &format!("generate --model @run --prompt t --temperature 3 --seed {seed}"),
            )
        };
        assert!(draw(1) == draw(1) && draw(1) != draw(2));
    }
}

#[test]
fn mixed_precision_trains_scores_and_generates() {
    for device in devices::both() {
        let workdir = Workdir::new();
        let train = "train --text @text --out @run --steps 3 --context 8 --batch 4";
        workdir.lm(&device, &format!("{train} --width 32 --precision mixed"));
        let [metrics, config] = ["run/metrics.jsonl", "run/config.json"]
            .map(|name| String::from_utf8(workdir.read(name)).unwrap());
        assert!(metrics.contains("\"loss_scale\":65536") && config.contains("\"n_embd\": 32"));
        let printed = workdir.lm(&device, "eval --model @run --text @text --precision mixed");
        let error = (number_after("loss ", &printed) / workdir.loss(&device, "run") - 1.0).abs();
        assert!(0.0 < error && error < 1e-3, "{error}");
        let generate = "generate --model @run --prompt t --tokens 3";
        assert_eq!(
            workdir.lm(&device, &format!("{generate} --precision mixed")),
            workdir.lm(&device, generate)
        );
        workdir.refuses("train --text @text --out @other --width 30", "a multiple of 4");
    }
}

#[test]
fn eval_scores_each_token_once_however_the_text_was_saved() {
    let (workdir, cpu) = (Workdir::new(), &Device::cpu());
    let verses = VERSE.repeat(20);
    workdir.write("text", &verses);
    // Longer than the pieces that it feeds.
    workdir.lm(cpu, "train --text @text --out @run --steps 5 --context 300 --batch 1");
    let model =
        nn::CausalLm::from_pretrained(workdir.path("run"), &Generator::new(0, cpu)).unwrap();
    let mut total = 0.0;
    for start in (0..verses.len() - 1).step_by(300) {
        let window = &verses.as_bytes()[start..verses.len().min(start + 301)];
        let loss = model.loss(&Tensor::from_slice(window, [1, window.len()], cpu));
        total += f64::from(loss.item::<f32>().unwrap()) * (window.len() - 1) as f64;
    }
    let loss = workdir.loss(cpu, "run");
    assert!((loss * (verses.len() - 1) as f64 / total - 1.0).abs() < 1e-6);

    let marked = format!("\u{feff}{}", verses.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    let (little, big) = (utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes));
    let old_mac = verses.replace('\n', "\r");
    for bytes in [marked.as_bytes(), old_mac.as_bytes(), &little, &big] {
        workdir.write("text", bytes);
        assert_eq!(workdir.loss(cpu, "run"), loss);
    }
    // Changed in any way, the file goes through the tokenizer.
    workdir.write("run/tokenizer.json", [&workdir.read("run/tokenizer.json")[..], b"\n"].concat());
    assert_eq!(workdir.loss(cpu, "run"), loss);
}

#[test]
fn a_resumed_run_ends_on_the_same_bits_with_lora_or_without() {
    for device in devices::both() {
        let workdir = Workdir::new();
        workdir.start(&device, "base");
        workdir.add_dropout("base");
        workdir
            .write("base/tokenizer_config.json", r#"{"tokenizer_class": "Own", "eos_token": "."}"#);
        for (name, flags) in [
            ("new", "--context 8"),
            ("mixed", "--model @base --precision mixed"),
            ("bf16", "--model @base --dtype bf16"),
            ("full", "--model @base"),
            ("lora", "--model @base --lora 2"),
        ] {
            let train = format!("train --text @text --batch 3 --lr 2e-3 {flags} --out @{name}");
            workdir.lm(&device, &format!("{train}-whole --steps 7"));
            workdir.lm(&device, &format!("{train} --steps 2"));
            workdir.lm(&device, &format!("{train} --steps 4 --resume"));
            // As a run that was killed would leave it.
            workdir.write(
                &format!("{name}/metrics.jsonl"),
                [&workdir.read(&format!("{name}/metrics.jsonl"))[..], b"{\"st"].concat(),
            );
            workdir.lm(&device, &format!("train --text @text --out @{name} --steps 7 --resume"));
            workdir.expect_same_run(name, &format!("{name}-whole"));
            let tokenizer =
                String::from_utf8(workdir.read(&format!("{name}/tokenizer_config.json")));
            assert!(tokenizer.unwrap().contains("PreTrainedTokenizerFast"));
            assert!(workdir.loss(&device, name) < workdir.loss(&device, "base") - 0.01, "{name}");
        }
        let published = nn::PretrainedOptions::new().published_dtype();
        let saved = nn::CausalLm::from_pretrained_with(
            workdir.path("bf16"),
            &published,
            &Generator::new(0, &device),
        );
        assert!(saved.unwrap().parameters().iter().all(|own| own.value().dtype() == DType::BF16));
        let in_bf16 = workdir.lm(&device, "eval --model @bf16 --text @text --dtype bf16");
        assert!(
            (number_after("loss ", &in_bf16) / workdir.loss(&device, "bf16") - 1.0).abs() < 0.01
        );
    }
}

#[test]
fn ctrl_c_saves_and_stops() {
    if !interrupt::is_ready("lm::ctrl_c_saves_and_stops") {
        return;
    }
    let (workdir, cpu) = (Workdir::new(), &Device::cpu());
    let train = "train --text @text --context 4 --batch 1 --out";
    let mut command = Command::new(built(LM));
    command
        .args(workdir.words(&format!("{train} @run --steps 1000000")))
        .env("TAPEGRAD_DEVICE", "cpu");
    let mut child =
        Interruptible(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let first = BufReader::new(child.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.starts_with("step 1/1000000"), "{first}");
    workdir.refuses(&format!("{train} @run"), "another run is writing");
    assert!(workdir.read("run/metrics.jsonl").starts_with(b"{"), "a live run can be watched");
    child.interrupt();
    assert!(child.0.wait().unwrap().success());

    let steps = workdir.logged_losses("run").len() + 2;
    workdir.lm(cpu, &format!("{train} @run --steps {steps} --resume"));
    workdir.lm(cpu, &format!("{train} @whole --steps {steps}"));
    workdir.expect_same_run("run", "whole");
}

#[test]
fn bad_input_gets_its_cause_and_loses_nothing() {
    let workdir = Workdir::new();
    workdir.start(&Device::cpu(), "run");
    let saved = workdir.read("run/checkpoint.safetensors");
    workdir.write("short", "x");
    workdir.write("run.json", r#"{"of": "another tool"}"#);
    workdir.write("other", VERSE.repeat(4));
    workdir.write("latin", b"caf\xe9 au lait");
    workdir.write("unmarked", b"a\0b\0c\0");
    workdir.write("utf32", b"\xff\xfe\0\0a\0\0\0");
    workdir.write("cut", b"\xff\xfea\0b");
    std::fs::File::create(workdir.path("huge")).unwrap().set_len(65 << 20).unwrap();
    let no_such_file = std::fs::File::open(workdir.path("absent")).unwrap_err();
    for (line, cause) in [
        (
            "train --text @short --out @new",
            "too short to train on: it has 1 tokens, and a context of 128 needs 129",
        ),
        ("train --text @latin --out @new", "neither UTF-8 nor UTF-16 (see byte 3)"),
        ("train --text @unmarked --out @new", "UTF-16 without a byte-order mark"),
        ("train --text @utf32 --out @new", "UTF-32"),
        ("train --text @cut --out @new", "UTF-16 is damaged"),
        ("train --text @huge --out @new", "at most 64 MiB"),
        ("train --text @absent --out @new", &format!("absent: {no_such_file}")),
        ("train --text @text --out @new --lr -1", "a number from 0"),
        ("train --text @text --out @new --batch 0", "invalid value '0'"),
        ("train --text @text --out @new --accumulate 0", "invalid value '0'"),
        ("train --text @text --out @new --save-every 0", "invalid value '0'"),
        ("train --text @text --out @new --lora 4", "name one with --model"),
        ("train --text @text --out @new --model @run --context 17", "over this model's 16"),
        ("train --text @text --out @new --model @absent", "neither a folder nor a name"),
        ("train --text @text --out @new --model some/name", "HF_HUB_OFFLINE is set"),
        ("train --text @text --out @new --resume", "holds no run to resume"),
        ("train --text @text --out @run", "add --resume"),
        ("train --text @text --out @. --context 4", "already holds run.json"),
        (
            "train --text @text --out @run --resume --batch 3",
            "--batch is \"3\", but this run began with \"2\"",
        ),
        ("train --text @text --out @run --resume --steps 1", "has taken 2 steps"),
        ("train --text @other --out @run --resume --steps 3", "text_checksum was"),
        ("train --text @text --out @diverged --context 4 --lr 1e30", "these weights are not saved"),
        ("eval --model @run --text @short", "a loss needs 2 tokens, and it has 1"),
        ("eval --model @diverged --text @text", "config.json"),
        ("generate --model @run --prompt=", "the prompt is empty"),
        ("generate --model @run --prompt a --temperature nan", "a number from 0"),
    ] {
        workdir.refuses(line, cause);
    }
    assert!(
        !Path::new(&workdir.path("new")).exists()
            && workdir.read("run/checkpoint.safetensors") == saved
    );
}
