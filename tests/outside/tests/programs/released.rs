//! The examples keep the flags of a release, and take the folders that it wrote.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::lm::Workdir;
use super::*;

const RELEASE: &str = "../fixtures/released/8c77e04";

fn released(name: &str) -> String {
    fs::read_to_string(format!("{RELEASE}/{name}")).unwrap()
}

/// What the help of `command`, such as `lm train`, offers. Each line begins with the command, and has a
/// flag, a flag and one of its choices, or the arguments that must be given.
fn offered(command: &str) -> BTreeSet<String> {
    let mut words = Vec::from_iter(command.split(' ').chain(["-h"]));
    let help = succeed(&format!("{}-under-test", words.remove(0)), &Device::cpu(), &words);
    let (mut lines, mut argument) = (Vec::new(), String::new());
    for line in help.lines().map(str::trim) {
        if let Some(usage) = line.strip_prefix("Usage: ") {
            let required = usage.split(' ').filter(|word| word.starts_with(['-', '<']));
            lines.push(required.fold("needs".into(), |all, word| format!("{all} {word}")));
        } else if line.starts_with(['-', '<']) {
            argument = line.split("  ").next().unwrap().into();
            lines.push(argument.clone());
        }
        if let Some((_, choices)) = line.split_once("[possible values: ") {
            let choices = choices.split(']').next().unwrap().split(", ");
            lines.extend(choices.map(|choice| format!("{argument} = {choice}")));
        }
    }
    lines.iter().map(|line| format!("{command}: {line}")).collect()
}

#[test]
fn every_flag_is_still_offered() {
    let flags = released("flags.txt");
    let commands = BTreeSet::from_iter(flags.lines().map(|line| line.split(':').next().unwrap()));
    let offered = BTreeSet::from_iter(commands.into_iter().flat_map(offered));
    let lost = Vec::from_iter(flags.lines().filter(|line| !offered.contains(*line)));
    assert!(!flags.is_empty() && lost.is_empty(), "lost: {lost:#?}\noffered: {offered:#?}");
}

/// A workdir with the released text, and a copy of the released folder `name` as `run`.
fn workdir_with(name: &str) -> Workdir {
    let workdir = Workdir::new();
    workdir.write("text", released("text.txt"));
    copy_folder(&format!("{RELEASE}/{name}"), &workdir.path("run"));
    workdir
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, context: &str) {
    assert!((actual / expected - 1.0).abs() < 1e-4, "{context}: {actual} is not {expected}");
}

#[test]
fn lm_scores_and_generates_as_it_did() {
    for device in devices::both() {
        for name in ["full", "lora"] {
            let workdir = workdir_with(name);
            let loss = number_after("loss ", &released(&format!("{name}.eval.txt")));
            assert_near(workdir.loss(&device, "run"), loss, name);
            let model = workdir.path("run");
            let flags = ["generate", "--model", &model, "--prompt", "the tide c", "--tokens", "20"];
            assert_eq!(succeed(lm::LM, &device, &flags), released(&format!("{name}.generate.txt")));
        }
    }
}

#[test]
fn lm_resumes_as_it_did() {
    let parsed = |lines: &str| -> Vec<Value> {
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    for device in devices::both() {
        for name in ["full", "lora"] {
            let workdir = workdir_with(name);
            let expected = [format!("{name}/metrics.jsonl"), format!("{name}.resumed.jsonl")];
            let expected = parsed(&expected.map(|file| released(&file)).concat());
            let steps = expected.len();
            workdir.lm(&device, &format!("train --text @text --out @run --resume --steps {steps}"));
            let actual = parsed(&String::from_utf8(workdir.read("run/metrics.jsonl")).unwrap());
            assert_eq!(actual.len(), steps);
            for (actual, expected) in actual.iter().zip(&expected) {
                for key in ["step", "loss", "lr", "grad_norm"] {
                    let [actual, expected] = [actual, expected].map(|x| x[key].as_f64().unwrap());
                    assert_near(actual, expected, &format!("{name}'s {key} on {device}"));
                }
            }
        }
    }
}
