//! Trains, evaluates and samples language models in Hugging Face folders.
//!
//!     cargo run --release --features hub --example lm -- train --text FILE --out DIR

mod chat;
mod data;
mod eval;
#[path = "../shared/flags.rs"]
mod flags;
mod generate;
mod output;
#[path = "../shared/paths.rs"]
mod paths;
mod progress;
mod settings;
mod stop;
#[path = "../shared/text.rs"]
mod text;
mod train;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tapegrad::distributed::World;
use tapegrad::{hub, prelude::*};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Trains, evaluates and samples language models. TAPEGRAD_DEVICE=cpu|gpu|gpu:N chooses the device.
///
/// Built with the feature mpi and started by mpirun or srun, train and eval share out their work.
#[derive(Parser)]
#[command(name = "lm")]
enum Command {
    /// Fine-tunes a model on a text or on chats, or trains a small byte-level GPT from scratch
    Train(train::Arguments),
    /// Prints the mean cross-entropy of each token of a text after the first
    Eval(eval::Arguments),
    /// Continues a prompt
    Generate(generate::Arguments),
    /// Replies to each line of the standard input
    Chat(chat::Arguments),
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(message) => {
            _ = message.print();
            return ExitCode::from(u8::from(message.use_stderr()));
        }
    };
    let world = match World::init() {
        Ok(world) => world,
        Err(error) => return failure(error),
    };
    match run(command, &world) {
        Ok(()) => ExitCode::SUCCESS,
        // Rank 0 reports what all ranks know.
        Err(error) if world.rank() > 0 && is_shared(&*error) => ExitCode::FAILURE,
        Err(error) => failure(error),
    }
}

fn run(command: Command, world: &World) -> Result<()> {
    let device = world.agree(world.device())?;
    // A machine whose driver is missing would otherwise set the pace of all.
    world.expect_same(if device.is_gpu() { "a GPU" } else { "the CPU" })?;
    match command {
        Command::Train(arguments) => train::run(&arguments, world, &device),
        Command::Eval(arguments) => {
            with_precision(arguments.precision.into(), || eval::run(&arguments, world, &device))
        }
        Command::Generate(_) | Command::Chat(_) if world.rank() > 0 => Ok(()),
        Command::Generate(arguments) => with_precision(arguments.sampler.precision.into(), || {
            generate::run(&arguments, &device)
        }),
        Command::Chat(arguments) => {
            with_precision(arguments.sampler.precision.into(), || chat::run(&arguments, &device))
        }
    }
}

/// A model's folder, on every rank. Rank 0 goes first, so that the others find its download.
fn folder_for_all(model: &str, world: &World) -> Result<PathBuf> {
    let first = world.agree((world.rank() == 0).then(|| hub::folder(model)).transpose())?;
    Ok(world.agree(first.map_or_else(|| hub::folder(model), Ok))?)
}

fn is_shared(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(tapegrad::Error::Distributed { .. }))
}

fn failure(error: impl std::fmt::Display) -> ExitCode {
    note(format_args!("error: {error}"));
    ExitCode::FAILURE
}

/// Like `eprintln!`, but a closed pipe does not end a run before it is saved.
fn note(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Adds the path to an error about a file.
fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}

fn row(tokens: &[i32], device: &Device) -> Tensor {
    Tensor::from_slice(tokens, [1, tokens.len()], device)
}
