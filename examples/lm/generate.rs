//! `lm generate`

use std::io::{ErrorKind, Write};

use tapegrad::hub::{self, Tokenizer};
use tapegrad::models::{CausalLm, GenerateOptions};
use tapegrad::prelude::*;

use crate::flags::{Mode, non_negative, share};
use crate::settings::Weights;
use crate::{Result, data};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub sampler: Sampler,
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add; it stops sooner if the model ends its text
    #[arg(long, value_name = "N", default_value_t = 100, allow_negative_numbers = true)]
    tokens: u32,
}

/// The flags that `generate` and `chat` share.
#[derive(clap::Args)]
pub struct Sampler {
    /// A Hugging Face folder, or a name on the hub
    #[arg(long, value_name = "M")]
    model: String,
    /// 0 takes the likeliest token each time, and 1 draws as the model predicts
    #[arg(long, value_name = "T", allow_negative_numbers = true, value_parser = non_negative)]
    temperature: Option<f64>,
    /// Draw among this many of the likeliest tokens, or with 0 among all
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens that have this share of the probability
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = share)]
    top_p: Option<f64>,
    /// Above 1, make the tokens that the text already has less likely
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = penalty)]
    repetition_penalty: Option<f64>,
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

impl Sampler {
    pub fn load(&self, device: &Device) -> Result<(CausalLm, Tokenizer, Generator)> {
        let (folder, rng) = (hub::folder(&self.model)?, Generator::new(self.seed, device));
        let model = self.dtype.load(&folder, &rng)?;
        Ok((model, Tokenizer::from_pretrained(&folder)?.skip_special_tokens(true), rng))
    }

    /// `options`, with the flags that were given.
    pub fn set(&self, options: GenerateOptions) -> GenerateOptions {
        let options = self.temperature.into_iter().fold(options, GenerateOptions::temperature);
        let options = self.top_k.into_iter().fold(options, GenerateOptions::top_k);
        let options = self.top_p.into_iter().fold(options, GenerateOptions::top_p);
        self.repetition_penalty.into_iter().fold(options, GenerateOptions::repetition_penalty)
    }
}

pub fn run(Arguments { sampler, prompt, tokens }: &Arguments, device: &Device) -> Result<()> {
    let (model, tokenizer, rng) = sampler.load(device)?;
    let temperature = if sampler.top_k.is_some() || sampler.top_p.is_some() { 1.0 } else { 0.0 };
    let options =
        sampler.set(GenerateOptions::new().model_defaults(false).temperature(temperature).top_k(0));
    let (mut seen, start) = (tokenizer.encode(prompt)?, data::start_token(&tokenizer)?);
    let (mut text, mut left, mut window) =
        (tokenizer.decode_stream(&seen), *tokens as usize, model.context());
    let mut is_heard = emit(prompt)?;
    'windows: while is_heard && left > 0 {
        if seen.len() > model.context() {
            seen = seen.split_off(seen.len() - window);
            seen[0] = start.unwrap_or(seen[0]);
        }
        // A first window is whole. Later ones start half full, so that the cache serves for a while.
        window = model.context().div_ceil(2);
        let count = left.min(model.context() + 1 - seen.len().max(1));
        for step in model.stream(&[seen.clone()], &options.clone().max_new_tokens(count), &rng)? {
            let Some(token) = step?[0].filter(|_| is_heard) else { break 'windows };
            seen.push(token);
            is_heard = emit(&text.push(token)?)?;
        }
        left -= count;
    }
    emit(&(text.finish()? + "\n")).map(drop)
}

/// False once nobody reads the output.
pub fn emit(text: &str) -> Result<bool> {
    let mut out = std::io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

fn penalty(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|x| (1e-3..=1e3).contains(x))
        .ok_or("this must be a number from 0.001 to 1000")
}
