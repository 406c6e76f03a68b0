//! Trains a classifier of handwritten digits, saves it, and loads it again.
//!
//!     cargo run --release --example digits

mod curve;
mod data;
mod model;
mod network;
#[path = "../shared/paths.rs"]
mod paths;

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{io, nn, optim};

use self::data::Digits;
use self::model::Architecture;
use self::network::{BATCH, Classifier, WEIGHT_DECAY};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Trains a classifier of 8×8 handwritten digits. TAPEGRAD_DEVICE=cpu|gpu|gpu:N chooses the device.
#[derive(Parser)]
struct Arguments {
    /// The network
    #[arg(long, default_value = "ffn")]
    model: Architecture,
    /// The weights to start from [default: models/digits-MODEL.safetensors]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Where to save the trained weights [default: digits-MODEL-trained.safetensors]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Passes over the training images; 0 only evaluates
    #[arg(long, default_value_t = 10, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100_000))]
    epochs: u32,
    /// Seeds the order of the training images
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    seed: u64,
    /// Also save the logits of the held-out images, as the tensor `logits`
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(message) => {
            _ = message.print();
            return ExitCode::from(u8::from(message.use_stderr()));
        }
    };
    match Device::auto().map_err(Into::into).and_then(|device| run(arguments, &device)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Like `println!`, but a closed pipe does not end the run before the weights are saved.
macro_rules! say {
    ($($line:tt)*) => { _ = writeln!(std::io::stdout(), $($line)*) };
}

fn run(arguments: Arguments, device: &Device) -> Result<()> {
    let architecture = arguments.model;
    let is_own_start = arguments.weights.is_some();
    let weights = arguments
        .weights
        .unwrap_or_else(|| shipped(&format!("models/digits-{architecture}.safetensors")));
    let out = arguments
        .out
        .unwrap_or_else(|| format!("digits-{architecture}-trained.safetensors").into());
    let data = shipped("data/digits.safetensors");

    // Before the training, so that none is lost to a mistyped path.
    let mut outputs = vec![("--out", &*out)];
    outputs.extend(arguments.logits.as_deref().map(|path| ("--logits", path)));
    outputs.iter().try_for_each(|(_, path)| expect_writable(path))?;
    let mut starts = paths::weight_files(&weights);
    // The user's own file may be trained in place.
    if is_own_start && matches!(&starts[..], [file] if paths::is_same_file(file, &out)) {
        starts.clear();
    }
    let starts = starts.iter().map(|file| ("the starting weights", &**file));
    paths::expect_distinct(&outputs, &Vec::from_iter(starts.chain([("the digits", &*data)])))?;

    let model = Classifier::load(architecture, &weights, device)?;
    let (training, test) = Digits::load(&data)?.hold_out_every_fifth();

    say!("device: {}{device}", if device.is_gpu() { "GPU, " } else { "" });
    say!("model: {architecture}, from {}", weights.display());
    let start = Instant::now();
    let losses = train(&model, &training, arguments.epochs, arguments.seed, device)?;
    say!("{}", curve::draw(&losses));
    say!(
        "{} epochs of {} images in {:.1} s",
        losses.len(),
        training.len(),
        start.elapsed().as_secs_f64()
    );

    let (images, labels) = test.batch(&(0..test.len()).collect::<Vec<_>>(), device);
    let logits = no_grad(|| model.forward(&images));
    let values = logits.to_vec::<f32>()?;
    if !values.iter().all(|logit| logit.is_finite()) {
        return Err("the logits are not finite: the weights are too large".into());
    }
    let accuracy = logits.argmax(-1).eq(labels).to_dtype(DType::F32).mean(..).item::<f32>()?;
    say!("test accuracy {accuracy:.4}");

    model.save_safetensors(&out)?;
    let reloaded = Classifier::load(architecture, &out, device)?;
    if no_grad(|| reloaded.forward(&images)).to_vec::<f32>()? != values {
        return Err(
            format!("{} does not give the trained model's predictions", out.display()).into()
        );
    }
    say!("saved {}; reloaded, it gives the same predictions", out.display());
    if let Some(path) = arguments.logits {
        io::save(path, [("logits", &logits)])?;
    }
    Ok(())
}

/// Returns each epoch's mean loss.
fn train(
    model: &Classifier,
    data: &Digits,
    epochs: u32,
    seed: u64,
    device: &Device,
) -> Result<Vec<f32>> {
    let mut optimizer = optim::AdamW::new(model, model.peak_lr()).weight_decay(WEIGHT_DECAY);
    let mut order: Vec<_> = (0..data.len()).collect();
    let mut shuffler = StdRng::seed_from_u64(seed);
    let style = ProgressStyle::with_template("{bar:32} epoch {pos}/{len}  {msg}  {eta} left")?;
    let progress = ProgressBar::new(epochs.into()).with_style(style);

    let mut losses = Vec::new();
    for epoch in 0..epochs {
        optimizer.set_lr(model.peak_lr() * (1.0 - f64::from(epoch) / f64::from(epochs)));
        order.shuffle(&mut shuffler);
        // Summed on the device, so that the host waits only once an epoch.
        let mut total = Tensor::zeros([], device);
        for members in order.chunks(BATCH) {
            let (images, labels) = data.batch(members, device);
            let loss = nn::cross_entropy(&model.forward(&images), &labels);
            total += loss.detach() * members.len();
            optimizer.step(&loss.backward());
        }
        let loss = total.item::<f32>()? / data.len() as f32;
        if !loss.is_finite() {
            return Err(format!(
                "the loss is {loss} in epoch {}: the weights are too large",
                epoch + 1
            )
            .into());
        }
        progress.set_message(format!("loss {loss:.4}"));
        progress.inc(1);
        if progress.is_hidden() {
            say!("epoch {}/{epochs}  loss {loss:.4}", epoch + 1);
        }
        losses.push(loss);
    }
    progress.finish_and_clear();
    Ok(losses)
}

/// A file of this repository: where the example was built, or else below the current folder.
fn shipped(file: &str) -> PathBuf {
    let beside_source = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if paths::is_same_file(&beside_source, Path::new(file)) || !beside_source.exists() {
        file.into()
    } else {
        beside_source
    }
}

fn expect_writable(path: &Path) -> Result<()> {
    let refused =
        |cause: &dyn std::fmt::Display| format!("cannot write {}: {cause}", path.display());
    if path.metadata().is_ok_and(|about| !about.is_file())
        || path.to_string_lossy().ends_with(std::path::is_separator)
    {
        return Err(refused(&"this is a folder or a device, not a file").into());
    }
    let folder = std::path::absolute(path)?.with_file_name("");
    if !folder.is_dir() {
        return Err(refused(&"its folder does not exist").into());
    }
    tempfile::tempfile_in(&folder).map_err(|error| refused(&error.kind()))?;
    Ok(())
}
