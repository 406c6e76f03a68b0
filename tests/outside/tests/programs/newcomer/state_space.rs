//! A selective state-space model that recalls the latest symbol across runs of blanks.

use tapegrad::{Result, associative_scan, nn, optim, prelude::*};

/// Symbols are 1 to `SYMBOLS`, and 0 is the blank.
const SYMBOLS: usize = 8;
const SYMBOL_RATE: f64 = 0.1;
const WIDTH: usize = 16;
const BATCH: usize = 16;
const LENGTH: usize = 32;
const STEPS: u64 = 150;
const HELD_OUT_SEQUENCES: usize = 64;
/// Longer than in training, since a recurrence should hold at any length.
const HELD_OUT_LENGTH: usize = 128;

/// Tokens and the latest symbol at each step, both `[batch, time]`.
fn sequences(count: usize, length: usize, rng: &Generator) -> (Tensor, Tensor) {
    let symbols = Tensor::randint(1, SYMBOLS as i64 + 1, [count, length], rng);
    let time = Tensor::arange(0, length, 1, rng.device());
    let shown = Tensor::rand([count, length], rng).lt(SYMBOL_RATE) | time.eq(0);
    let (latest, _) = shown.where_(&time, 0).cummax(1);
    (shown.where_(&symbols, 0), symbols.gather(1, &latest))
}

#[derive(Module)]
struct SelectiveSsm {
    embedding: nn::Embedding,
    in_proj: nn::Linear,
    /// The logarithm of each channel's rate of decay, which keeps the rate positive.
    a_log: Param,
    head: nn::Linear,
    /// Off for the control, which then sees the current token alone.
    scan: bool,
}

impl SelectiveSsm {
    fn new(scan: bool, rng: &Generator) -> Self {
        Self {
            embedding: nn::Embedding::new(SYMBOLS + 1, WIDTH, rng),
            in_proj: nn::Linear::new(WIDTH, 3 * WIDTH, rng),
            a_log: Param::new(Tensor::linspace(-3.0, 0.0, WIDTH, rng.device())),
            head: nn::Linear::new(WIDTH, SYMBOLS + 1, rng),
            scan,
        }
    }

    fn forward(&self, tokens: &Tensor) -> Tensor {
        let [x, delta, gate] =
            self.in_proj.forward(&self.embedding.forward(tokens)).chunk_exact(-1);
        // The token sets the step size: a short step holds the state, and a long one overwrites it.
        let decay = (-delta.softplus() * self.a_log.value().exp()).exp();
        let mut states = (1 - &decay) * x;
        if self.scan {
            (_, states) =
                associative_scan(|(a1, b1), (a2, b2)| (a1 * a2, a2 * b1 + b2), &(decay, states), 1);
        }
        self.head.forward(&(states * gate.silu()))
    }
}

fn held_out_accuracy(scan: bool, rng: &Generator) -> Result<f32> {
    let model = SelectiveSsm::new(scan, rng);
    let rates = optim::Group::matching(|name, _| name == "a_log").weight_decay(0.0);
    let mut optimizer = optim::AdamW::new(&model, 0.0).group(rates);
    let mut schedule = optim::Schedule::linear(3e-2, STEPS).warm_up(10);
    for _ in 0..STEPS {
        let (tokens, targets) = sequences(BATCH, LENGTH, rng);
        let loss = nn::cross_entropy(&model.forward(&tokens).transpose(1, 2), &targets);
        optimizer.set_lr(schedule.next_lr());
        optimizer.step(&loss.backward());
    }
    let (tokens, targets) = sequences(HELD_OUT_SEQUENCES, HELD_OUT_LENGTH, rng);
    no_grad(|| model.forward(&tokens)).argmax(-1).eq(&targets).mean(..).item::<f32>()
}

#[test]
fn a_state_space_model_remembers_across_blanks() -> Result<()> {
    let rng = Generator::new(0, &Device::auto()?);
    let (accuracy, memoryless) = (held_out_accuracy(true, &rng)?, held_out_accuracy(false, &rng)?);
    println!("accuracy {accuracy:.3}, against {memoryless:.3} without the scan");
    assert!(accuracy > 0.95, "the accuracy is {accuracy}");
    // Without memory a blank leaves only a guess, for about 0.1 + 0.9 / 8 in all.
    assert!(memoryless < 0.3, "the accuracy without the scan is {memoryless}");
    Ok(())
}
