//! `lm train`. Every rank takes each step on its shard of the batch, and rank 0 alone writes.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::value_parser;
use serde_json::json;
use tapegrad::data::Batcher;
use tapegrad::distributed::World;
use tapegrad::hub::Tokenizer;
use tapegrad::io::{Checkpoint, SummaryWriter};
use tapegrad::models::{CausalLm, TokenBatch};
use tapegrad::optim::{self, Group, Schedule};
use tapegrad::{nn, prelude::*};

use crate::data::{self, Data, Shard, Targets};
use crate::output::{self, CHECKPOINT, Output, SETTINGS};
use crate::progress::Progress;
use crate::settings::{Format, Settings};
use crate::stop::Stop;
use crate::{Result, folder_for_all, note, text};

/// After these the rate is constant, so that a finished run can go on as if it had been longer.
const WARM_UP_STEPS: u64 = 10;
const MAX_GRADIENT_NORM: f64 = 1.0;
const MAX_TOKENS_A_STEP: usize = 1 << 24;
const BETWEEN_SAVES: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Arguments {
    /// A text, or JSON Lines of chats, in UTF-8 or UTF-16, of at most 64 MiB
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// The folder for the model, its checkpoint and metrics.jsonl
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Go on with the run in DIR, under its own settings; of those, only --steps may differ
    #[arg(long)]
    resume: bool,
    /// Take each rank's examples in this many passes, which needs less memory
    #[arg(long, value_name = "N", default_value_t = 1, allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..))]
    accumulate: u32,
    /// Save after every N steps, as well as every ten minutes
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u64).range(1..))]
    save_every: Option<u64>,
    /// Also log the metrics in this folder, for TensorBoard
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
}

/// All that a checkpoint holds.
struct Run {
    model: CausalLm,
    optimizer: optim::AdamW,
    /// Under `Precision::Mixed`.
    scaler: Option<optim::LossScaler>,
    schedule: Schedule,
    batches: Batcher<Shard>,
    rng: Generator,
    step: u64,
    text_checksum: u32,
    /// Of a run on chats.
    end_of_turn: Option<i32>,
}

/// What a step came to, over all ranks.
struct Report {
    loss: f32,
    norm: f32,
    lr: f64,
    scale: Option<f32>,
    tokens: usize,
}

pub fn run(arguments: &Arguments, world: &World, device: &Device) -> Result<()> {
    let Arguments { out, resume, .. } = arguments;
    let is_writer = world.rank() == 0;
    let resumed = world.agree(if is_writer { claim(out, *resume) } else { Ok(None) })?;
    let settings = world.agree(arguments.settings())?;
    let text = world.agree(text::read(&arguments.text))?;
    world.expect_same(format_args!("--resume: {resume}\n{:#}", settings.to_json()))?;
    let source = match &settings.model {
        _ if *resume => Some(out.clone()),
        model => model.as_deref().map(|model| folder_for_all(model, world)).transpose()?,
    };
    let check = || Output::expect_distinct(out, *resume, &arguments.text, source.as_deref());
    world.agree(is_writer.then(check).transpose())?;
    let (mut run, settings, tokenizer) =
        world.agree(prepare(arguments, settings, text, source.as_deref(), world, device))?;
    world.expect_same(format_args!(
        "a text with the checksum {}\na checkpoint of step {}",
        run.text_checksum, run.step
    ))?;
    world.broadcast(&run.model)?;

    let begin = || -> Result<Output> {
        let mut output = resumed.map_or_else(|| Output::create(out), Ok)?;
        output.rewind(run.step)?;
        output.write_json(SETTINGS, &settings.to_json())?;
        if !resume {
            output.add_tokenizer(&tokenizer)?;
        }
        Ok(output)
    };
    let mut output = world.agree(is_writer.then(begin).transpose())?;
    let stop = Stop::listen()?;
    if is_writer {
        let ranks = match world.size() {
            1 => String::new(),
            size => format!(", for the first of {size} ranks"),
        };
        let summary = run.model.summary();
        note(format_args!(
            "device: {device}{ranks}\n{}",
            summary.lines().last().unwrap_or_default()
        ));
    }
    with_precision(settings.precision(), || {
        run.train(arguments, &settings, world, &stop, output.as_mut())
    })?;
    world.agree(if is_writer { run.save(out) } else { Ok(()) })?;
    if is_writer {
        let hint = if run.step < settings.steps() { "; --resume goes on from there" } else { "" };
        note(format_args!("saved step {} in {}{hint}", run.step, out.display()));
    }
    Ok(())
}

