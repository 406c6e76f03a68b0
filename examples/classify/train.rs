//! The epochs, and the accuracy after each.

use std::collections::HashMap;
use std::io::Write;

use indicatif::ProgressBar;
use tapegrad::data::Batcher;
use tapegrad::io::SummaryWriter;
use tapegrad::optim::{self, Group, Schedule};
use tapegrad::{nn, prelude::*};

use crate::classes::{Example, Split};
use crate::task::Task;
use crate::{Arguments, Result};

const MAX_GRADIENT_NORM: f64 = 1.0;
/// The rate rises over this share of the steps, and then falls to zero.
const WARM_UP_SHARE: f64 = 0.1;

type Batches<T> = Batcher<Result<(<T as Task>::Batch, Tensor)>>;

pub fn run<T: Task>(
    task: &T,
    split: Split<T::Input>,
    arguments: &Arguments,
    rng: &Generator,
) -> Result<()> {
    let &Arguments { epochs, batch, lora, .. } = arguments;
    let is_resnet = task
        .named_parameters()
        .iter()
        .any(|(name, _)| name.ends_with("conv1.weight") || name.contains("resnet."));
    match lora {
        Some(_) if is_resnet => {
            return Err("--lora adapts linear layers, and a ResNet has none but its head".into());
        }
        Some(rank) => nn::Lora::new(rank as usize).attach(task, rng),
        None => {}
    }
    // A batch norm cannot train on a last batch of one.
    let has_a_lone_last = split.train.len() > 1 && split.train.len() % batch as usize == 1;
    let mut batches = batcher(task, split.train, batch, rng.device())
        .shuffle(arguments.seed)
        .drop_last(has_a_lone_last);
    let mut held_out = batcher(task, split.held_out, batch, rng.device());

    let steps = u64::from(epochs) * batches.batches_per_epoch() as u64;
    let warm_up = (steps as f64 * WARM_UP_SHARE) as u64;
    let lr = arguments.lr.unwrap_or(if lora.is_some() || is_resnet { 5e-4 } else { 5e-5 });
    let mut schedule = Schedule::linear(lr, steps.max(1)).warm_up(warm_up);
    let vectors = Group::matching(|_, param| param.shape().len() < 2);
    let mut optimizer = optim::AdamW::new(task, 0.0).group(vectors.weight_decay(0.0));
    let is_scaled = Precision::from(arguments.precision) == Precision::Mixed;
    let mut scaler = is_scaled.then(|| optim::LossScaler::new(rng.device()));
    let (mut board, bar) =
        (arguments.log_dir.as_ref().map(SummaryWriter::new).transpose()?, ProgressBar::new(steps));

    for epoch in 1..=epochs {
        task.train();
        let mut losses = Vec::new();
        for batch in batches.epoch() {
            let (inputs, labels) = batch?;
            let loss = nn::cross_entropy(&task.logits(&inputs), &labels);
            let mut gradients =
                scaler.as_mut().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss));
            _ = optim::clip_grad_norm(task, &mut gradients, MAX_GRADIENT_NORM);
            optimizer.set_lr(schedule.next_lr());
            optimizer.step(&gradients);
            let loss = finite(*losses.push_mut(loss.item::<f32>()?))?;
            bar.inc(1);
            board
                .iter_mut()
                .try_for_each(|board| board.add_scalar("train/loss", loss, bar.position()))?;
        }
        let (accuracy, line) = measure(task, &mut held_out)?;
        board.iter_mut().try_for_each(|board| {
            board.add_scalar("held_out/accuracy", accuracy, bar.position())
        })?;
        let loss = losses.iter().sum::<f32>() / losses.len() as f32;
        _ = bar.suspend(|| {
            writeln!(std::io::stdout(), "epoch {epoch}/{epochs}  loss {loss:.4}  {line}")
        });
    }
    bar.finish_and_clear();
    if epochs == 0 {
        _ = writeln!(std::io::stdout(), "{}", measure(task, &mut held_out)?.1);
    }
    Ok(())
}

fn batcher<T: Task>(
    task: &T,
    examples: Vec<Example<T::Input>>,
    size: u32,
    device: &Device,
) -> Batches<T> {
    let classes = HashMap::<_, _>::from_iter(task.labels().into_iter().zip(0..));
    let (task, device) = (task.clone(), device.clone());
    Batcher::new(examples.len(), size as usize, move |chosen| {
        let chosen = chosen.indices.iter().map(|&index| &examples[index]);
        let (inputs, labels): (Vec<_>, Vec<_>) =
            chosen.map(|own| (&own.input, classes[&own.label])).unzip();
        Ok((task.batch(&inputs, &device)?, Tensor::from_indices(&labels, &device)))
    })
}

/// The accuracy, and a line that gives it.
fn measure<T: Task>(task: &T, batches: &mut Batches<T>) -> Result<(f64, String)> {
    task.eval();
    let (mut total, mut right, mut count) = (0.0, 0, 0);
    for batch in batches.epoch() {
        let (inputs, labels) = batch?;
        let logits = no_grad(|| task.logits(&inputs));
        total +=
            f64::from(finite(nn::cross_entropy(&logits, &labels).item()?)?) * labels.numel() as f64;
        right += logits.argmax(1).eq(&labels).sum(..).item::<i64>()?;
        count += labels.numel();
    }
    let (loss, accuracy) = (total / count as f64, right as f64 / count as f64);
    Ok((accuracy, format!("held-out loss {loss:.4}  accuracy {accuracy:.4} ({right} of {count})")))
}

fn finite(loss: f32) -> Result<f32> {
    match loss.is_finite() {
        true => Ok(loss),
        false => {
            Err(format!("the loss is {loss}, so the model is not saved; a lower --lr may help")
                .into())
        }
    }
}
