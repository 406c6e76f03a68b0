//! The report, in Markdown.

use std::env::consts::{ARCH, OS};
use std::process::Command;
use std::time::Duration;

use crate::adapters::Adapter;
use crate::check::{Check, Comparison};
use crate::speed::Speed;
use crate::worker::Outcome;

/// From tapegrad's warning that a kind of work failed its self-test.
const SELF_TEST_WARNING: &str = "will not use the tensor cores";
/// These change which adapters there are, or how they are used. None holds a path.
const SETTINGS: [&str; 4] = [
    "WGPU_BACKEND",
    "WGPU_DX12_COMPILER",
    "TAPEGRAD_REQUIRE_TENSOR_CORES",
    "TAPEGRAD_BF16_FRAGMENTS",
];

/// The versions and the adapters.
pub fn machine(adapters: &[Adapter]) -> String {
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let mut facts = vec![
        format!("tapegrad {}{}", env!("CARGO_PKG_VERSION"), commit().unwrap_or_default()),
        format!("wgpu {}", locked_version("wgpu")),
        format!("a {build} build for {OS} on {ARCH}"),
    ];
    let setting = |name: &&str| Some(format!("`{name}={}`", std::env::var(name).ok()?));
    facts.extend(SETTINGS.iter().filter_map(setting));

    let header = "adapter | name | API | kind | PCI id | driver | subgroup | largest buffer | \
        buffers a shader | workgroup memory | f16 cooperative matrices";
    let rows = adapters.iter().enumerate().map(|(index, Adapter { info, limits, matrices })| {
        let buffer_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let shapes = Vec::from_iter(matrices.iter().map(|[m, n, k]| format!("{m}×{n}×{k}")));
        vec![
            index.to_string(),
            info.name.clone(),
            format!("{:?}", info.backend),
            format!("{:?}", info.device_type),
            format!("{:04x}:{:04x}", info.vendor, info.device),
            format!("{} {}", info.driver, info.driver_info),
            format!("{} to {}", info.subgroup_min_size, info.subgroup_max_size),
            format!("{} MiB", buffer_bytes >> 20),
            limits.max_storage_buffers_per_shader_stage.to_string(),
            format!("{} KiB", limits.max_compute_workgroup_storage_size >> 10),
            if shapes.is_empty() { "none".into() } else { shapes.join(", ") },
        ]
    });
    let listing =
        if adapters.is_empty() { "No adapter was found.\n".into() } else { table(header, rows) };
    format!("## tapegrad doctor\n\n{}\n\n{listing}", facts.join(", "))
}

/// If it was built in a checkout.
fn commit() -> Option<String> {
    let arguments = ["-C", env!("CARGO_MANIFEST_DIR"), "rev-parse", "--short", "HEAD"];
    let output = Command::new("git").args(arguments).output().ok()?;
    let hash = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| format!(" at commit {}", hash.trim()))
}

fn locked_version(package: &str) -> &'static str {
    let name = format!("name = {package:?}");
    let mut lines = include_str!("../../Cargo.lock").lines().skip_while(|line| *line != name);
    lines.nth(1).and_then(|line| line.split('"').nth(1)).expect("it is a dependency")
}

pub struct Findings<'a> {
    pub index: usize,
    pub adapter: &'a Adapter,
    pub checked: Vec<(&'a Check, Outcome<Comparison>)>,
    /// The checks of tensor cores, if it has none.
    pub left_out: Vec<&'a Check>,
    pub speeds: Outcome<Vec<Speed>>,
}

