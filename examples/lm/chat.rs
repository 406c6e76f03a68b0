//! `lm chat`

use std::io::{IsTerminal, stdin};

use tapegrad::hub::{ChatOptions, Message, Tokenizer};
use tapegrad::models::GenerateOptions;
use tapegrad::prelude::*;

use crate::generate::{Sampler, emit};
use crate::{Result, data, note};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub sampler: Sampler,
    /// What the model is told before the first message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens of a reply
    #[arg(long, value_name = "N", default_value_t = 512, allow_negative_numbers = true)]
    tokens: usize,
}

pub fn run(Arguments { sampler, system, tokens }: &Arguments, device: &Device) -> Result<()> {
    let (model, tokenizer, rng) = sampler.load(device)?;
    let options = sampler.set(GenerateOptions::new().max_new_tokens(*tokens));
    let mut messages = Vec::from_iter(system.iter().map(|text| Message::new("system", text)));
    let room = model.context() - (model.context() / 2).min(*tokens);
    // A base model's config may not know how its template ends a turn.
    let ends = [data::end_of_turn(&tokenizer)?, tokenizer.eos_token_id()];
    while let Some(line) = next_line()? {
        messages.push(Message::new("user", line));
        let prompt = prompt_within(room, &mut messages, &tokenizer)?;
        let (mut text, mut reply) = (tokenizer.decode_stream(&prompt), String::new());
        for step in model.stream(&[prompt], &options, &rng)? {
            let Some(token) = step?[0].filter(|&token| !ends.contains(&Some(token))) else { break };
            let added = text.push(token)?;
            if !emit(&added)? {
                return Ok(());
            }
            reply += &added;
        }
        emit(&(text.finish()? + "\n"))?;
        messages.push(Message::new("assistant", reply));
    }
    Ok(())
}

fn next_line() -> Result<Option<String>> {
    loop {
        if stdin().is_terminal() {
            emit("> ")?;
        }
        match stdin().lines().next().transpose()? {
            Some(line) if line.trim().is_empty() => {}
            line => return Ok(line),
        }
    }
}

/// Forgets the oldest turns until the prompt has at most `room` tokens, or only the last message is left.
fn prompt_within(
    room: usize,
    messages: &mut Vec<Message>,
    tokenizer: &Tokenizer,
) -> Result<Vec<i32>> {
    let oldest = usize::from(messages[0].role == "system");
    loop {
        let prompt =
            tokenizer.encode_chat(messages, &ChatOptions::new().add_generation_prompt(true))?;
        if prompt.len() <= room || messages.len() == oldest + 1 {
            return Ok(prompt);
        }
        note("the model's context is full, so it forgets the oldest turn");
        messages.drain(oldest..oldest + 2);
    }
}
