//! A physics-informed network solves Poisson's equation on the unit square, −Δu = f with u = 0 on the
//! boundary. It sees only f, and is then compared with the known solution.
//!
//!     cargo run --release --example pinn

#[path = "../shared/picture.rs"]
mod picture;
mod plot;

use std::f64::consts::PI;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use tapegrad::autograd::{hessian, vmap};
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WIDTH: usize = 24;
/// The equation is enforced at this many points along each side, and the error is measured at others.
const TRAINING_SIDE: usize = 20;
const TEST_SIDE: usize = 64;
const ITERATIONS_A_REPORT: usize = 100;

/// Solves a Poisson problem with a neural network, and draws it. TAPEGRAD_DEVICE chooses the device.
#[derive(Parser)]
struct Arguments {
    /// The picture to write
    #[arg(long, value_name = "FILE", default_value = "pinn.svg")]
    out: PathBuf,
    /// Iterations of L-BFGS
    #[arg(long, default_value_t = 400)]
    iterations: usize,
    /// The seed of the starting weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Module)]
struct Network {
    hidden: [nn::Linear; 2],
    head: nn::Linear,
}

impl Network {
    fn new(rng: &Generator) -> Self {
        let hidden = [2, WIDTH].map(|inputs| nn::Linear::new(inputs, WIDTH, rng));
        Self { hidden, head: nn::Linear::new(WIDTH, 1, rng) }
    }

    /// u at one point. The last factor is zero on the boundary, so that condition holds exactly.
    fn forward(&self, point: &Tensor) -> Tensor {
        let features = self.hidden.iter().fold(4 * point - 2, |x, layer| layer.forward(&x).tanh());
        self.head.forward(&features).squeeze(0) * (4 * point * (1 - point)).prod(0)
    }
}

fn solution(point: &Tensor) -> Tensor {
    (PI * point.slice(s![0])).sin() * (2.0 * PI * point.slice(s![1])).sin()
}

fn source(point: &Tensor) -> Tensor {
    5.0 * PI * PI * solution(point)
}

/// The points `[side², 2]` of a square grid, from the positions along one side.
fn grid(positions: &Tensor) -> Tensor {
    let side = positions.numel();
    Tensor::stack(&[positions.repeat([side]), positions.repeat_interleave(side, 0)], 1)
}

fn cell_centres(side: usize, device: &Device) -> Tensor {
    (Tensor::arange(0, side, 1, device) + 0.5) / side
}

fn run(arguments: &Arguments) -> Result<()> {
    let out = &arguments.out;
    let (start, device) = (Instant::now(), Device::auto()?);
    picture::expect_writable(out)?;
    println!("device {device}");

    let network = Network::new(&Generator::new(arguments.seed, &device));
    // Closer together near the boundary, where a fit to even points is worst.
    let points = grid(&(0.5 - 0.5 * (PI * cell_centres(TRAINING_SIDE, &device)).cos()));
    let sources = vmap(source)(&points);
    let laplacian =
        |point: &Tensor| hessian(|point| network.forward(point))(point).diagonal(0, 0, 1).sum(..);
    let loss = || nn::mse_loss(&-vmap(laplacian)(&points), &sources);

    let mut optimizer = optim::Lbfgs::new(&network, 1.0).history_size(50);
    for done in (0..arguments.iterations).step_by(ITERATIONS_A_REPORT) {
        let count = ITERATIONS_A_REPORT.min(arguments.iterations - done);
        optimizer = optimizer.max_iter(count);
        println!("iteration {}: loss {:.3e}", done + count, optimizer.step(loss)?.loss);
    }

    let points = grid(&cell_centres(TEST_SIDE, &device));
    let found = no_grad(|| vmap(|point| network.forward(point))(&points));
    let exact = vmap(solution)(&points);
    let miss = &found - &exact;
    let error: f32 = (miss.norm(2.0, ..) / exact.norm(2.0, ..)).item()?;
    println!("relative error {error:.3e}");

    let panels =
        [("network", found.to_vec()?), ("exact", exact.to_vec()?), ("difference", miss.to_vec()?)];
    let title = format!("−Δu = 5π² sin(πx) sin(2πy): relative error {error:.1e}");
    picture::save(out, &plot::heat_maps(&title, &panels, TEST_SIDE))?;
    println!("wrote {} after {:.1} s", out.display(), start.elapsed().as_secs_f64());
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
