//! The command line, and the order of the work.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use tapegrad::{Device, GpuOptions, Tensor};

use crate::check::Check;
use crate::{adapters, report, speed, worker};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The job that is no check's name.
const SPEED: &str = "speed";

/// Checks each family of kernels on a GPU against the CPU, and prints a report for a bug tracker.
#[derive(Parser)]
#[command(name = "doctor")]
struct Arguments {
    /// The adapter to check, by its number in the report
    #[arg(long, value_name = "N", default_value_t = 0)]
    adapter: usize,
    /// What a worker process is to do. It is not for users, and may change
    #[arg(long, hide = true)]
    job: Option<String>,
}

pub fn main(checks: &[Check]) -> ExitCode {
    run(&Arguments::parse(), checks).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(arguments: &Arguments, checks: &[Check]) -> Result<()> {
    let index = arguments.adapter;
    if let Some(job) = &arguments.job {
        return work(job, index, checks);
    }
    let (start, adapters) = (Instant::now(), adapters::all());
    print!("{}", report::machine(&adapters));
    let adapter = adapters.get(index).ok_or_else(|| adapters::absence(index, adapters.len()))?;

    let (to_run, left_out): (Vec<_>, Vec<_>) =
        checks.iter().partition(|check| !check.needs_tensor_cores || !adapter.matrices.is_empty());
    eprintln!("Running {} checks on {}…", to_run.len(), adapter.name());
    let outcomes = worker::run_all(index, &Vec::from_iter(to_run.iter().map(|own| own.name)));
    let checked = Vec::from_iter(to_run.into_iter().zip(outcomes));
    // Alone, so that nothing competes with it.
    let speeds = worker::run(index, SPEED);
    let findings = report::Findings { index, adapter, checked, left_out, speeds };
    print!("{}", findings.report(start.elapsed()));
    match &findings.failures()[..] {
        [] => Ok(()),
        failures => Err(format!("these failed: {}", failures.join("; ")).into()),
    }
}

fn work(job: &str, index: usize, checks: &[Check]) -> Result<()> {
    let adapter = adapters::all().into_iter().nth(index).ok_or("the adapter is gone")?;
    // A software adapter is as slow as the machine is busy.
    worker::end_if_stuck(if adapter.is_software() { 15 } else { 3 });
    let device = GpuOptions::new().adapter(index).open()?;
    if device.name() != adapter.name() {
        return Err(format!("tapegrad's adapter {index} is {device}").into());
    }
    if job == SPEED {
        return worker::answer(&speed::measure(&device)?);
    }
    let check = checks.iter().find(|check| check.name == job).ok_or("there is no such job")?;
    let to_cpu = |result: &Tensor| result.detach().to_device(&Device::cpu());
    worker::answer(&check.run(&device, adapter.is_software(), to_cpu)?)
}
