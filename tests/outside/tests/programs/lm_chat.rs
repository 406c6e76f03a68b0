//! The `lm` example on a model with a start token and a chat template.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use tapegrad::hub::{ChatExample, ChatOptions, Tokenizer};
use tapegrad::models::{CausalLm, TokenBatch};

use super::lm::{LM, VERSE, Workdir};
use super::*;

fn chat(turns: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    json!({"messages": Vec::from_iter(roles.zip(turns).map(|(role, said)| json!({"role": role, "content": said})))})
}

fn chats() -> [Value; 3] {
    [
        chat(&["high tide?", "At six."]),
        chat(&["low tide?", "At noon, é.", "sure?", "No."]),
        chat(&["sure?", "Of what?"]),
    ]
}

/// With an untrained model in `base`, and the `chats`.
fn start() -> (Workdir, CausalLm, Tokenizer) {
    let workdir = Workdir::new();
    let config = json!({
        "model_type": "llama", "vocab_size": 280, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
        "num_attention_heads": 2, "max_position_embeddings": 96, "eos_token_id": 1, "initializer_range": 0.1,
    });
    let model =
        CausalLm::from_config(&config.to_string(), &Generator::new(0, &Device::cpu())).unwrap();
    model.save_pretrained(workdir.path("base")).unwrap();
    copy_folder(&fixture("tokenizers/chat"), &workdir.path("base"));
    std::fs::copy(
        fixture("tokenizers/templates/chatml.jinja"),
        workdir.path("base/chat_template.jinja"),
    )
    .unwrap();
    workdir.write(
        "chats",
        format!("\u{feff}{}\r\n\r\n", chats().map(|own| own.to_string()).join("\r\n")),
    );
    let tokenizer = Tokenizer::from_pretrained(workdir.path("base")).unwrap();
    (workdir, model, tokenizer)
}

fn row(tokens: &[i32]) -> Tensor {
    Tensor::from_slice(tokens, [1, tokens.len()], &Device::cpu())
}

#[track_caller]
fn assert_same_loss(actual: f64, expected: f64) {
    assert!((actual / expected - 1.0).abs() < 1e-5, "{actual} is not {expected}");
}

#[test]
fn it_learns_the_replies_of_chats_and_then_gives_them() {
    let (workdir, cpu) = (start().0, &Device::cpu());
    let train = "train --model @base --text @chats --batch 3 --lr 1e-2 --out";
    workdir.lm(cpu, &format!("{train} @run --steps 30 --log-dir @log"));
    workdir.lm(cpu, &format!("{train} @run --steps 80 --resume"));
    workdir.lm(cpu, &format!("{train} @whole --steps 80"));
    workdir.expect_same_run("run", "whole");
    let generation: Value =
        serde_json::from_slice(&workdir.read("run/generation_config.json")).unwrap();
    assert_eq!(generation["eos_token_id"], json!([1, 3]));
    std::fs::remove_file(workdir.path("run/generation_config.json")).unwrap();
    assert_eq!(Path::new(&workdir.path("log")).read_dir().unwrap().count(), 1);

    for device in devices::both() {
        let mut command = Command::new(built(LM));
        command
            .args(workdir.words("chat --model @run --tokens 20"))
            .env("TAPEGRAD_DEVICE", if device.is_gpu() { "gpu" } else { "cpu" });
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(b"low tide?\r\n\nsure?\nagain?\n").unwrap();
        let output = child.wait_with_output().unwrap();
        let [replies, notes] =
            [output.stdout, output.stderr].map(|own| String::from_utf8(own).unwrap());
        assert!(
            output.status.success() && replies.starts_with("At noon, é.\nNo.\n"),
            "{replies}{notes}"
        );
        assert!(notes.contains("forgets the oldest turn"), "{notes}");
    }
}

#[test]
fn each_token_of_a_reply_weighs_the_same_however_a_step_is_divided() {
    let ((workdir, model, tokenizer), mut sums) = (start(), [0.0; 2]);
    for chat in chats() {
        let ChatExample { input_ids: tokens, labels, .. } = tokenizer
            .label_chat(chat["messages"].as_array().unwrap(), &ChatOptions::new())
            .unwrap();
        let count = labels.iter().filter(|&&label| label >= 0).count() as f64;
        let loss: f32 =
            model.loss_with(&TokenBatch::new(&row(&tokens)), &row(&labels)).item().unwrap();
        sums = [sums[0] + f64::from(loss) * count, sums[1] + count];
    }
    for passes in [1, 2] {
        workdir.lm(&Device::cpu(), &format!("train --model @base --text @chats --batch 3 --steps 1 --accumulate {passes} --out @{passes}"));
        assert_same_loss(
            workdir.logged_losses(&passes.to_string())[0].as_f64().unwrap(),
            sums[0] / sums[1],
        );
    }
}

#[test]
fn a_text_is_trained_on_and_scored_after_the_start_token_but_an_older_run_goes_on_without() {
    let ((workdir, model, tokenizer), cpu) = (start(), &Device::cpu());
    workdir.write("text", VERSE);
    let tokens = tokenizer.encode(VERSE).unwrap();
    let loss = |tokens: &[i32]| f64::from(model.loss(&row(tokens)).item::<f32>().unwrap());
    assert_same_loss(workdir.loss(cpu, "base"), loss(&tokens));

    // With this context there is one window.
    let train = format!(
        "train --model @base --text @text --batch 1 --lr 0 --context {} --out",
        tokens.len() - 2
    );
    workdir.lm(cpu, &format!("{train} @new --steps 1"));
    assert_same_loss(
        workdir.logged_losses("new")[0].as_f64().unwrap(),
        loss(&tokens[..tokens.len() - 1]),
    );
    let settings = String::from_utf8(workdir.read("new/run.json")).unwrap();
    workdir.write("new/run.json", settings.replace("\"start-token\": \"true\",", ""));
    workdir.lm(cpu, &format!("{train} @new --steps 2 --resume"));
    assert_same_loss(workdir.logged_losses("new")[1].as_f64().unwrap(), loss(&tokens[1..]));
    assert_same_loss(workdir.loss(cpu, "new"), loss(&tokens[1..]));
}

#[test]
fn a_bad_chat_is_named_by_its_line() {
    let (workdir, good) = (start().0, chats()[0].to_string());
    for (line, cause) in [
        (good[..20].into(), "line 3: this is not one JSON value"),
        (
            r#"{"text": "hello"}"#.into(),
            "line 3: this is not an object with a list of \"messages\"",
        ),
        (good.replace("assistant", "gpt"), "line 3: the role of message 2 is \"gpt\""),
        (good.replace("\"At six.\"", "6"), "line 3: the content of message 2 is not text"),
        (good.replacen('{', "{\"tools\": \"tide\",", 1), "line 3: its tools are not a list"),
        (chat(&["alone"]).to_string(), "line 3: it has no message of the assistant"),
    ] {
        workdir.write("bad", format!("{good}\n\n{line}\n"));
        workdir.refuses("train --model @base --text @bad --out @new", cause);
    }
    workdir.refuses(
        "train --model @base --text @chats --out @new --context 4",
        "no reply to learn within a --context of 4",
    );
    workdir.refuses("train --text @chats --out @new --format chat", "it has no chat template");
    std::fs::remove_file(workdir.path("base/chat_template.jinja")).unwrap();
    workdir.refuses("train --model @base --text @chats --out @new", "it has no chat template");
    workdir.refuses("chat --model @base", "it has no chat template");
    assert!(!Path::new(&workdir.path("new")).exists());
}
