//! Tokenizers and chat templates, against what `transformers` makes of them in `scripts/file_fixtures.py`.

use serde_json::{Value, json};
use tapegrad::hub::{ChatExample, ChatOptions, Message, Tokenizer};
use tapegrad::models::TokenBatch;

use super::*;

const STYLES: [&str; 5] = ["chatml", "gemma", "llama", "mistral", "qwen"];

fn answers() -> Value {
    serde_json::from_slice(&std::fs::read(fixture("tokenizers/answers.json")).unwrap()).unwrap()
}

fn template(style: &str) -> String {
    std::fs::read_to_string(fixture(&format!("tokenizers/templates/{style}.jinja"))).unwrap()
}

/// The tokenizer for chat, with one more file. It has been through a save.
fn with_file(name: &str, contents: &str) -> Tokenizer {
    let (copy, saved) = (tempdir().unwrap(), tempdir().unwrap());
    copy_folder(&fixture("tokenizers/chat"), text(copy.path()));
    std::fs::write(copy.path().join(name), contents).unwrap();
    Tokenizer::from_pretrained(copy.path()).unwrap().save_pretrained(saved.path()).unwrap();
    Tokenizer::from_pretrained(saved.path()).unwrap()
}

#[track_caller]
fn assert_fails<T>(outcome: tapegrad::Result<T>, cause: &str) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[test]
fn texts_are_encoded_cut_padded_and_decoded_as_in_transformers() {
    let (answers, cpu, saved) = (answers(), &Device::cpu(), tempdir().unwrap());
    let texts = Vec::from_iter(
        answers["texts"].as_array().unwrap().iter().map(|own| own.as_str().unwrap()),
    );
    let rows = |part: &Tensor| {
        json!(Vec::from_iter(
            part.unbind(0).iter().map(|row| row.to_dtype(DType::I32).to_vec::<i32>().unwrap())
        ))
    };
    for kind in ["bert", "roberta", "chat"] {
        let original = Tokenizer::from_pretrained(fixture(&format!("tokenizers/{kind}"))).unwrap();
        // Over the files of the one before.
        original.save_pretrained(saved.path()).unwrap();
        for tokenizer in [original, Tokenizer::from_pretrained(saved.path()).unwrap()] {
            let (tokenizer, known) = (tokenizer.max_length(11), &answers[kind]);
            for (at, text) in texts.iter().enumerate() {
                let tokens = tokenizer.encode(text).unwrap();
                assert_eq!(
                    (&json!(tokens), &json!(tokenizer.decode(&tokens).unwrap())),
                    (&known["whole"][at], &known["decoded"][at]),
                    "{kind}"
                );
                let mut stream = tokenizer.decode_stream(&tokens[..2]);
                let streamed =
                    String::from_iter(tokens[2..].iter().map(|&token| stream.push(token).unwrap()));
                assert_eq!(
                    tokenizer.decode(&tokens[..2]).unwrap() + &streamed,
                    known["decoded"][at],
                    "{kind}"
                );
            }
            let pairs = Vec::from_iter(texts.iter().zip(texts.iter().cycle().skip(1)));
            let (single, paired) = (
                tokenizer.batch(&texts, cpu).unwrap(),
                tokenizer.batch_pairs(&pairs, cpu).unwrap(),
            );
            assert_eq!(
                rows(paired.token_type_ids.as_ref().unwrap()),
                known["pairs"]["token_type_ids"],
                "{kind}"
            );
            for (batch, known) in [(single, &known["batch"]), (paired, &known["pairs"])] {
                assert_eq!(rows(&batch.input_ids), known["input_ids"], "{kind}");
                assert_eq!(rows(&batch.attention_mask.unwrap()), known["attention_mask"], "{kind}");
            }
        }
    }
}

#[test]
fn a_batch_is_rounded_up_as_far_as_the_models_length() {
    let tokenizer =
        Tokenizer::from_pretrained(fixture("tokenizers/bert")).unwrap().pad_to_multiple_of(8);
    let len = |words: usize| {
        tokenizer.batch(&["film ".repeat(words)], &Device::cpu()).unwrap().input_ids.shape()[1]
    };
    assert_eq!([0, 6, 7, 99].map(len), [8, 8, 12, 12]);
    assert_eq!(tokenizer.offsets("Café duller").unwrap(), [0..0, 0..5, 6..10, 10..12, 0..0]);
    assert_eq!([tokenizer.token_id("[MASK]"), tokenizer.token_id("absent")], [Some(4), None]);
    assert_eq!(tokenizer.skip_special_tokens(true).decode(&[2, 9, 10, 3]).unwrap(), "duller");
    assert_fails(Tokenizer::from_pretrained(fixture("gpt2")), "it has no tokenizer.json");
}

