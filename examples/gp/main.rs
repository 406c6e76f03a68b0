//! A Gaussian process learns its kernel by the marginal likelihood: a cycle of unknown period, a smooth trend, and
//! noise. It then predicts beyond its data.
//!
//!     cargo run --release --example gp

#[path = "../shared/chart.rs"]
mod chart;
#[path = "../shared/picture.rs"]
mod picture;

use std::f64::consts::{PI, TAU};
use std::path::PathBuf;
use std::process::ExitCode;

use chart::{Mark, Series};
use clap::Parser;
use tapegrad::prelude::*;
use tapegrad::{linalg, optim};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The data end at the first, and the predictions at the second.
const ENDS: [f64; 2] = [8.0, 11.0];
const PERIOD: f64 = 1.7;
const NOISE: f64 = 0.15;
const STEPS_A_REPORT: usize = 50;

/// Fits a Gaussian process to noisy data, and draws its predictions. TAPEGRAD_DEVICE chooses the device.
#[derive(Parser)]
struct Arguments {
    /// The picture to write
    #[arg(long, value_name = "FILE", default_value = "gp.svg")]
    out: PathBuf,
    /// Observations to fit
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(2..=16_384))]
    points: u16,
    /// Steps of Adam
    #[arg(long, default_value_t = 200)]
    steps: usize,
    /// The seed of the data
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Each parameter is a logarithm, which keeps its value positive.
#[derive(Module)]
struct Kernel {
    period: Param,
    cycle_size: Param,
    cycle_length: Param,
    trend_size: Param,
    trend_length: Param,
    noise: Param,
}

impl Kernel {
    fn new(device: &Device) -> Self {
        let at = |value: f64| Param::new(Tensor::full([], value.ln(), device));
        Self {
            period: at(1.5),
            cycle_size: at(1.0),
            cycle_length: at(2.0),
            trend_size: at(1.0),
            trend_length: at(3.0),
            noise: at(0.5),
        }
    }

    /// The covariance of the function between each of `a` and each of `b`.
    fn covariance(&self, a: &Tensor, b: &Tensor) -> Tensor {
        let gaps = a.unsqueeze(1) - b;
        let bell = |distance: Tensor, size: &Param, length: &Param| {
            (2 * size.value() - 0.5 * (distance / length.value().exp()).square()).exp()
        };
        let chords = 2 * (PI * &gaps / self.period.value().exp()).sin();
        bell(chords, &self.cycle_size, &self.cycle_length)
            + bell(gaps, &self.trend_size, &self.trend_length)
    }

    /// The Cholesky factor of the observations' covariance.
    fn factor(&self, x: &Tensor) -> Tensor {
        let noise = (2 * self.noise.value()).exp() * Tensor::eye(x.numel(), x.device());
        linalg::cholesky(&(self.covariance(x, x) + noise))
    }

    /// The negative log marginal likelihood, for each observation.
    fn loss(&self, x: &Tensor, y: &Tensor) -> Tensor {
        let lower = self.factor(x);
        let whitened = linalg::solve_triangular(&lower, y, false);
        0.5 * whitened.square().mean(..) + lower.diagonal(0, 0, 1).log().mean(..) + 0.5 * TAU.ln()
    }

    /// The function's mean and standard deviation `at` some points.
    fn predict(&self, x: &Tensor, y: &Tensor, at: &Tensor) -> (Tensor, Tensor) {
        let (lower, cross) = (self.factor(x), self.covariance(x, at));
        let explained = linalg::solve_triangular(&lower, &cross, false).square().sum(0);
        let variance = self.covariance(at, at).diagonal(0, 0, 1) - explained;
        (linalg::cholesky_solve(y, &lower).matmul(&cross), variance.clamp_min(0).sqrt())
    }
}

fn truth(x: &Tensor) -> Tensor {
    let phase = TAU / PERIOD * x;
    phase.sin() + 0.4 * (2 * phase).cos() + (0.4 * x).sin()
}

fn run(arguments: &Arguments) -> Result<()> {
    let device = Device::auto()?;
    picture::expect_writable(&arguments.out)?;
    println!("device {device}");
    let rng = Generator::new(arguments.seed, &device);
    let x = ENDS[0] * Tensor::rand([arguments.points.into()], &rng);
    let y = truth(&x) + NOISE * x.randn_like(&rng);

    let kernel = Kernel::new(&device);
    let mut optimizer = optim::Adam::new(&kernel, 0.03);
    for step in 1..=arguments.steps {
        let loss = kernel.loss(&x, &y);
        optimizer.step(&loss.backward());
        if step.is_multiple_of(STEPS_A_REPORT) {
            println!("step {step}: loss {:.4}", loss.item::<f32>()?);
        }
    }
    let [period, noise] =
        [&kernel.period, &kernel.noise].map(|param| param.value().exp().item::<f32>());
    let (period, noise) = (period?, noise?);
    println!("period {period:.3} (truly {PERIOD})\nnoise {noise:.3} (truly {NOISE})");

    let at = Tensor::linspace(0.0, ENDS[1], 400, &device);
    let (mean, deviation) = no_grad(|| kernel.predict(&x, &y, &at));
    let outline = |up: &Tensor, down: &Tensor| Tensor::cat(&[up, &down.flip(0)], 0);
    let band = outline(&(&mean + 2 * &deviation), &(&mean - 2 * &deviation));
    let series = |name, mark, colour, x: &Tensor, y: &Tensor| {
        Ok(Series { name, mark, colour, x: x.to_vec()?, y: y.to_vec()? })
    };
    let panel: Result<_> = Result::from_iter([
        series("two deviations", Mark::Area, "#c6dbef", &outline(&at, &at), &band),
        series("observations", Mark::Dots, "#555555", &x, &y),
        series("prediction", Mark::Line, "#2166ac", &at, &mean),
        series("truth", Mark::Dashes, "#b2182b", &at, &truth(&at)),
    ]);
    let title = format!(
        "A Gaussian process that has learnt a period of {period:.2} and noise of {noise:.2}"
    );
    picture::save(&arguments.out, &chart::svg(&title, &[panel?]))?;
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
