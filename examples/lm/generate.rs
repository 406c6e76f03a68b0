//! `lm generate`

use std::io::{ErrorKind, Write};
use std::path::Path;

use serde::Deserialize;
use tapegrad::{nn, prelude::*};

use crate::eval::PIECE;
use crate::output::read_json;
use crate::settings::{Mode, Weights, non_negative};
use crate::vocabulary::Vocabulary;
use crate::{Result, hub, row};

#[derive(clap::Args)]
pub struct Arguments {
    /// A Hugging Face folder, or a name on the hub
    #[arg(long, value_name = "M")]
    model: String,
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add; it stops sooner if the model ends its text
    #[arg(long, value_name = "N", default_value_t = 100, allow_negative_numbers = true)]
    tokens: u32,
    /// 0 takes the likeliest token each time, and 1 draws as the model predicts
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true, value_parser = non_negative)]
    temperature: f64,
    /// Seeds the draws
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    seed: u64,
    /// The arithmetic of matmuls
    #[arg(long, value_name = "P", default_value = "f32")]
    pub precision: Mode,
    /// What the weights are held in
    #[arg(long, value_name = "D", default_value = "f32")]
    dtype: Weights,
}

pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let (folder, rng) = (hub::folder(&arguments.model)?, Generator::new(arguments.seed, device));
    let (model, vocabulary) = (arguments.dtype.load(&folder, &rng)?, Vocabulary::of(&folder)?);
    let mut seen = vocabulary.encode(&arguments.prompt, true)?;
    if seen.is_empty() {
        let start = special_tokens(&folder, "bos_token_id").first().copied();
        seen.push(start.ok_or("the prompt is empty, and this model has no token to start from")?);
    }
    let (ends, mut cache) = (special_tokens(&folder, "eos_token_id"), nn::KvCache::new());

    // It holds back a token that ends inside a character.
    let mut decoder = vocabulary.tokenizer.decode_stream(true);
    seen.iter().try_for_each(|&token| decoder.step(token as u32).map(drop))?;
    let mut is_heard = emit(&arguments.prompt)?;
    for _ in 0..arguments.tokens {
        if !is_heard {
            return Ok(());
        }
        if seen.len() > model.context() {
            // A first window is whole. Later ones start half full, so that the cache serves for a while.
            let kept = if cache.is_empty() { model.context() } else { model.context().div_ceil(2) };
            (seen, cache) = (seen.split_off(seen.len() - kept), nn::KvCache::new());
        }
        let pieces = seen[cache.len()..].chunks(PIECE);
        let feed =
            |_, piece| Some(no_grad(|| model.forward_cached(&row(piece, device), &mut cache)));
        let logits = pieces.fold(None, feed).expect("a new token").slice(s![0, -1]);
        let token = choose(&logits.to_dtype(DType::F32), arguments.temperature, &rng)?;
        if ends.contains(&token) {
            break;
        }
        seen.push(token);
        is_heard = emit(&decoder.step(token as u32)?.unwrap_or_default())?;
    }
    emit("\n").map(drop)
}

fn choose(logits: &Tensor, temperature: f64, rng: &Generator) -> Result<i32> {
    let highest = logits.max(..);
    let token = match temperature as f32 {
        ..f32::MIN_POSITIVE => logits.argmax(..),
        _ => ((logits - &highest) / temperature).softmax(0).multinomial(1, true, rng),
    };
    if !highest.item::<f32>()?.is_finite() {
        return Err("the model's predictions are not finite: its weights are not sound".into());
    }
    Ok(token.item::<i64>()? as i32)
}

/// False once nobody reads the output.
fn emit(text: &str) -> Result<bool> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

/// The token or tokens of a setting, from the first file that has it.
fn special_tokens(folder: &Path, setting: &str) -> Vec<i32> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Tokens {
        One(i32),
        Many(Vec<i32>),
    }
    let in_file =
        |name: &str| match Tokens::deserialize(read_json(&folder.join(name)).ok()?.get(setting)?)
            .ok()?
        {
            Tokens::One(id) => Some(vec![id]),
            Tokens::Many(ids) => Some(ids),
        };
    ["generation_config.json", "config.json"].into_iter().find_map(in_file).unwrap_or_default()
}
