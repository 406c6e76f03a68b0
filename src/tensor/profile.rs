//! Watching what a device runs.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::json;

use super::{Device, Scope};
use crate::Result;
use crate::backend::Timing;
use crate::error::io_error;
use crate::platform::Instant;

/// What [`Device::profile`] saw. Printing it gives a table of the time by kernel.
#[derive(Clone, Debug)]
pub struct Profile {
    device: Device,
    start: Instant,
    dispatches: Vec<Dispatch>,
    /// Each once, in the order of their first use.
    plans: Vec<String>,
    shaders: Vec<(String, Arc<str>)>,
}

#[derive(Clone, Debug)]
struct Dispatch {
    name: String,
    start: Duration,
    duration: Duration,
}

impl Device {
    /// Runs `work`, and all that it leaves pending on this device, with each kernel timed.
    ///
    /// It sees this thread's work alone. The host waits for each plan to finish, so the kernels'
    /// times are true, but the gaps between plans are longer than usual. In a browser a GPU's
    /// times are all 0.
    pub fn profile<R>(&self, work: impl FnOnce() -> R) -> (R, Profile) {
        self.flush();
        let (dispatches, plans, shaders) = Default::default();
        let profile =
            Profile { device: self.clone(), start: Instant::now(), dispatches, plans, shaders };
        let scope = Scope::enter(profile);
        let result = work();
        self.flush();
        (result, scope.exit())
    }
}

pub(super) fn is_running(device: &Device) -> bool {
    Scope::<Profile>::all().iter().any(|profile| profile.borrow().device == *device)
}

/// `labels` has the name of each call that `timings` refer to.
pub(super) fn note(device: &Device, plan: &str, labels: &[String], timings: &[Timing]) {
    for profile in Scope::<Profile>::all() {
        let profile = &mut *profile.borrow_mut();
        if profile.device == *device {
            if !profile.plans.iter().any(|known| known == plan) {
                profile.plans.push(plan.into());
            }
            timings.iter().for_each(|timing| profile.add(&labels[timing.call], timing));
        }
    }
}

impl Profile {
    fn add(&mut self, label: &str, timing: &Timing) {
        let mut name = label.to_owned();
        if let Some((shader, text)) = &timing.shader {
            name = format!("{label} ({shader})");
            if !self.shaders.iter().any(|(_, known)| known == text) {
                self.shaders.push((name.clone(), text.clone()));
            }
        }
        let start = timing.start - self.start;
        self.dispatches.push(Dispatch { name, start, duration: timing.duration });
    }

    /// The time of all kernels together.
    pub fn kernel_time(&self) -> Duration {
        self.dispatches.iter().map(|dispatch| dispatch.duration).sum()
    }

    /// Each plan that ran: its kernels, and what they read, compute and write. The text is for
    /// people, and its form may change.
    pub fn describe_plans(&self) -> String {
        self.plans.join("\n")
    }

    /// The source of each shader that ran, under its kernel's name. The CPU runs none.
    pub fn wgsl(&self) -> String {
        let mut all = String::new();
        for (name, text) in &self.shaders {
            let lines = text.lines().filter(|line| !line.trim().is_empty());
            let code = String::from_iter(lines.flat_map(|line| [line, "\n"]));
            all.push_str(&format!("// {name}\n{code}\n"));
        }
        all
    }

    /// Writes the dispatches as JSON that Perfetto and `chrome://tracing` open.
    pub fn save_chrome_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let micros = |time: Duration| 1e6 * time.as_secs_f64();
        let title = json!({"ph": "M", "name": "process_name", "pid": 0, "args": {"name": self.device.name()}});
        let events = self.dispatches.iter().map(|Dispatch { name, start, duration }| {
            json!({"ph": "X", "name": name, "pid": 0, "tid": 0, "ts": micros(*start), "dur": micros(*duration)})
        });
        let trace = json!({"traceEvents": Vec::from_iter([title].into_iter().chain(events))});
        std::fs::write(&path, trace.to_string()).map_err(io_error("write", path.as_ref()))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_name = FxHashMap::<_, (Duration, usize)>::default();
        for dispatch in &self.dispatches {
            let (time, calls) = by_name.entry(&dispatch.name).or_default();
            (*time, *calls) = (*time + dispatch.duration, *calls + 1);
        }
        let mut rows = Vec::from_iter(by_name);
        rows.sort_by_key(|&(name, (time, _))| (std::cmp::Reverse(time), name));
        let (total, millis) = (self.kernel_time(), |time: Duration| 1e3 * time.as_secs_f64());
        writeln!(f, "{:>10} {:>6} {:>6}  kernel", "ms", "share", "calls")?;
        for (name, (time, calls)) in rows {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            writeln!(f, "{:>10.3} {share:>5.1}% {calls:>6}  {name}", millis(time))?;
        }
        let (calls, device) = (self.dispatches.len(), &self.device);
        write!(f, "{:>10.3} {:>6} {calls:>6}  in all, on {device}", millis(total), "")
    }
}
