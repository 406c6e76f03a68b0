//! Showing how a run is going.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// Where there is no terminal, lines are at least this far apart.
const QUIET: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    steps: u64,
    last_line: Option<Instant>,
    /// A running mean.
    seconds_a_step: Option<f64>,
}

impl Progress {
    pub fn new(steps: u64) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {msg}").expect("a valid template");
        let bar = ProgressBar::new(steps).with_style(style);
        Self { bar, steps, last_line: None, seconds_a_step: None }
    }

    pub fn show(&mut self, step: u64, loss: f32, tokens: usize, seconds: f64) {
        // The first step also compiles kernels, so it is left out of the mean.
        let mean = self.seconds_a_step.map_or(seconds, |mean| 0.9 * mean + 0.1 * seconds);
        self.seconds_a_step = self.last_line.map(|_| mean);
        let left = HumanDuration(Duration::from_secs_f64(mean * (self.steps - step) as f64));
        let (steps, speed) = (self.steps, tokens as f64 / mean);
        let line = format!("step {step}/{steps}  loss {loss:.4}  {speed:.0} tokens/s  {left} left");
        if step == steps || self.last_line.is_none_or(|then| then.elapsed() > QUIET) {
            self.last_line = Some(Instant::now());
            if self.bar.is_hidden() {
                _ = writeln!(std::io::stdout(), "{line}");
            }
        }
        self.bar.set_position(step);
        self.bar.set_message(line);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.abandon();
    }
}
