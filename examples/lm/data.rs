//! What a run trains on: windows of a text, or conversations.

use std::path::Path;

use serde_json::Value;
use tapegrad::data::Batcher;
use tapegrad::hub::{ChatExample, ChatOptions, Message, Tokenizer};
use tapegrad::models::TokenBatch;
use tapegrad::prelude::*;

use crate::settings::Settings;
use crate::text::{at_line, json_lines};
use crate::{Result, note};

/// A batch of chats is padded to a multiple of this, so that a few plans serve all steps.
const LENGTH_STEP: usize = 64;

pub struct Data {
    pub batches: Batcher<Shard>,
    pub checksum: u32,
    pub end_of_turn: Option<i32>,
}

/// One rank's examples.
pub struct Shard {
    pub tokens: Tensor,
    pub targets: Targets,
}

pub enum Targets {
    /// Each token after the first, and the weight of their mean loss.
    All(f64),
    /// Labels, and the number in each row that count.
    Replies(Tensor, Vec<usize>),
}

/// The token that the tokenizer puts before a text, if there is one.
pub fn start_token(tokenizer: &Tokenizer) -> Result<Option<i32>> {
    let (whole, plain) = (tokenizer.encode("a")?, tokenizer.encode_plain("a")?);
    Ok(whole.first().copied().filter(|_| !whole.starts_with(&plain)))
}

/// The special token with which the chat template ends a reply, if it has one.
pub fn end_of_turn(tokenizer: &Tokenizer) -> tapegrad::Result<Option<i32>> {
    let turns = ["user", "assistant", "user"].map(|role| Message::new(role, "?"));
    let labels = tokenizer.label_chat(&turns, &ChatOptions::new())?.labels;
    let last = labels.into_iter().rfind(|&label| label != TokenBatch::IGNORED);
    let plain = tokenizer.clone().skip_special_tokens(true);
    Ok(last.filter(|&token| plain.decode(&[token]).is_ok_and(|text| text.is_empty())))
}

pub fn checksum<'a>(tokens: impl IntoIterator<Item = &'a i32>) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    tokens.into_iter().for_each(|token| checksum.update(&token.to_le_bytes()));
    checksum.finalize()
}

/// An epoch has a window that starts somewhere in each stretch of `context` tokens.
pub fn windows(
    text: &str,
    path: &Path,
    tokenizer: &Tokenizer,
    settings: &Settings,
    device: &Device,
) -> Result<Data> {
    let ([batch, context], tokens) = (settings.batch_and_context(), tokenizer.encode_plain(text)?);
    if tokens.len() <= context {
        return Err(format!(
            "{} is too short to train on: it has {} tokens, and a context of {context} needs {}; use a longer text \
             or a smaller --context",
            path.display(),
            tokens.len(),
            context + 1
        )
        .into());
    }
    if path.extension().is_some_and(|own| own == "jsonl") {
        note(format_args!(
            "{} is learnt as plain text; --format chat learns only the replies of chats",
            path.display()
        ));
    }
    let start =
        Vec::from_iter(start_token(tokenizer)?.filter(|_| settings.start_token == Some(true)));
    let (checksum, starts, device) = (checksum(&tokens), tokens.len() - context, device.clone());
    let batches = Batcher::new(starts.div_ceil(context).max(batch), batch, move |chosen| {
        let window = |&index: &usize| {
            let shift = Tensor::randint(0, context as i64, [1], &chosen.example_rng(index));
            let shift = shift.item::<i64>().expect("one number on the CPU") as usize;
            start.iter().chain(&tokens[(index * context + shift) % starts..]).take(context + 1)
        };
        let rows = Vec::from_iter(chosen.indices.iter().flat_map(window).copied());
        let tokens = Tensor::from_slice(&rows, [chosen.indices.len(), context + 1], &device);
        Shard { tokens, targets: Targets::All(chosen.weight) }
    });
    Ok(Data { batches, checksum, end_of_turn: None })
}

