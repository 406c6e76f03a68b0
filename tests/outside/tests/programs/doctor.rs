//! The `doctor` example.

use std::path::Path;

use tapegrad::prelude::*;

use crate::{ROOT, devices, run};

const DOCTOR: &str = "doctor-under-test";

fn gpu() -> Option<Device> {
    devices::both().into_iter().find(Device::is_gpu)
}

/// The cells of the report's row that starts with `name`.
#[track_caller]
fn row<'a>(report: &'a str, name: &str) -> Vec<&'a str> {
    let line = report.lines().find(|line| line.starts_with(&format!("| {name} |")));
    let line = line.unwrap_or_else(|| panic!("no row is {name:?} in {report}"));
    line.trim_matches('|').split('|').map(str::trim).collect()
}

/// The names of the shaders that a file, or all below a folder, declares.
fn shaders_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        return entries.flat_map(|entry| shaders_in(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let after_each = text.split("const NAME: &str = \"").skip(1);
    after_each.map(|rest| rest.split('"').next().unwrap().into()).collect()
}

#[test]
fn it_passes_and_runs_every_shader_of_every_family() {
    const SHARED: [&str; 3] = ["common", "rows", "tensor_cores"];
    const FOR_TENSOR_CORES: [&str; 5] = [
        "matmul_pack",
        "matmul_tensor_core",
        "conv_convert",
        "attention_amax",
        "attention_tensor_core",
    ];
    let Some(gpu) = gpu() else { return };
    let output = run(DOCTOR, "gpu", &[]);
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{report}");
    assert!(report.contains(&format!("### Adapter 0: {gpu}\n\n**All ")), "{report}");
    let uses_cores = report.contains("Tensor cores: they passed their self-tests");
    let needs_cores = std::env::var("TAPEGRAD_REQUIRE_TENSOR_CORES").is_ok_and(|own| own == "1");
    assert!(uses_cores || !needs_cores, "{report}");

    let kernels = Path::new(ROOT).join("src/backend/gpu/kernels");
    let entries = kernels.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut shaders = 0;
    for folder in entries.filter(|path| path.is_dir()) {
        let family = folder.file_name().unwrap().to_str().unwrap();
        let is_checked = report.contains(&format!("\n| {family}: "));
        assert!(is_checked || SHARED.contains(&family), "no check is of {family}");
        for shader in shaders_in(&folder) {
            let can_run = uses_cores || !FOR_TENSOR_CORES.contains(&&*shader);
            assert_eq!(report.contains(&format!("`{shader}`")), can_run, "{shader} in {report}");
            shaders += 1;
        }
    }
    assert!(shaders > 20, "the shaders' names were not found");
    for work in ["matmul, F32", "copy"] {
        let rate: f64 = row(&report, work)[2].split(' ').next().unwrap().parse().unwrap();
        assert!(rate > 0.0 && rate.is_finite(), "{report}");
    }
}

#[test]
fn it_reports_each_kind_of_failure_and_goes_on() {
    let Some(_) = gpu() else { return };
    let output = run("failing_doctor", "gpu", &[]);
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{report}");
    let failures = [
        ("too far", "element 1 of result 0 is 1.5e0, not 1e0", "1.2e-1"),
        ("small and too far", "is 2e-9, not 1e-9", "1.0e0"),
        ("NaN", "is NaN, not 1e0", "∞"),
        ("finite", "is 3.4028235e38, not inf", "∞"),
        ("last bit", "is 1152921504606846977, not 1152921504606846976", "∞"),
        ("unsteady", "on a second run, element 1 of result 0 is 2e0, not 1e0", "0"),
        ("fault", "it ended with", ""),
        ("panic", "it ended with", ""),
        ("crash", "it ended with", ""),
        ("self-test", "a self-test failed", "0"),
    ];
    for (name, cause, error) in failures {
        let cells = row(&report, name);
        assert!(cells[1].starts_with("**FAILED**") && cells[1].contains(cause), "{cells:?}");
        assert_eq!(cells[2], error, "{cells:?}");
    }
    assert_eq!(row(&report, "near enough")[1..4], ["ok", "5.0e-4", "1.0e-3"]);
    for text in ["**10 FAILED**", "    a panic's text", "out of range", "they FAILED a self-test"] {
        assert!(report.contains(text), "{report} lacks {text:?}");
    }
}

#[test]
fn it_says_what_to_do_without_the_adapter() {
    let (arguments, cause) = match gpu() {
        Some(_) => (&["--adapter", "99"][..], "there is no adapter 99; the last is "),
        None => (&[][..], "no GPU adapter was found, so tapegrad will use the CPU"),
    };
    crate::refused(DOCTOR, arguments, cause);
}
