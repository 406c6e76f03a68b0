//! Each job runs in a process of its own, so that a panic, a lost device, or a driver that crashes or
//! hangs spoils no other.

use std::num::NonZero;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::program::Result;

/// Each opens the device, which takes memory there.
const MAX_WORKERS: usize = 4;

pub struct Outcome<T> {
    /// Or else how the process ended.
    pub answer: std::result::Result<T, String>,
    /// Its standard error.
    pub messages: String,
    pub time: Duration,
}

pub fn run<T: DeserializeOwned>(adapter: usize, job: &str) -> Outcome<T> {
    let (start, arguments) = (Instant::now(), ["--adapter", &adapter.to_string(), "--job", job]);
    let output = std::env::current_exe().and_then(|own| Command::new(own).args(arguments).output());
    let (answer, messages) = match output {
        Ok(output) => {
            // A driver may print lines too.
            let printed = String::from_utf8_lossy(&output.stdout);
            let answer = printed.lines().rev().find_map(|line| serde_json::from_str(line).ok());
            let answer = answer.filter(|_| output.status.success());
            let messages = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            (answer.ok_or_else(|| format!("it ended with {}", output.status)), messages)
        }
        Err(error) => (Err(format!("it could not start: {error}")), String::new()),
    };
    Outcome { answer, messages, time: start.elapsed() }
}

/// Several at a time, since most of their time goes on compiling shaders.
pub fn run_all<T: DeserializeOwned + Send>(adapter: usize, jobs: &[&str]) -> Vec<Outcome<T>> {
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        jobs.get(index).map(|job| (index, run(adapter, job)))
    };
    let workers = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS);
    let mut outcomes = std::thread::scope(|scope| {
        let start = |_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(take)));
        let threads = Vec::from_iter((0..workers).map(start));
        Vec::from_iter(
            threads.into_iter().flat_map(|own| own.join().expect("`run` does not panic")),
        )
    });
    outcomes.sort_by_key(|&(index, _)| index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

/// In a worker: gives the job's result to [`run`].
pub fn answer(result: &impl Serialize) -> Result<()> {
    println!("\n{}", serde_json::to_string(result)?);
    Ok(())
}

/// In a worker: ends the process after this many minutes.
pub fn end_if_stuck(minutes: u64) {
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_mins(minutes));
        eprintln!("error: it did not finish in {minutes} minutes");
        // An orderly exit would wait for the driver.
        std::process::abort();
    });
}
