//! Times the workloads of `docs/performance.md`, and prints one JSON line for each.
//!
//!     cargo run --release --example bench -- matmul mlp ffn --modes strict f32 fast

use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use rand::prelude::*;
use serde_json::{Value, json};
use tapegrad::prelude::*;
use tapegrad::{Result, nn, optim};

const ROUNDS: usize = 5;
const ROUND_SECONDS: f64 = 0.3;
const MATMUL_SIDE: usize = 4096;

/// Times matmul and training steps. TAPEGRAD_DEVICE chooses the device.
#[derive(Parser)]
struct Arguments {
    /// What to time
    #[arg(required = true)]
    workloads: Vec<Workload>,
    /// The precisions to time each workload at
    #[arg(long, num_args = 1.., default_value = "f32")]
    modes: Vec<Mode>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    Matmul,
    Mlp,
    Ffn,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Strict,
    F32,
    Fast,
}

/// Does one step's work, and returns a scalar that depends on it.
type Step = Box<dyn FnMut() -> Tensor>;

fn matmul(rng: &Generator) -> Step {
    let [a, b] = [(); 2].map(|()| Tensor::randn([MATMUL_SIDE; 2], rng));
    Box::new(move || {
        let product = a.matmul(&b);
        // A product that is dropped before any read would never be computed.
        product.device().flush();
        product.slice(s![0, 0])
    })
}

fn mlp(rng: &Generator) -> Step {
    let layers = [
        nn::Linear::new(784, 512, rng).activation(Activation::Relu),
        nn::Linear::new(512, 512, rng).activation(Activation::Relu),
        nn::Linear::new(512, 10, rng),
    ];
    let x = Tensor::randn([128, 784], rng);
    let mut host_rng = StdRng::seed_from_u64(0);
    let labels: Vec<i32> = (0..128).map(|_| host_rng.random_range(0..10)).collect();
    let labels = Tensor::from_slice(&labels, [128], rng.device());
    training(layers, move |layers| {
        nn::cross_entropy(&layers.iter().fold(x.clone(), |x, layer| layer.forward(&x)), &labels)
    })
}

fn ffn(rng: &Generator) -> Step {
    let blocks =
        [(); 4].map(|()| (nn::RmsNorm::new(512, rng.device()), nn::SwiGlu::new(512, 1408, rng)));
    let [x, target] = [(); 2].map(|()| Tensor::randn([8192, 512], rng));
    training(blocks, move |blocks| {
        let output =
            blocks.iter().fold(x.clone(), |x, (norm, ffn)| ffn.forward(&norm.forward(&x)) + x);
        nn::mse_loss(&output, &target)
    })
}

fn training<M: Module + 'static>(model: M, loss: impl Fn(&M) -> Tensor + 'static) -> Step {
    let mut optimizer = optim::AdamW::new(&model, 1e-3).weight_decay(0.01);
    Box::new(move || {
        let loss = loss(&model);
        optimizer.step(&loss.backward());
        loss
    })
}

/// Seconds a step over `count` steps, and the last result, whose read waits for the device.
fn timed(step: &mut Step, count: usize) -> Result<(f64, f32)> {
    let start = Instant::now();
    (1..count).for_each(|_| drop(step()));
    let result = step().item()?;
    Ok((start.elapsed().as_secs_f64() / count as f64, result))
}

fn measure(workload: Workload, device: &Device) -> Result<Value> {
    device.reset_peak_bytes();
    let rng = Generator::new(0, device);
    let step = &mut match workload {
        Workload::Matmul => matmul(&rng),
        Workload::Mlp => mlp(&rng),
        Workload::Ffn => ffn(&rng),
    };
    device.sync()?;
    let (first_seconds, first_loss) = timed(step, 1)?;
    let (warm_up, fewest) = if device.is_gpu() { (10, 3) } else { (1, 1) };
    timed(step, warm_up)?;
    let count = fewest.max((ROUND_SECONDS / timed(step, fewest)?.0) as usize);

    let dispatches_before = device.stats().dispatches;
    let mut rounds = (0..ROUNDS).map(|_| timed(step, count)).collect::<Result<Vec<_>>>()?;
    let last_loss = rounds[ROUNDS - 1].1;
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (seconds, stats) = (rounds[ROUNDS / 2].0, device.stats());
    let mut row = json!({
        "median_ms": rounded(1e3 * seconds),
        "first_step_s": rounded(first_seconds),
        "peak_mib": stats.peak_bytes >> 20,
        "dispatches": (stats.dispatches - dispatches_before) / (ROUNDS * count) as u64,
    });
    if workload == Workload::Matmul {
        row["tflops"] = rounded(2.0 * MATMUL_SIDE.pow(3) as f64 / seconds / 1e12).into();
    } else {
        row["loss"] = json!([rounded(first_loss.into()), rounded(last_loss.into())]);
    }
    Ok(row)
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn name(choice: impl ValueEnum) -> Value {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).into()
}

fn run(arguments: &Arguments) -> Result<()> {
    let device = Device::auto()?;
    for &workload in &arguments.workloads {
        for &mode in &arguments.modes {
            let precision = match mode {
                Mode::Strict => Precision::Strict,
                Mode::F32 => Precision::F32,
                Mode::Fast => Precision::Fast,
            };
            let mut row = with_precision(precision, || measure(workload, &device))?;
            (row["workload"], row["mode"], row["device"]) =
                (name(workload), name(mode), device.name().into());
            println!("{row}");
        }
    }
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
