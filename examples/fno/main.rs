//! A Fourier neural operator learns to step Burgers' equation far ahead, from solutions that `burgers.rs` computes.
//! It trains on a coarse grid, and is tested on one twice as fine.
//!
//!     cargo run --release --example fno

mod burgers;
#[path = "../shared/chart.rs"]
mod chart;
#[path = "../shared/picture.rs"]
mod picture;

use std::path::PathBuf;
use std::process::ExitCode;

use chart::{Mark, Series};
use clap::Parser;
use tapegrad::prelude::*;
use tapegrad::{fft, nn, optim};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WIDTH: usize = 16;
const MODES: usize = 12;
const BATCH: usize = 32;
/// The examples, and the points of their grid.
const TRAINING: [usize; 2] = [512, 64];
const TEST: [usize; 2] = [64, 128];
const STEPS_A_REPORT: usize = 200;

/// Trains a Fourier neural operator on Burgers' equation, and draws its predictions. TAPEGRAD_DEVICE chooses the device.
#[derive(Parser)]
struct Arguments {
    /// The picture to write
    #[arg(long, value_name = "FILE", default_value = "fno.svg")]
    out: PathBuf,
    /// Steps of Adam
    #[arg(long, default_value_t = 1000)]
    steps: usize,
    /// The seed of the data and the starting weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Mixes the channels of each low frequency by a complex matrix, and those of each point by a real one.
#[derive(Module)]
struct FourierLayer {
    spectral: Param,
    pointwise: nn::Linear,
}

impl FourierLayer {
    fn new(rng: &Generator) -> Self {
        let spectral = Param::new(Tensor::randn_as([MODES, WIDTH, WIDTH], DType::C64, rng) / WIDTH);
        Self { spectral, pointwise: nn::Linear::new(WIDTH, WIDTH, rng) }
    }

    /// On `[batch, points, channels]`.
    fn forward(&self, x: &Tensor) -> Tensor {
        let low = fft::rfft(x, 1).narrow(1, 0, MODES);
        let mixed = Tensor::einsum("bmi,mio->bmo", &[low, self.spectral.value()]);
        (fft::irfft(&mixed, x.size(1), 1) + self.pointwise.forward(x)).gelu()
    }
}

#[derive(Module)]
struct Operator {
    lift: nn::Linear,
    layers: [FourierLayer; 3],
    head: nn::Linear,
}

impl Operator {
    fn new(rng: &Generator) -> Self {
        let layers = std::array::from_fn(|_| FourierLayer::new(rng));
        Self { lift: nn::Linear::new(1, WIDTH, rng), layers, head: nn::Linear::new(WIDTH, 1, rng) }
    }

    fn forward(&self, start: &Tensor) -> Tensor {
        let lifted = self.lift.forward(&start.unsqueeze(-1));
        self.head
            .forward(&self.layers.iter().fold(lifted, |x, layer| layer.forward(&x)))
            .squeeze(-1)
    }
}

fn relative_error(found: &Tensor, exact: &Tensor) -> Tensor {
    ((found - exact).norm(2.0, -1) / exact.norm(2.0, -1)).mean(..)
}

fn run(arguments: &Arguments) -> Result<()> {
    let device = Device::auto()?;
    picture::expect_writable(&arguments.out)?;
    println!("device {device}");
    let rng = Generator::new(arguments.seed, &device);
    let [(starts, ends), (test_starts, test_ends)] =
        [TRAINING, TEST].map(|[count, points]| burgers::pairs(count, points, &rng));

    let operator = Operator::new(&rng);
    let mut optimizer = optim::Adam::new(&operator, 0.0);
    for step in 1..=arguments.steps {
        let chosen = Tensor::randint(0, TRAINING[0] as i64, [BATCH], &rng);
        let loss = relative_error(
            &operator.forward(&starts.index_select(0, &chosen)),
            &ends.index_select(0, &chosen),
        );
        optimizer.set_lr(0.01 * (1.0 - (step - 1) as f64 / arguments.steps as f64));
        optimizer.step(&loss.backward());
        if step.is_multiple_of(STEPS_A_REPORT) {
            println!("step {step}: loss {:.4}", loss.item::<f32>()?);
        }
    }
    let found = no_grad(|| operator.forward(&test_starts));
    let error: f32 = relative_error(&found, &test_ends).item()?;
    println!("relative error {error:.4} on new states and {} points", TEST[1]);

    let x = Vec::from_iter((0..TEST[1]).map(|point| point as f32 / TEST[1] as f32));
    let panel = |example: usize| -> Result<_> {
        let series = |name, mark, colour, all: &Tensor| {
            Ok(Series { name, mark, colour, x: x.clone(), y: all.select(0, example).to_vec()? })
        };
        Result::from_iter([
            series("start", Mark::Line, "#bbbbbb", &test_starts),
            series("prediction", Mark::Line, "#2166ac", &found),
            series("solution", Mark::Dashes, "#b2182b", &test_ends),
        ])
    };
    let title = format!(
        "Burgers' equation at t = {}: relative error {:.1}%",
        burgers::END_TIME,
        100.0 * error
    );
    picture::save(&arguments.out, &chart::svg(&title, &[panel(0)?, panel(1)?, panel(2)?]))?;
    println!("wrote {}", arguments.out.display());
    Ok(())
}

fn main() -> ExitCode {
    run(&Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