#[test]
fn each_style_of_template_renders_as_in_transformers() {
    let answers = answers();
    let (messages, opening) =
        (answers["messages"].as_array().unwrap(), ChatOptions::new().add_generation_prompt(true));
    for style in STYLES {
        let several = json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": [{"name": "default", "template": template(style)}]});
        for tokenizer in [
            with_file(
                "chat_template.jinja",
                &format!("\u{feff}{}", template(style).replace('\n', "\r\n")),
            ),
            with_file("tokenizer_config.json", &several.to_string()),
        ] {
            let rendered = [
                (&messages[..], ChatOptions::new()),
                (&messages[1..4], opening.clone().variable("enable_thinking", false)),
                (&messages[..2], opening.clone().variable("tools", &answers["tools"])),
            ];
            let rendered = rendered.map(|(messages, options)| {
                tokenizer.apply_chat_template(messages, &options).unwrap()
            });
            assert_eq!(json!(rendered), answers[style], "{style}");
        }
    }
}

/// The runs of text that `messages` teach.
fn taught(template: &str, messages: &[Value]) -> Vec<String> {
    let (tokenizer, options) = (with_file("chat_template.jinja", template), &ChatOptions::new());
    let ChatExample { input_ids, labels, .. } = tokenizer.label_chat(messages, options).unwrap();
    assert_eq!(input_ids, tokenizer.encode_chat(messages, options).unwrap());
    assert!(
        labels
            .iter()
            .zip(&input_ids)
            .all(|(label, token)| [token, &TokenBatch::IGNORED].contains(&label))
    );
    let runs = labels.split(|&label| label == TokenBatch::IGNORED).filter(|run| !run.is_empty());
    runs.map(|run| tokenizer.decode(run).unwrap()).collect()
}

#[test]
fn labels_cover_what_the_model_would_write_and_the_token_that_ends_it() {
    let mut messages = answers()["messages"].as_array().unwrap().clone();
    let [first, last] = ["<think>\nHm.\n</think>\n\nAt six.", "<think>\nSo.\n</think>\n\nAt noon."];
    for (style, end) in
        STYLES.into_iter().zip(["<|im_end|>", "<end_of_turn>", "<|eot_id|>", "</s>", "<|im_end|>"])
    {
        // That one drops earlier thoughts.
        let expected = [if style == "qwen" { "At six." } else { first }, last];
        assert_eq!(
            taught(&template(style), &messages),
            expected.map(|own| format!("{own}{end}")),
            "{style}"
        );
    }
    messages[2] = json!({"role": "assistant", "tool_calls": [{"name": "tide", "arguments": {}}]});
    assert_eq!(
        taught(&template("llama"), &messages)[0],
        r#"{"name": "tide", "arguments": {}}<|eot_id|>"#
    );

    // It passes over tools, and ends the whole text with the token that ends texts.
    let forgetful = "{% for m in messages if m.role != 'tool' %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}</s>";
    let roles = ["user", "assistant", "tool", "user", "assistant"];
    let messages = Vec::from_iter(
        roles.iter().zip(1..).map(|(role, at)| json!(Message::new(*role, at.to_string()))),
    );
    assert_eq!(taught(forgetful, &messages), ["2<|im_end|>", "5<|im_end|></s>"]);
}

#[test]
fn a_config_can_add_tokens_lower_the_case_and_cut_from_the_left() {
    let token = json!({"content": "<new>", "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false});
    let config = json!({"added_tokens_decoder": {"280": token}, "truncation_side": "left"});
    let tokenizer = with_file("tokenizer_config.json", &config.to_string()).max_length(2);
    assert_eq!(
        tokenizer
            .batch(&["At six.<new>"], &Device::cpu())
            .unwrap()
            .input_ids
            .to_vec::<i32>()
            .unwrap(),
        [0, 280]
    );
    assert_eq!(tokenizer.eos_token_id(), Some(1));
    let lowering = with_file("sentence_bert_config.json", r#"{"do_lower_case": true}"#);
    assert_eq!(lowering.encode("At").unwrap(), tokenizer.encode("at").unwrap());

    let (bytes, prompt) = (Tokenizer::byte_level(), "a\u{fffd}");
    let mut stream = bytes.decode_stream(&bytes.encode(prompt).unwrap());
    let added =
        [0x62, 0xc3].map(|byte| stream.push(byte).unwrap()).concat() + &stream.finish().unwrap();
    assert_eq!(added, "b\u{fffd}");
}

#[test]
fn a_template_that_is_absent_refuses_or_never_ends_is_an_error() {
    let (twice, options) =
        (&["a", "b"].map(|text| Message::new("user", text)), &ChatOptions::new());
    for (source, cause) in [
        (&*template("mistral"), "turns must alternate"),
        ("{% for a in messages %}", "syntax error"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "fuel"),
    ] {
        assert_fails(
            with_file("chat_template.jinja", source).apply_chat_template(twice, options),
            cause,
        );
    }
    assert_fails(with_file("unread", "").encode_chat(twice, options), "it has no chat template");
    let call = [json!({"role": "assistant", "content": "", "tool_calls": [{"name": "tide"}]})];
    let no_tools = with_file("chat_template.jinja", &template("chatml"));
    assert_fails(no_tools.label_chat(&call, options), "leaves out the tool_calls of message 1");
    let reply = [Message::new("assistant", "a")];
    assert_fails(
        with_file("chat_template.jinja", "mute").label_chat(&reply, options),
        "leaves out the content of message 1",
    );
}