/// Takes the folder of a run to resume. That of a new run is only checked, until all else has been.
fn claim(out: &Path, is_resumed: bool) -> Result<Option<Output>> {
    if !is_resumed {
        Output::expect_unused(out).map(|()| None)
    } else if out.join(CHECKPOINT).exists() {
        Output::open(out).map(Some)
    } else {
        Err(format!("{} holds no run to resume: it has no {CHECKPOINT}", out.display()).into())
    }
}

impl Arguments {
    fn settings(&self) -> Result<Settings> {
        let settings = match self.resume {
            true => self.settings.resumed(&self.out.join(SETTINGS))?,
            false => self.settings.clone(),
        };
        if settings.lora.is_some() && settings.model.is_none() {
            return Err("--lora adapts a trained model: name one with --model".into());
        }
        Ok(settings)
    }
}

/// The run at its start or where it was saved, its settings with every default filled in, and its tokenizer.
fn prepare(
    arguments: &Arguments,
    settings: Settings,
    text: String,
    source: Option<&Path>,
    world: &World,
    device: &Device,
) -> Result<(Run, Settings, Tokenizer)> {
    let rng = Generator::new(settings.seed.unwrap_or_default(), device);
    let (model, tokenizer) = open(source, arguments.resume, &settings, &rng)?;
    model.cast_to(settings.weights().dtype());
    let settings = settings.completed(model.context(), &text);
    let [batch, context] = settings.batch_and_context();
    if context > model.context() {
        return Err(format!("--context {context} is over this model's {}", model.context()).into());
    } else if batch * context > MAX_TOKENS_A_STEP {
        return Err(format!("--batch times --context may be at most {MAX_TOKENS_A_STEP}").into());
    }
    let read = if settings.format == Some(Format::Chat) { data::chats } else { data::windows };
    let data = read(&text, &arguments.text, &tokenizer, &settings, device)?;
    let mut run = Run::new(model, data, &settings, rng, world);
    if arguments.resume {
        run.checkpoint().load(arguments.out.join(CHECKPOINT))?;
    }
    let (taken, steps) = (run.step, settings.steps());
    if taken > steps {
        return Err(
            format!("this run has taken {taken} steps, which is past --steps {steps}").into()
        );
    }
    Ok((run, settings, tokenizer))
}

fn open(
    source: Option<&Path>,
    is_resumed: bool,
    settings: &Settings,
    rng: &Generator,
) -> Result<(CausalLm, Tokenizer)> {
    let Some(folder) = source else {
        let config = json!({
            "model_type": "gpt2", "vocab_size": 256, "bos_token_id": null, "eos_token_id": null,
            "n_positions": settings.context.map_or(Settings::CONTEXT, |context| context as usize),
            "n_embd": settings.width.unwrap_or(128), "n_layer": 4, "n_head": 4,
            "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0,
        });
        let model = CausalLm::from_config(&config.to_string(), rng)?;
        return Ok((model, Tokenizer::byte_level()));
    };
    // A checkpoint has weights of its own, from before any adapters were merged.
    let model = match is_resumed {
        true => CausalLm::from_config(&text::read(&folder.join("config.json"))?, rng)?,
        false => settings.weights().load(folder, rng)?,
    };
    Ok((model, Tokenizer::from_pretrained(folder)?))
}

impl Run {
    fn new(
        model: CausalLm,
        data: Data,
        settings: &Settings,
        rng: Generator,
        world: &World,
    ) -> Self {
        if let Some(rank) = settings.lora {
            let lora = nn::Lora::new(rank as usize).targets(|path| path != "lm_head");
            lora.attach(&model, &rng);
        }
        model.train();
        let vectors = Group::matching(|_, param| param.shape().len() < 2);
        Self {
            text_checksum: data.checksum,
            end_of_turn: data.end_of_turn,
            optimizer: optim::AdamW::new(&model, 0.0).group(vectors.weight_decay(0.0)),
            scaler: (settings.precision() == Precision::Mixed)
                .then(|| optim::LossScaler::new(rng.device())),
            schedule: Schedule::constant(settings.lr.unwrap_or_default()).warm_up(WARM_UP_STEPS),
            batches: data
                .batches
                .drop_last(true)
                .shuffle(settings.seed.unwrap_or_default())
                .shard(world.rank(), world.size()),
            model,
            rng,
            step: 0,
        }
    }

