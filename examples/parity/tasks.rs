//! Any kind of model on given inputs: its outputs and gradients, and its outputs once it has been tuned and saved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tapegrad::models::{self, GenerateOptions, TokenBatch};
use tapegrad::prelude::*;
use tapegrad::{Result, nn, optim};

/// As in the script.
const NEW_TOKENS: usize = 12;

type Tensors = BTreeMap<String, Tensor>;

#[derive(clap::Args)]
pub struct Options {
    /// Do this in place of all that, with the tokens a safetensors file of the model's inputs
    #[arg(long)]
    pub task: Option<Task>,
    /// Give a classifier a new head for this many classes
    #[arg(long, requires = "task")]
    classes: Option<usize>,
    /// Load this folder of PEFT's first
    #[arg(long, requires = "task")]
    adapters: Option<PathBuf>,
    /// Tune the model, and save it in this new folder, with any adapters in its folder `peft`
    #[arg(long, requires = "task", conflicts_with = "adapters")]
    pub tuned: Option<PathBuf>,
    /// Also save the tokens of these texts, as a batch
    #[cfg(feature = "hub")]
    #[arg(long, requires = "task", num_args = 1..)]
    texts: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Task {
    CausalLm,
    Texts,
    Tokens,
    MaskedLm,
    Sentences,
    Images,
}

pub fn run(
    task: Task,
    folder: &Path,
    inputs: Tensors,
    arguments: &Options,
    rng: &Generator,
) -> Result<Tensors> {
    let batch = || {
        let mut batch =
            TokenBatch::new(&inputs["input_ids"]).attention_mask(&inputs["attention_mask"]);
        batch.token_type_ids = inputs.get("token_type_ids").cloned();
        batch
    };
    macro_rules! study {
        ($model:expr, $forward:ident($input:expr)) => {{
            let (model, input) = ($model?, $input);
            study(
                &model,
                || model.$forward(&input),
                |out| model.save_pretrained(out),
                &inputs["upstream"],
                arguments,
                rng,
            )?
        }};
    }
    macro_rules! classifier {
        ($model:ty) => {
            arguments.classes.map_or_else(
                || <$model>::from_pretrained(folder, rng),
                |count| <$model>::with_new_head(folder, count, rng),
            )
        };
    }
    let mut results = match task {
        Task::CausalLm => {
            study!(models::CausalLm::from_pretrained(folder, rng), forward_with(batch()))
        }
        Task::Texts => study!(classifier!(models::TextClassifier), forward(batch())),
        Task::Tokens => study!(classifier!(models::TokenClassifier), forward(batch())),
        Task::MaskedLm => study!(models::MaskedLm::from_pretrained(folder, rng), forward(batch())),
        Task::Sentences => {
            study!(models::SentenceEncoder::from_pretrained(folder, rng), forward(batch()))
        }
        Task::Images => {
            study!(classifier!(models::ImageClassifier), forward(inputs["pixel_values"].clone()))
        }
    };
    if let Task::CausalLm = task {
        results.extend(greedy(folder, &inputs, rng)?);
    }
    #[cfg(feature = "hub")]
    if !arguments.texts.is_empty() {
        let tokenizer = tapegrad::hub::Tokenizer::from_pretrained(folder)?;
        results
            .insert("input_ids".into(), tokenizer.batch(&arguments.texts, rng.device())?.input_ids);
        arguments.tuned.iter().try_for_each(|out| tokenizer.save_pretrained(out))?;
    }
    Ok(results)
}

/// The loss is the sum of the outputs, each weighed by `upstream`.
fn study(
    model: &impl Module,
    forward: impl Fn() -> Tensor,
    save: impl Fn(&Path) -> Result<()>,
    upstream: &Tensor,
    arguments: &Options,
    rng: &Generator,
) -> Result<Tensors> {
    arguments.adapters.iter().try_for_each(|folder| nn::Lora::load_peft(model, folder, rng))?;
    let (outputs, inside) = tapegrad::autograd::capture(model, &forward);
    let gradients = (&outputs * upstream).sum(..).backward();
    let named = model.named_parameters().into_iter();
    let mut results = Tensors::from_iter(named.filter_map(|(name, param)| {
        Some((format!("grad/{name}"), gradients.get(&param)?.clone()))
    }));
    results.insert("outputs".into(), outputs.detach());
    // The batch norms', which decide on which side of each ReLU's corner a gradient passes.
    let norms = inside.into_iter().filter(|(name, _)| {
        ["normalization.", "bn", "downsample.1."].iter().any(|part| name.contains(part))
    });
    results.extend(norms.map(|(name, calls)| (name, calls[0].detach())));

    let Some(out) = &arguments.tuned else { return Ok(results) };
    let has_blocks = !model
        .named_parameters()
        .iter()
        .any(|(name, _)| name.contains("conv1") || name.contains("convolution"));
    if has_blocks {
        nn::Lora::new(2).alpha(6.0).attach(model, rng);
    }
    let mut optimizer = optim::AdamW::new(model, 1e-3);
    model.train();
    (0..2).for_each(|_| optimizer.step(&(forward() * upstream).sum(..).backward()));
    model.eval();
    results.insert("tuned".into(), no_grad(forward));
    if has_blocks {
        nn::Lora::save_peft(model, out.join("peft"))?;
    }
    save(out).map(|()| results)
}

/// The continuation of each row, all in one batch.
fn greedy(folder: &Path, inputs: &Tensors, rng: &Generator) -> Result<Tensors> {
    let rows = inputs["input_ids"]
        .unbind(0)
        .into_iter()
        .zip(inputs["attention_mask"].sum(1).to_vec::<i64>()?);
    let prompts =
        rows.map(|(row, len)| row.narrow(0, 0, len as usize).to_dtype(DType::I32).to_vec());
    let options = GenerateOptions::new().max_new_tokens(NEW_TOKENS).temperature(0.0);
    let texts = models::CausalLm::from_pretrained(folder, rng)?.generate(
        &prompts.collect::<Result<Vec<_>>>()?,
        &options,
        rng,
    )?;
    let named = |(row, text): (usize, &Vec<i32>)| {
        (format!("greedy/{row}"), Tensor::from_slice(text, [text.len()], rng.device()))
    };
    Ok(texts.iter().enumerate().map(named).collect())
}
