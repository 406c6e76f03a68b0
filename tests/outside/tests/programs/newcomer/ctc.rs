//! A recogniser that learns by CTC to transcribe noisy sequences of unequal length.

use std::iter::repeat_n;
use tapegrad::{Result, data::Batcher, nn, optim, prelude::*};

const BLANK: usize = 0;
/// The blank and five letters.
const CLASSES: usize = 6;
const FEATURES: usize = 8;
const HIDDEN: usize = 24;
const NOISE: f64 = 0.4;
const TRAINING_UTTERANCES: usize = 512;
const HELD_OUT_UTTERANCES: usize = 200;
const BATCH: usize = 16;
const STEPS: usize = 200;

struct Utterance {
    /// `[time, features]`
    frames: Tensor,
    transcript: Vec<usize>,
}

/// Two to five letters, each held for two or three frames. `sounds` has a row for each class.
fn utterance(sounds: &Tensor, rng: &Generator) -> Result<Utterance> {
    let draw = |low, high| Tensor::randint(low, high, [], rng).item::<i64>().map(|n| n as usize);
    let (mut transcript, mut alignment) = (Vec::new(), Vec::new());
    for _ in 0..draw(2, 6)? {
        let letter = draw(1, CLASSES as i64)?;
        // Only a pause tells a doubled letter from a long one.
        let shortest_pause = i64::from(transcript.last() == Some(&letter));
        alignment.extend(repeat_n(BLANK, draw(shortest_pause, 2)?));
        alignment.extend(repeat_n(letter, draw(2, 4)?));
        transcript.push(letter);
    }
    let clean = sounds.index_select(0, &Tensor::from_indices(&alignment, rng.device()));
    Ok(Utterance { frames: &clean + NOISE * clean.randn_like(rng), transcript })
}

/// The sequences padded to the longest, and their lengths.
fn pad(sequences: impl Iterator<Item = Tensor>, batch_first: bool) -> (Tensor, Tensor) {
    let sequences: Vec<_> = sequences.collect();
    let lengths: Vec<_> = sequences.iter().map(|sequence| sequence.size(0)).collect();
    (
        nn::pad_sequence(&sequences, batch_first, 0),
        Tensor::from_indices(&lengths, sequences[0].device()),
    )
}

#[derive(Module)]
struct Recogniser {
    lstm: nn::Lstm,
    head: nn::Linear,
}

impl Recogniser {
    /// Log-probabilities, `[time, batch, classes]`.
    fn forward(&self, frames: &Tensor, lengths: &Tensor) -> Tensor {
        self.head.forward(&self.lstm.forward_with_lengths(frames, lengths, None).0).log_softmax(-1)
    }
}

/// Merges repeats before it drops blanks, so that a blank keeps a doubled letter apart.
fn greedy_decode(best_path: &[i64]) -> Vec<usize> {
    best_path
        .chunk_by(|a, b| a == b)
        .map(|run| run[0] as usize)
        .filter(|&class| class != BLANK)
        .collect()
}

fn train(model: &Recogniser, utterances: Vec<Utterance>, device: Device) {
    let mut optimizer = optim::RmsProp::new(model, 0.0);
    let mut schedule = optim::Schedule::multi_step(1e-2, [STEPS as u64 * 3 / 4], 0.2);
    let batches = Batcher::new(utterances.len(), BATCH, move |batch| {
        let chosen = || batch.indices.iter().map(|&i| &utterances[i]);
        let targets = chosen().map(|u| Tensor::from_indices(&u.transcript, &device));
        (pad(chosen().map(|u| u.frames.clone()), false), pad(targets, true))
    });
    for ((frames, lengths), (targets, target_lengths)) in batches.shuffle(0).take(STEPS) {
        let loss =
            nn::ctc_loss(&model.forward(&frames, &lengths), &targets, &lengths, &target_lengths);
        optimizer.set_lr(schedule.next_lr());
        optimizer.step(&loss.backward());
    }
}

#[test]
fn ctc_learns_to_transcribe_without_alignments() -> Result<()> {
    let device = Device::auto()?;
    let rng = Generator::new(0, &device);
    let sounds = Tensor::randn([CLASSES, FEATURES], &rng);
    let corpus = |count| (0..count).map(|_| utterance(&sounds, &rng)).collect::<Result<Vec<_>>>();
    let (training, held_out) = (corpus(TRAINING_UTTERANCES)?, corpus(HELD_OUT_UTTERANCES)?);
    let lstm = nn::Lstm::new(FEATURES, HIDDEN, &nn::RnnOptions::new().bidirectional(true), &rng);
    let model = Recogniser { lstm, head: nn::Linear::new(2 * HIDDEN, CLASSES, &rng) };
    train(&model, training, device);

    let (frames, lengths) = pad(held_out.iter().map(|u| u.frames.clone()), false);
    let best = no_grad(|| model.forward(&frames, &lengths)).argmax(-1).t().to_vec::<i64>()?;
    let paths = best.chunks(frames.size(0)).zip(&held_out);
    let exact =
        paths.filter(|(path, u)| greedy_decode(&path[..u.frames.size(0)]) == u.transcript).count();
    let accuracy = exact as f32 / HELD_OUT_UTTERANCES as f32;
    println!("exact matches {accuracy:.3}");
    assert!(accuracy > 0.9, "{accuracy} of the transcripts are exact");
    Ok(())
}
