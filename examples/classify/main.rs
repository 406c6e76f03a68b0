//! Fine-tunes a published model to classify texts or images, and reports its accuracy on those held out.
//!
//!     cargo run --release --features hub --example classify -- --model distilbert/distilbert-base-uncased --data reviews.csv
//!     cargo run --release --features hub --example classify -- --model timm/resnet18.a1_in1k --data photos

mod classes;
#[path = "../shared/flags.rs"]
mod flags;
mod images;
mod table;
mod task;
#[path = "../shared/text.rs"]
mod text;
mod train;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, value_parser};
use tapegrad::prelude::*;

use self::classes::{Example, Split};
use self::flags::{Mode, non_negative, share};
use self::task::{Images, Task, Texts};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Fine-tunes BERT, RoBERTa or DistilBERT on texts, or ViT or ResNet on images. TAPEGRAD_DEVICE=cpu|gpu|gpu:N chooses
/// the device.
#[derive(Parser)]
struct Arguments {
    /// A Hugging Face folder, or a name on the hub
    #[arg(long, value_name = "M")]
    model: String,
    /// A CSV or JSON Lines file of texts and labels, or a folder with a folder of images for each class
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// More of the same, to measure the accuracy on
    #[arg(long, value_name = "PATH")]
    test: Option<PathBuf>,
    /// Without --test, the share of each class to hold out for that
    #[arg(long, value_name = "X", default_value_t = 0.2, allow_negative_numbers = true, value_parser = share, conflicts_with = "test")]
    held_out: f64,
    /// A new or empty folder in which to save the model
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    columns: table::Columns,
    /// The tokens that each text is cut to [default: 128, or the model's context if that is less]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(3..))]
    max_length: Option<u32>,
    /// The passes over the data; with 0, a model that has these classes is only measured
    #[arg(long, value_name = "N", default_value_t = 3, allow_negative_numbers = true)]
    epochs: u32,
    /// The examples of a step
    #[arg(long, value_name = "N", default_value_t = 16, allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..=1 << 16))]
    batch: u32,
    /// The highest learning rate [default: 5e-5, or 5e-4 with LoRA and for a ResNet]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = non_negative)]
    lr: Option<f64>,
    /// Train only the head and adapters of this rank, which are merged into the saved weights
    #[arg(long, value_name = "RANK", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..=4096))]
    lora: Option<u32>,
    /// The arithmetic of matmuls; mixed also scales the loss
    #[arg(long, value_name = "P", default_value = "f32")]
    precision: Mode,
    /// Seeds the new head, dropout, what is held out and the order of the rest
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    seed: u64,
    /// Log the run in this folder, for TensorBoard
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
}

fn main() -> ExitCode {
    let outcome = match Arguments::try_parse() {
        Ok(arguments) if arguments.data.is_dir() => run::<Images>(&arguments, images::list),
        Ok(arguments) => run::<Texts>(&arguments, |path| table::read(path, &arguments.columns)),
        Err(message) => {
            _ = message.print();
            return ExitCode::from(u8::from(message.use_stderr()));
        }
    };
    ExitCode::from(u8::from(
        outcome.inspect_err(|error| note(format_args!("error: {error}"))).is_err(),
    ))
}

fn run<T: Task>(
    arguments: &Arguments,
    read: impl Fn(&Path) -> Result<Vec<Example<T::Input>>>,
) -> Result<()> {
    arguments.out.as_deref().map_or(Ok(()), expect_empty)?;
    let (data, test) = (read(&arguments.data)?, arguments.test.as_deref().map(&read).transpose()?);
    let split = Split::new(data, test, arguments.held_out, arguments.seed)?;
    writeln!(std::io::stdout(), "{split}")?;

    let rng = Generator::new(arguments.seed, &Device::auto()?);
    let task = T::load(&tapegrad::hub::folder(&arguments.model)?, &split.classes, arguments, &rng)?;
    note(format_args!("device: {}", rng.device()));
    // Before the work, so that a folder which cannot be made does not waste it.
    arguments.out.iter().try_for_each(|out| std::fs::create_dir_all(out).map_err(about(out)))?;
    with_precision(arguments.precision.into(), || train::run(&task, split, arguments, &rng))?;
    match &arguments.out {
        Some(out) => task.save(out).map(|()| note(format_args!("saved in {}", out.display())))?,
        None => note("the model is not saved, since there is no --out"),
    }
    Ok(())
}

fn expect_empty(out: &Path) -> Result<()> {
    // `new/../old` leads nowhere until `new` is made.
    if !out.exists() && out.components().any(|part| part.as_os_str() == "..") {
        std::fs::create_dir_all(out).map_err(about(out))?;
    }
    match out.exists() && out.read_dir().map_err(about(out))?.next().is_some() {
        true => Err(format!("{} is not empty: choose another --out", out.display()).into()),
        false => Ok(()),
    }
}

/// Like `eprintln!`, but a closed pipe does not end a run before it is saved.
fn note(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Adds the path to an error about a file.
fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}