impl Findings<'_> {
    /// The names of the jobs that failed.
    pub fn failures(&self) -> Vec<&str> {
        let failed = self.checked.iter().filter(|(_, outcome)| fault(outcome).is_some());
        let speeds = self.speeds.answer.is_err().then_some("timing");
        failed.map(|(check, _)| check.name).chain(speeds).collect()
    }

    pub fn report(&self, time: Duration) -> String {
        let verdict = match self.failures().len() {
            0 => format!("All {} checks passed", self.checked.len()),
            count => format!("{count} FAILED"),
        };
        let parts = [
            format!("### Adapter {}: {}\n", self.index, self.adapter.name()),
            format!("**{verdict}**, in {:.0} s.\n", time.as_secs_f64()),
            format!("Tensor cores: {}.\n", self.tensor_cores()),
            self.checks(),
            self.speeds(),
            self.messages(),
        ];
        parts.iter().filter(|part| !part.is_empty()).map(|part| format!("\n{part}")).collect()
    }

    fn tensor_cores(&self) -> String {
        let outcomes = || self.checked.iter().map(|(_, outcome)| outcome);
        let ran_on_cores = |outcome: &Outcome<Comparison>| {
            let mut shaders = outcome.answer.iter().flat_map(|own| &own.shaders);
            shaders.any(|shader| shader.ends_with("tensor_core"))
        };
        let users = self.checked.iter().filter(|(_, outcome)| ran_on_cores(outcome));
        let users = Vec::from_iter(users.map(|(check, _)| check.name));
        if outcomes().any(|outcome| outcome.messages.contains(SELF_TEST_WARNING)) {
            "they FAILED a self-test, so that kind of work does without them".into()
        } else if !users.is_empty() {
            format!("they passed their self-tests, and were used by {}", users.join("; "))
        } else if self.adapter.matrices.is_empty() {
            "the driver lists none".into()
        } else if self
            .checked
            .iter()
            .any(|(check, own)| check.needs_tensor_cores && own.answer.is_err())
        {
            "unknown, since a check of them did not finish".into()
        } else {
            "listed, but not used, as they may be emulated or are not on Vulkan".into()
        }
    }

    fn checks(&self) -> String {
        let number = |value: f64| match value {
            0.0 => "0".into(),
            f64::MAX => "∞".into(),
            _ => format!("{value:.1e}"),
        };
        let ran = self.checked.iter().map(|(check, outcome)| {
            let comparison = outcome.answer.as_ref().ok();
            let shaders = comparison.iter().flat_map(|own| &own.shaders);
            vec![
                check.name.into(),
                fault(outcome).map_or("ok".into(), |fault| format!("**FAILED**: {fault}")),
                comparison.map(|own| number(own.worst_error)).unwrap_or_default(),
                number(check.tolerance.bound()),
                format!("{:.1}", outcome.time.as_secs_f64()),
                Vec::from_iter(shaders.map(|shader| format!("`{shader}`"))).join(" "),
            ]
        });
        let left_out = self
            .left_out
            .iter()
            .map(|own| vec![own.name.into(), "not run: no tensor cores".into()]);
        table("check | result | worst error | tolerance | seconds | shaders", ran.chain(left_out))
    }

    fn speeds(&self) -> String {
        let row = |Speed { work, side, rate, unit }: &Speed| {
            vec![work.clone(), format!("{side} × {side}"), format!("{rate:.1} {unit}")]
        };
        match &self.speeds.answer {
            Ok(speeds) => table("work | size | speed", speeds.iter().map(row)),
            Err(ending) => format!("Timing **FAILED**: {ending}.\n"),
        }
    }

    /// What the workers printed, each text once, as code blocks.
    fn messages(&self) -> String {
        let of_checks = self.checked.iter().map(|(check, own)| (check.name, &own.messages));
        let (mut seen, mut blocks) = (Vec::new(), Vec::new());
        for (name, text) in of_checks.chain([("timing", &self.speeds.messages)]) {
            if !text.is_empty() && !seen.contains(&text) {
                seen.push(text);
                let indented = String::from_iter(text.lines().map(|line| format!("    {line}\n")));
                blocks.push(format!("From {name}:\n\n{indented}"));
            }
        }
        blocks.join("\n")
    }
}

fn fault(outcome: &Outcome<Comparison>) -> Option<&str> {
    match &outcome.answer {
        Err(ending) => Some(ending),
        Ok(Comparison { fault: Some(fault), .. }) => Some(fault),
        Ok(_) => outcome.messages.contains(SELF_TEST_WARNING).then_some("a self-test failed"),
    }
}

/// A row may have fewer cells than the header.
fn table(header: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut text = format!("| {header} |\n|{}\n", "---|".repeat(header.split('|').count()));
    for row in rows {
        let escape = |cell: &String| cell.trim().replace('|', "\\|").replace(['\r', '\n'], " ");
        text += &format!("| {} |\n", Vec::from_iter(row.iter().map(escape)).join(" | "));
    }
    text
}