    fn train(
        &mut self,
        arguments: &Arguments,
        settings: &Settings,
        world: &World,
        stop: &Stop,
        output: Option<&mut Output>,
    ) -> Result<()> {
        let steps = settings.steps();
        let log_dir = arguments.log_dir.as_ref().filter(|_| output.is_some());
        let mut board = world.agree(log_dir.map(SummaryWriter::new).transpose())?;
        let mut writer = output.map(|output| (output, Progress::new(steps)));
        let mut saved = Instant::now();
        while self.step < steps && !world.any(stop.is_asked())? {
            let start = Instant::now();
            let Report { loss, norm, lr, scale, tokens } =
                self.take_step(arguments.accumulate, settings, world)?;
            let seconds = start.elapsed().as_secs_f64();
            world.agree(writer.as_mut().map_or(Ok(()), |(output, progress)| -> Result<()> {
                // Under a loss scale, gradients overflow now and then, and that step is skipped.
                if !loss.is_finite() || !norm.is_finite() && scale.is_none() {
                    return Err(format!(
                        "at step {} the loss is {loss} and the gradient's norm {norm}; these weights are \
                         not saved, and a lower --lr may help",
                        self.step
                    )
                    .into());
                }
                let mut line = json!({
                    "step": self.step, "loss": loss, "lr": lr, "grad_norm": norm,
                    "tokens_per_second": (tokens as f64 / seconds).round(),
                });
                if let Some(scale) = scale {
                    line["loss_scale"] = scale.into();
                }
                output.log(&line)?;
                if let Some(board) = &mut board {
                    let metrics = line.as_object().into_iter().flatten().filter(|(name, _)| *name != "step");
                    for (name, value) in metrics {
                        board.add_scalar(name, value.as_f64().unwrap_or(f64::NAN), self.step)?;
                    }
                }
                progress.show(self.step, loss, tokens, seconds);
                let is_due = arguments.save_every.is_some_and(|n| self.step.is_multiple_of(n));
                if is_due || saved.elapsed() > BETWEEN_SAVES {
                    self.save(&output.folder)?;
                    saved = Instant::now();
                }
                Ok(())
            }))?;
        }
        Ok(())
    }

    fn take_step(&mut self, passes: u32, settings: &Settings, world: &World) -> Result<Report> {
        let (Shard { tokens, targets }, lr) = (self.batches.next_batch(), self.schedule.next_lr());
        let [batch, context] = settings.batch_and_context();
        // The labels that count on a rank, on average. Each has the same weight, whatever its pass or rank.
        let mut labels_a_rank = 0.0;
        if let Targets::Replies(_, counts) = &targets {
            let own =
                Tensor::from_slice(&[counts.iter().sum::<usize>() as f64], [1], &Device::cpu());
            labels_a_rank = world.mean(&own)?.item()?;
        }
        let (mut parts, mut first) = (Vec::new(), 0);
        let losses = tokens.chunk(passes as usize, 0).into_iter().map(|part| {
            let rows = first..first + part.shape()[0];
            first = rows.end;
            let loss = match &targets {
                Targets::All(weight) => {
                    self.model.loss(&part) * (weight * part.numel() as f64 / tokens.numel() as f64)
                }
                Targets::Replies(labels, counts) => {
                    let loss = self.model.loss_with(
                        &TokenBatch::new(&part),
                        &labels.narrow(0, rows.start, rows.len()),
                    );
                    loss * (counts[rows].iter().sum::<usize>() as f64 / labels_a_rank)
                }
            };
            parts.push(loss.detach());
            loss
        });
        let gradients = match &mut self.scaler {
            Some(scaler) => scaler.accumulate(losses),
            None => losses.map(|loss| loss.backward()).sum(),
        };
        let mut gradients = world.average_gradients(gradients, &self.model)?;
        let norm = optim::clip_grad_norm(&self.model, &mut gradients, MAX_GRADIENT_NORM);
        let mut report = vec![world.mean(&Tensor::stack(&parts, 0).sum(..))?, norm];
        report.extend(self.scaler.as_ref().map(optim::LossScaler::scale));
        let report = Tensor::stack(&report, 0).to_dtype(DType::F32);
        self.optimizer.set_lr(lr);
        self.optimizer.step(&gradients);
        self.step += 1;
        let (report, tokens) = (report.to_vec::<f32>()?, batch * tokens.shape()[1].min(context));
        Ok(Report { loss: report[0], norm: report[1], lr, scale: report.get(2).copied(), tokens })
    }

    /// The checkpoint comes last, since a run with one must have the other files too.
    fn save(&mut self, folder: &Path) -> Result<()> {
        self.model.save_pretrained(folder)?;
        self.end_of_turn.map_or(Ok(()), |token| output::add_stop_token(folder, token))?;
        Ok(self.checkpoint().save(folder.join(CHECKPOINT))?)
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let checkpoint = Checkpoint::new()
            .module("model", &self.model)
            .part("optimizer", &mut self.optimizer)
            .part("schedule", &mut self.schedule)
            .part("data", &mut self.batches)
            .part("rng", &mut self.rng)
            .part("step", &mut self.step)
            .setting("text_checksum", self.text_checksum);
        self.scaler
            .iter_mut()
            .fold(checkpoint, |checkpoint, scaler| checkpoint.part("scaler", scaler))
    }
}
