//! `lm eval`

use std::io::Write;
use std::path::PathBuf;

use indicatif::ProgressBar;
use tapegrad::{nn, prelude::*};

use crate::settings::Mode;
use crate::vocabulary::Vocabulary;
use crate::{Result, hub, row, text};

/// A window is fed in pieces of this many tokens, whose logits fit any device.
pub const PIECE: usize = 256;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Hugging Face folder, or a name on the hub
    #[arg(long, value_name = "M")]
    model: String,
    /// A text in UTF-8 or UTF-16, of at most 64 MiB
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// The arithmetic of matmuls
    #[arg(long, value_name = "P", default_value = "f32")]
    pub precision: Mode,
}

pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let (text, folder) = (text::read(&arguments.text)?, hub::folder(&arguments.model)?);
    let model = nn::CausalLm::from_pretrained(&folder, &Generator::new(0, device))?;
    let tokens = Vocabulary::of(&folder)?.encode(&text, false)?;
    let count @ 1.. = tokens.len().saturating_sub(1) else {
        let path = arguments.text.display();
        return Err(format!(
            "{path} is too short: a loss needs 2 tokens, and it has {}",
            tokens.len()
        )
        .into());
    };

    let (bar, mut total) = (ProgressBar::new(count as u64), 0.0);
    for (inputs, labels) in
        tokens[..count].chunks(model.context()).zip(tokens[1..].chunks(model.context()))
    {
        let mut cache = nn::KvCache::new();
        for (inputs, labels) in inputs.chunks(PIECE).zip(labels.chunks(PIECE)) {
            let logits = no_grad(|| model.forward_cached(&row(inputs, device), &mut cache));
            let loss = nn::cross_entropy(&logits.squeeze(0), &row(labels, device).squeeze(0));
            total += f64::from(loss.item::<f32>()?) * labels.len() as f64;
            bar.inc(labels.len() as u64);
        }
    }
    bar.finish_and_clear();
    if !total.is_finite() {
        return Err(format!("the loss is {total}: the model's weights are not sound").into());
    }
    Ok(writeln!(std::io::stdout(), "loss {:.6}", total / count as f64)?)
}
