//! `lm eval`

use std::io::Write;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use tapegrad::distributed::World;
use tapegrad::hub::Tokenizer;
use tapegrad::{nn, prelude::*};

use crate::flags::Mode;
use crate::output::SETTINGS;
use crate::settings::{Settings, Weights};
use crate::{Result, data, folder_for_all, row, text};

/// A window is fed in pieces of this many tokens, whose logits fit any device.
const PIECE: usize = 256;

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
    /// What the weights are held in
    #[arg(long, value_name = "D", default_value = "f32")]
    dtype: Weights,
    /// Whether each window begins with the start token, if the model has one [default: as in the run that made it, or true]
    #[arg(long, value_name = "BOOL")]
    start_token: Option<bool>,
}

pub fn run(arguments: &Arguments, world: &World, device: &Device) -> Result<()> {
    let text = world.agree(text::read(&arguments.text))?;
    let folder = folder_for_all(&arguments.model, world)?;
    let model = world.agree(arguments.dtype.load(&folder, &Generator::new(0, device)))?;
    let windows = world.agree(windows(&text, arguments, &folder, model.context()))?;
    let count: usize = windows.iter().map(|window| window.len() - 1).sum();
    world.expect_same(format_args!(
        "a text with the checksum {}",
        data::checksum(windows.iter().flatten())
    ))?;

    let bar =
        if world.rank() == 0 { ProgressBar::new(count as u64) } else { ProgressBar::hidden() };
    let mut total = 0.0;
    for window in windows.iter().skip(world.rank()).step_by(world.size()) {
        let mut cache = nn::KvCache::new();
        for (inputs, labels) in
            window[..window.len() - 1].chunks(PIECE).zip(window[1..].chunks(PIECE))
        {
            let logits = no_grad(|| model.forward_cached(&row(inputs, device), &mut cache));
            let loss = nn::cross_entropy(
                &logits.squeeze(0).to_dtype(DType::F32),
                &row(labels, device).squeeze(0),
            );
            total += f64::from(loss.item::<f32>()?) * labels.len() as f64;
            bar.inc((labels.len() * world.size()) as u64);
        }
    }
    bar.finish_and_clear();
    let total: f64 = world.sum(&Tensor::from_slice(&[total], [1], &Device::cpu()))?.item()?;
    if world.rank() > 0 {
        return Ok(());
    }
    if !total.is_finite() {
        return Err(format!("the loss is {total}: the model's weights are not sound").into());
    }
    Ok(writeln!(std::io::stdout(), "loss {:.6}", total / count as f64)?)
}

/// Each begins with the model's start token, or else with the last token of the window before.
fn windows(
    text: &str,
    arguments: &Arguments,
    folder: &Path,
    context: usize,
) -> Result<Vec<Vec<i32>>> {
    let tokenizer = Tokenizer::from_pretrained(folder)?;
    let in_its_run = || Settings::read(&folder.join(SETTINGS)).ok()?.start_token;
    let start = data::start_token(&tokenizer)?
        .filter(|_| arguments.start_token.or_else(in_its_run) != Some(false));
    let tokens = Vec::from_iter(start.into_iter().chain(tokenizer.encode_plain(text)?));
    if tokens.len() < 2 {
        let (path, len) = (arguments.text.display(), tokens.len());
        return Err(format!("{path} is too short: a loss needs 2 tokens, and it has {len}").into());
    }
    let scored = tokens[1..].chunks(context).zip(tokens.iter().step_by(context));
    Ok(scored.map(|(scored, &before)| [&[start.unwrap_or(before)], scored].concat()).collect())
}
