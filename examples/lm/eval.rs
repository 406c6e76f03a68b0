//! `lm eval`

use std::io::Write;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use tapegrad::distributed::World;
use tapegrad::{nn, prelude::*};

use crate::settings::{Mode, Weights};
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
    /// What the weights are held in
    #[arg(long, value_name = "D", default_value = "f32")]
    dtype: Weights,
}

pub fn run(arguments: &Arguments, world: &World, device: &Device) -> Result<()> {
    let text = world.agree(text::read(&arguments.text))?;
    let folder = hub::folder_for_all(&arguments.model, world)?;
    let model = world.agree(arguments.dtype.load(&folder, &Generator::new(0, device)))?;
    let tokens = world.agree(scored_tokens(&text, &arguments.text, &folder))?;
    let count = tokens.len() - 1;
    world.expect_same(format_args!("a text with the checksum {}", text::checksum(&tokens)))?;

    let windows = tokens[..count].chunks(model.context()).zip(tokens[1..].chunks(model.context()));
    let bar =
        if world.rank() == 0 { ProgressBar::new(count as u64) } else { ProgressBar::hidden() };
    let mut total = 0.0;
    for (inputs, labels) in windows.skip(world.rank()).step_by(world.size()) {
        let mut cache = nn::KvCache::new();
        for (inputs, labels) in inputs.chunks(PIECE).zip(labels.chunks(PIECE)) {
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

fn scored_tokens(text: &str, path: &Path, folder: &Path) -> Result<Vec<i32>> {
    let tokens = Vocabulary::of(folder)?.encode(text, false)?;
    if tokens.len() < 2 {
        let (path, len) = (path.display(), tokens.len());
        return Err(format!("{path} is too short: a loss needs 2 tokens, and it has {len}").into());
    }
    Ok(tokens)
}
