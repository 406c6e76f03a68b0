//! Our side of `scripts/parity.py` and `scripts/model_parity.py`, which compare models with `transformers`.

#[path = "../shared/paths.rs"]
mod paths;
mod tasks;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tapegrad::prelude::*;
use tapegrad::{io, nn, optim};

/// As in the script.
const STEPS: usize = 10;
const LR: f64 = 1e-4;
const PROMPT_TOKENS: usize = 8;
const NEW_TOKENS: usize = 32;

/// Saves a model's greedy continuation, its gradients, and its losses over ten steps of AdamW.
#[derive(Parser)]
struct Arguments {
    /// A Hugging Face folder
    model: PathBuf,
    /// A .npy file of tokens [batch, positions]
    tokens: PathBuf,
    /// The safetensors file to write
    out: PathBuf,
    #[command(flatten)]
    task: tasks::Options,
}

fn main() -> ExitCode {
    let outcome = run(&Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(outcome.is_err()))
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn std::error::Error>> {
    let mut files = paths::weight_files(&arguments.model);
    files.push(arguments.model.join("config.json"));
    let mut inputs = Vec::from_iter(files.iter().map(|file| ("the model", &**file)));
    inputs.push(("the tokens", &arguments.tokens));
    paths::expect_distinct(&[("the output", &arguments.out)], &inputs)?;

    if let Some(tuned) =
        arguments.task.tuned.as_ref().filter(|folder| paths::resolved(folder).exists())
    {
        return Err(format!("{} exists already: choose another --tuned", tuned.display()).into());
    }

    let device = Device::auto()?;
    println!("device: {device}");
    if let Some(task) = arguments.task.task {
        let inputs = io::load(&arguments.tokens, &device)?;
        let results = tasks::run(
            task,
            &arguments.model,
            inputs,
            &arguments.task,
            &Generator::new(0, &device),
        )?;
        return Ok(io::save(&arguments.out, results)?);
    }
    let model = nn::CausalLm::from_pretrained(&arguments.model, &Generator::new(0, &device))?;
    let tokens = io::load_npy(&arguments.tokens, &device)?;

    let (mut greedy, mut cache) = (tokens.slice(s![..1, ..PROMPT_TOKENS]), nn::KvCache::new());
    for _ in 0..NEW_TOKENS {
        let logits =
            no_grad(|| model.forward_cached(&greedy.slice(s![.., cache.len()..]), &mut cache));
        greedy = Tensor::cat(&[greedy, logits.select(1, -1).argmax_keepdim(1)], 1);
        device.flush();
    }

    let mut results = vec![("greedy".into(), greedy)];
    let (mut optimizer, mut losses) = (optim::AdamW::new(&model, LR), Vec::new());
    for step in 0..STEPS {
        let loss = model.loss(&tokens);
        let gradients = loss.backward();
        if step == 0 {
            let named = model.named_parameters().into_iter();
            results.extend(named.map(|(name, param)| (name, gradients[&param].clone())));
        }
        optimizer.step(&gradients);
        losses.push(loss.detach());
    }
    results.push(("losses".into(), Tensor::stack(&losses, 0)));
    Ok(io::save(&arguments.out, results)?)
}