/// Each line is an object with `messages`, and perhaps `tools`. A chat is cut to the context.
pub fn chats(
    text: &str,
    path: &Path,
    tokenizer: &Tokenizer,
    settings: &Settings,
    device: &Device,
) -> Result<Data> {
    let ([batch, context], mut chats, mut cut) =
        (settings.batch_and_context(), Vec::new(), Vec::new());
    let replies = |labels: &[i32]| {
        labels.iter().skip(1).filter(|&&label| label != TokenBatch::IGNORED).count()
    };
    let end_of_turn =
        end_of_turn(tokenizer).map_err(|error| format!("{error}, or --format text"))?;
    for (line, chat) in json_lines(text, path)? {
        let messages = messages_of(&chat).map_err(|reason| at_line(path, line, reason))?;
        let tools = tools_of(&chat).map_err(|reason| at_line(path, line, reason))?;
        let labelled = tokenizer.label_chat(messages, &ChatOptions::new().variable("tools", tools));
        let ChatExample { input_ids: mut tokens, mut labels, .. } =
            labelled.map_err(|error| at_line(path, line, error))?;
        cut.extend((tokens.len() > context).then_some(line));
        tokens.truncate(context);
        labels.truncate(context);
        chats.extend((replies(&labels) > 0).then_some([tokens, labels]));
    }
    if chats.is_empty() {
        return Err(format!(
            "{} has no reply to learn within a --context of {context}",
            path.display()
        )
        .into());
    } else if let [first, ..] = cut[..] {
        let (cut, kept) = (cut.len(), chats.len());
        note(format_args!(
            "{cut} chats are cut to the --context of {context}, from line {first} on; {kept} in all have a reply within it"
        ));
    }
    let (checksum, device) = (checksum(chats.iter().flatten().flatten()), device.clone());
    let batches = Batcher::new(chats.len().max(batch), batch, move |chosen| {
        let rows = Vec::from_iter(chosen.indices.iter().map(|index| &chats[index % chats.len()]));
        let longest = rows.iter().map(|[tokens, _]| tokens.len()).max().unwrap_or(0);
        let len = longest.next_multiple_of(LENGTH_STEP).min(context);
        // No mask is needed, since no token sees the padding after it.
        let [tokens, labels] = [(0, 0), (1, TokenBatch::IGNORED)].map(|(part, padding)| {
            let values = rows
                .iter()
                .flat_map(|row| (0..len).map(move |at| *row[part].get(at).unwrap_or(&padding)));
            Tensor::from_slice(&Vec::from_iter(values), [rows.len(), len], &device)
        });
        let counts =
            rows.iter().map(|[_, labels]| if chosen.weight > 0.0 { replies(labels) } else { 0 });
        Shard { tokens, targets: Targets::Replies(labels, counts.collect()) }
    });
    Ok(Data { batches, checksum, end_of_turn })
}

/// Data sets often hold the list as JSON in a string.
fn tools_of(chat: &Value) -> std::result::Result<Option<Vec<Value>>, &'static str> {
    let tools = chat["tools"]
        .as_str()
        .map_or_else(|| serde_json::from_value(chat["tools"].clone()), serde_json::from_str);
    tools.map_err(|_| "its tools are not a list")
}

fn messages_of(chat: &Value) -> std::result::Result<&[Value], String> {
    let messages =
        chat["messages"].as_array().ok_or(r#"this is not an object with a list of "messages""#)?;
    for (number, message) in (1..).zip(messages) {
        let has_content = message["content"].is_string()
            || message["content"].is_null() && message["tool_calls"].is_array();
        match message["role"].as_str() {
            Some("system" | "developer" | "user" | "assistant" | "tool") if has_content => {}
            Some("system" | "developer" | "user" | "assistant" | "tool") => {
                return Err(format!("the content of message {number} is not text"));
            }
            _ => {
                return Err(format!(
                    "the role of message {number} is {}, not system, user, assistant or tool",
                    message["role"]
                ));
            }
        }
        if message.get("weight").is_some_and(|weight| weight != 1) {
            return Err(format!("message {number} has a weight, which is not supported"));
        }
    }
    match messages.iter().any(|message| message["role"] == "assistant") {
        true => Ok(messages),
        false => Err("it has no message of the assistant to learn".into()),
    }
}
