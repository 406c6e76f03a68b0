//! Times the workloads of `docs/performance.md`, and prints one JSON line for each.
//!
//!     cargo run --release --example bench -- matmul mlp ffn --modes strict f32 fast mixed
//!     cargo run --release --example bench -- llama unet lstm --losses 5

mod attention;
mod bandwidth;
mod compute;
mod derivatives;
mod encoder;
mod exact;
mod gpt;
mod graph;
mod lm;
mod lstm;
mod mobile;
mod ops;
mod published;
mod resnet;
mod science;
mod shapes;
mod stream;
mod timing;
mod topk;
mod training;
mod unet;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};
use tapegrad::prelude::*;

use timing::{Timing, median, timed};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Times matmul, training steps, decoding, attention, single ops, transforms, factorisations and FFTs. TAPEGRAD_DEVICE chooses the device.
#[derive(Parser)]
struct Arguments {
    /// What to time
    #[arg(required = true)]
    workloads: Vec<Workload>,
    /// The precisions to time each workload at. The default is mixed for llama, gpt2-dropout,
    /// encoder, bert, vit, unet and mobile, and f32 for the rest. llama-1b has bf16 weights, and no mixed mode
    #[arg(long, num_args = 1..)]
    modes: Vec<Mode>,
    /// Multiplies the batch of each training workload, of decode, topk, solve, eigh and rfft2, and the points of gp
    #[arg(long, value_name = "N", default_value = "1")]
    batch_scale: NonZero<usize>,
    /// Divides those batches, to suit a CPU
    #[arg(long, value_name = "N", default_value = "1")]
    batch_divisor: NonZero<usize>,
    /// The columns of the 256 MiB matrices that `bandwidth` works on
    #[arg(long, num_args = 1.., default_value = "8192")]
    widths: Vec<NonZero<usize>>,
    /// The ones that `ops` times. The default is all
    #[arg(long, num_args = 1.., value_name = "NAME")]
    ops: Vec<String>,
    /// Also profile one step: print its time by kernel on stderr, and write its plans, its WGSL and
    /// a Chrome trace into this existing folder
    #[arg(long, value_name = "FOLDER")]
    profile: Option<PathBuf>,
    /// Time nothing: run N steps, and print each one's exact result and its dispatches. Builds that
    /// compute the same bits print the same results. Not for bandwidth or ops
    #[arg(long, value_name = "N", conflicts_with = "profile")]
    losses: Option<NonZero<usize>>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    Matmul,
    Shapes,
    Mlp,
    Ffn,
    GptMini,
    Gpt2,
    Resnet18,
    Attention,
    Bandwidth,
    PerSample,
    Checkpoint,
    Llama,
    #[value(name = "llama-1b")]
    Llama1b,
    Gpt2Dropout,
    Encoder,
    Bert,
    Vit,
    Decode,
    Stream,
    Unet,
    Mobile,
    Lstm,
    LstmCell,
    Graph,
    Topk,
    Gp,
    Solve,
    Eigh,
    Rfft2,
    Ops,
}

impl Workload {
    /// Those of `asked` that it has, or else its default.
    fn modes(self, asked: &[Mode]) -> Vec<Mode> {
        let mut modes = asked.to_vec();
        // `Precision::Mixed` leaves bf16 alone.
        modes.retain(|&mode| (self, mode) != (Self::Llama1b, Mode::Mixed));
        if modes.is_empty() {
            modes.push(match self {
                Self::Llama
                | Self::Gpt2Dropout
                | Self::Encoder
                | Self::Bert
                | Self::Vit
                | Self::Unet
                | Self::Mobile => Mode::Mixed,
                _ => Mode::F32,
            });
        }
        modes
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Strict,
    F32,
    Fast,
    Mixed,
    MixedBf16,
}

/// One workload in one mode.
#[derive(Clone)]
struct Bench {
    mode: Mode,
    batch_scale: usize,
    batch_divisor: usize,
    rng: Generator,
    /// How the paths of its profiles start, if any are wanted.
    profile_stem: Option<PathBuf>,
    /// The steps of `--losses`, which replace timing.
    exact_steps: Option<usize>,
}

impl Bench {
    fn scaled(&self, batch: usize) -> usize {
        (batch * self.batch_scale).div_ceil(self.batch_divisor)
    }

    /// Normal values, in the dtype that this mode multiplies.
    fn operand(&self, shape: impl AsRef<[usize]>) -> Tensor {
        let dtype = match self.mode {
            Mode::Mixed => DType::F16,
            Mode::MixedBf16 => DType::BF16,
            _ => DType::F32,
        };
        Tensor::randn(shape, &self.rng).to_dtype(dtype)
    }

    /// Profiles one step, if that is wanted. `suffix` sets its files apart from the workload's others.
    fn profile(&self, step: &mut Step, suffix: &str) -> Result<()> {
        let Some(mut stem) = self.profile_stem.clone() else { return Ok(()) };
        stem.as_mut_os_string().push(suffix);
        let (result, profile) = self.rng.device().profile(|| step().map(drop));
        result?;
        eprintln!("{profile}");
        std::fs::write(stem.with_extension("txt"), profile.describe_plans())?;
        std::fs::write(stem.with_extension("wgsl"), profile.wgsl())?;
        Ok(profile.save_chrome_trace(stem.with_extension("json"))?)
    }
}

/// Does one step's work, and returns a scalar that depends on it.
type Step = Box<dyn FnMut() -> Result<Tensor>>;

/// One element of a result that is under way. Dropped before any read, it would never be computed.
fn computed(result: Tensor) -> Tensor {
    result.device().flush();
    result.slice(vec![0.into(); result.ndim()])
}

fn measure(
    workload: Workload,
    mode: Mode,
    arguments: &Arguments,
    device: &Device,
) -> Result<Vec<Value>> {
    device.reset_peak_bytes();
    let stem = format!("{}-{}", name(workload), name(mode));
    let profile_stem = arguments.profile.as_ref().map(|folder| folder.join(stem));
    let [batch_scale, batch_divisor] =
        [arguments.batch_scale, arguments.batch_divisor].map(NonZero::get);
    let (rng, exact_steps) = (Generator::new(0, device), arguments.losses.map(NonZero::get));
    let bench = Bench { mode, batch_scale, batch_divisor, rng, profile_stem, exact_steps };
    let step = &mut match workload {
        Workload::Matmul => compute::matmul(&bench),
        Workload::Mlp => compute::mlp(&bench),
        Workload::Ffn => compute::ffn(4, compute::Block::forward, &bench),
        Workload::GptMini => gpt::MINI.steps(&bench),
        Workload::Gpt2 => gpt::GPT2.steps(&bench),
        Workload::Resnet18 => resnet::steps(&bench),
        Workload::Llama => lm::llama(&bench)?,
        Workload::Llama1b => lm::llama_1b(&bench)?,
        Workload::Gpt2Dropout => lm::gpt2_dropout(&bench)?,
        Workload::Encoder => encoder::steps(&bench),
        Workload::Bert => published::bert(&bench)?,
        Workload::Vit => published::vit(&bench)?,
        Workload::Decode => lm::decode(&bench)?,
        Workload::Stream => stream::steps(&bench)?,
        Workload::Unet => unet::steps(&bench),
        Workload::Mobile => mobile::steps(&bench),
        Workload::Lstm => lstm::steps(&bench),
        Workload::LstmCell => lstm::steps_by_cell(&bench),
        Workload::Graph => graph::steps(&bench)?,
        Workload::Topk => topk::steps(&bench),
        Workload::Gp => science::gp(&bench),
        Workload::Solve => science::solve(&bench),
        Workload::Eigh => science::eigh(&bench),
        Workload::Rfft2 => science::rfft2(&bench),
        Workload::Ops => return ops::measure(&arguments.ops, &bench),
        Workload::Shapes => return shapes::measure(&bench),
        Workload::Attention => return attention::by_length(&bench),
        Workload::PerSample => return derivatives::per_sample(&bench),
        Workload::Checkpoint => return derivatives::checkpointing(&bench),
        Workload::Bandwidth => {
            let each = arguments.widths.iter().map(|width| bandwidth::measure(width.get(), device));
            return Ok(each.collect::<Result<Vec<_>>>()?.concat());
        }
    };
    if let Some(count) = exact_steps {
        return Ok(vec![exact::losses(count, step, device)?]);
    }
    device.sync()?;
    let (first_seconds, first_loss) = timed(step, 1)?;
    let Timing { seconds, steps_a_round, dispatches, last_result } = median(step, device)?;
    let mut row = json!({
        "median_ms": rounded(1e3 * seconds),
        "steps_a_round": steps_a_round,
        "first_step_s": rounded(first_seconds),
        "peak_mib": device.stats().peak_bytes >> 20,
        "dispatches": dispatches,
    });
    if workload == Workload::Matmul {
        row["tflops"] = rounded(2.0 * compute::MATMUL_SIDE.pow(3) as f64 / seconds / 1e12).into();
    } else {
        (row["batch_scale"], row["batch_divisor"]) = (batch_scale.into(), batch_divisor.into());
    }
    if !matches!(workload, Workload::Matmul | Workload::Decode | Workload::Topk) {
        row["loss"] = json!([rounded(first_loss.into()), rounded(last_result.into())]);
    }
    bench.profile(step, "")?;
    Ok(vec![row])
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn run(arguments: &Arguments) -> Result<()> {
    let only_timed =
        arguments.workloads.iter().find(|own| matches!(own, Workload::Bandwidth | Workload::Ops));
    if let (Some(_), Some(&workload)) = (arguments.losses, only_timed) {
        return Err(format!(
            "{} can only be timed: leave it out, or leave out --losses",
            name(workload)
        )
        .into());
    }
    let device = Device::auto()?;
    for &workload in &arguments.workloads {
        for mode in workload.modes(&arguments.modes) {
            let precision = match mode {
                Mode::Strict => Precision::Strict,
                Mode::F32 => Precision::F32,
                Mode::Fast => Precision::Fast,
                Mode::Mixed => Precision::Mixed,
                Mode::MixedBf16 => Precision::MixedBf16,
            };
            for mut row in
                with_precision(precision, || measure(workload, mode, arguments, &device))?
            {
                (row["workload"], row["mode"], row["device"]) =
                    (name(workload).into(), name(mode).into(), device.name().into());
                println!("{row}");
            }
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
