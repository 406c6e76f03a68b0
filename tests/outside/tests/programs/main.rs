//! Runs whole programs on each back end.

mod classify;
mod cnn;
#[path = "../../../suite/devices.rs"]
mod devices;
mod distributed;
mod doctor;
mod hub;
mod interrupt;
mod lm;
mod lm_chat;
mod newcomer;
mod paths;
mod released;
// Slurm runs only there.
#[cfg(target_os = "linux")]
mod slurm;
#[path = "../../../suite/symlink.rs"]
mod symlink;
mod tokenizers;

use std::path::Path;
use std::process::{Command, Output};

use tapegrad::prelude::*;
use tempfile::tempdir;

const DIGITS: &str = "digits-under-test";
/// Tests run in their package's folder.
const ROOT: &str = "../..";

/// Where a program is. Read at run time, since `scripts/pack` moves them to other machines.
fn built(program: &str) -> String {
    let variable = format!("CARGO_BIN_EXE_{program}");
    std::env::var(&variable).unwrap_or_else(|_| panic!("{variable} is not set; use cargo test"))
}

fn run(program: &str, device: &str, arguments: &[&str]) -> Output {
    let scratch = tempdir().unwrap();
    let mut command = Command::new(built(program));
    command.args(arguments).current_dir(ROOT).env("TAPEGRAD_DEVICE", device);
    command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", scratch.path());
    command.env("TMPDIR", scratch.path()).output().unwrap()
}

/// The standard output of a run that must succeed.
fn succeed(program: &str, device: &Device, arguments: &[&str]) -> String {
    let output = run(program, if device.is_gpu() { "gpu" } else { "cpu" }, arguments);
    assert!(output.status.success(), "on {device}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A run that must fail with one clear message.
#[track_caller]
fn refused(program: &str, arguments: &[&str], cause: &str) {
    let output = run(program, "cpu", arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains(cause),
        "{message:?} lacks {cause:?}"
    );
}

fn number_after(prefix: &str, text: &str) -> f64 {
    let line = text.lines().find_map(|line| line.strip_prefix(prefix));
    let rest = line.unwrap_or_else(|| panic!("no line starts with {prefix:?} in {text}"));
    rest.split(' ').next().unwrap().parse().unwrap()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn fixture(name: &str) -> String {
    format!("{ROOT}/tests/fixtures/{name}")
}

/// Copies the files of a folder, but not its folders.
fn copy_folder(from: &str, to: &str) {
    std::fs::create_dir_all(to).unwrap();
    let entries = Path::new(from).read_dir().unwrap().map(Result::unwrap);
    for file in entries.filter(|own| own.path().is_file()) {
        std::fs::copy(file.path(), Path::new(to).join(file.file_name())).unwrap();
    }
}

#[test]
fn the_first_program_learns() {
    for device in devices::both() {
        let printed = succeed("train", &device, &[]);
        assert!(
            number_after("step 150: loss ", &printed)
                < 0.3 * number_after("step 0: loss ", &printed)
        );
    }
}

#[test]
#[cfg(feature = "wgpu-31")]
fn a_network_paints_the_applications_picture_into_its_buffer() {
    let Some(device) = devices::both().into_iter().find(Device::is_gpu) else { return };
    let printed = succeed("wgpu-app-under-test", &device, &[]);
    assert!(number_after("loss ", &printed) < 0.01, "{printed}");
    // The ring crosses the middle row twice, and leaves its centre dark.
    let row = printed.lines().nth(12).unwrap();
    let is_bright = |pixel: usize| "*#%@".contains(&row[1 + 2 * pixel..][..1]);
    assert_eq!([0, 5, 12, 18, 23].map(is_bright), [false, true, false, true, false], "{printed}");
}

#[test]
fn the_research_and_tensor_programs_pass_their_own_assertions() {
    for device in devices::both() {
        succeed("research", &device, &[]);
        succeed("tensors", &device, &[]);
    }
}

#[test]
fn digits_learns_with_both_models_and_its_output_loads() {
    let folder = tempdir().unwrap();
    let (out, again) = (folder.path().join("trained"), folder.path().join("again"));
    for device in devices::both() {
        for model in ["ffn", "mlp"] {
            let printed = succeed(DIGITS, &device, &["--model", model, "--out", text(&out)]);
            let accuracy = number_after("test accuracy ", &printed);
            assert!(accuracy >= 0.96, "{model} on {device}: {accuracy}");
            assert!(
                printed.contains(device.name()) && printed.contains("training loss"),
                "{printed}"
            );

            let evaluate =
                ["--model", model, "--epochs", "0", "--weights", text(&out), "--out", text(&again)];
            assert_eq!(
                number_after("test accuracy ", &succeed(DIGITS, &device, &evaluate)),
                accuracy
            );
            assert_eq!(std::fs::read(&out).unwrap(), std::fs::read(&again).unwrap());
        }
    }
}

#[test]
fn digits_repeats_its_bits_for_one_seed() {
    let folder = tempdir().unwrap();
    let out = folder.path().join("trained");
    for device in devices::both() {
        let [first, second, other] = ["1", "1", "2"].map(|seed| {
            succeed(
                DIGITS,
                &device,
                &["--model", "mlp", "--epochs", "1", "--seed", seed, "--out", text(&out)],
            );
            std::fs::read(&out).unwrap()
        });
        assert!(first == second && first != other, "on {device}");
    }
}

#[test]
fn digits_refuses_bad_input_before_it_trains() {
    let folder = tempdir().unwrap();
    let (out, poisoned) = (folder.path().join("out"), folder.path().join("poisoned"));
    let mut weights =
        tapegrad::io::load(format!("{ROOT}/models/digits-ffn.safetensors"), &Device::cpu())
            .unwrap();
    weights.entry("head.bias".into()).and_modify(|bias| *bias *= f32::NAN);
    tapegrad::io::save(&poisoned, &weights).unwrap();

    let cases: [(&str, &[&str], &str); 11] = [
        ("cpu", &["--weights", "absent.safetensors"], "cannot read absent.safetensors"),
        ("cpu", &["--weights", "Cargo.toml"], "not a safetensors file"),
        ("cpu", &["--weights", "models/digits-mlp.safetensors"], "missing: embed.weight"),
        ("cpu", &["--weights", text(&poisoned)], "head.bias holds NaN"),
        ("cpu", &["--logits", "no/such/folder/file"], "cannot write no/such/folder/file"),
        ("cpu", &["--logits", "models"], "a folder"),
        ("cpu", &["--logits", text(&out)], "--logits would overwrite --out"),
        ("cpu", &["--model", "cnn"], "invalid value 'cnn'"),
        ("cpu", &["--epochs", "-1"], "invalid value '-1'"),
        ("cuda", &[], "must be cpu, gpu or gpu:N"),
        ("gpu:99", &[], "GPU adapter"),
    ];
    for (device, arguments, cause) in cases {
        let output = run(DIGITS, device, &[arguments, &["--out", text(&out)]].concat());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains(cause),
            "{arguments:?}: {message}"
        );
        assert!(output.stdout.is_empty() && !out.exists(), "{arguments:?}");
    }
}

#[test]
fn pinn_solves_its_problem_and_draws_it() {
    const PINN: &str = "pinn-under-test";
    let folder = tempdir().unwrap();
    let out = folder.path().join("pinn.svg");
    let printed = succeed(PINN, &Device::cpu(), &["--out", text(&out)]);
    assert!(number_after("relative error ", &printed) < 1e-3, "{printed}");
    let picture = std::fs::read_to_string(&out).unwrap();
    assert!(picture.starts_with("<svg ") && picture.matches("<rect x=").count() > 3 * 64 * 64);

    let refused = run(PINN, "cpu", &["--out", "no/such/folder/pinn.svg"]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("cannot write no/such/folder"));
    assert!(!refused.status.success() && refused.stdout.is_empty());
}

/// What an example that draws a chart prints. It must also refuse a picture that it cannot write, before its work.
fn draw(program: &str, device: &Device, arguments: &[&str]) -> String {
    let folder = tempdir().unwrap();
    let out = folder.path().join("chart.svg");
    let printed = succeed(program, device, &[arguments, &["--out", text(&out)]].concat());
    let picture = std::fs::read_to_string(&out).unwrap();
    assert!(
        picture.starts_with("<svg ") && picture.contains("<polyline") && !picture.contains("NaN")
    );

    let refused = run(program, "cpu", &["--out", "no/such/folder/chart.svg"]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("cannot write no/such/folder"));
    assert!(!refused.status.success() && refused.stdout.is_empty());
    printed
}

#[test]
fn science_gp_learns_the_period_and_the_noise() {
    for device in devices::both().iter().filter(|device| !devices::is_software(device)) {
        let printed = draw("gp-under-test", device, &[]);
        assert!((number_after("period ", &printed) / 1.7 - 1.0).abs() < 0.02, "{printed}");
        assert!((number_after("noise ", &printed) / 0.15 - 1.0).abs() < 0.2, "{printed}");
    }
}

#[test]
fn science_fno_learns_burgers_equation() {
    for device in devices::both().iter().filter(|device| !devices::is_software(device)) {
        let printed = draw("fno-under-test", device, &["--steps", "400"]);
        assert!(number_after("relative error ", &printed) < 0.05, "{printed}");
    }
}

#[test]
fn custom_kernel_checks_its_op_or_says_that_it_needs_a_gpu() {
    const CUSTOM_KERNEL: &str = "custom-kernel-under-test";
    let Some(gpu) = devices::both().into_iter().nth(1) else {
        let refused = run(CUSTOM_KERNEL, "auto", &[]);
        return assert!(String::from_utf8_lossy(&refused.stderr).contains("no GPU adapter"));
    };
    let printed = succeed(CUSTOM_KERNEL, &gpu, &[]);
    assert!(number_after("values differ from plain ops' by ", &printed) < 1e-5, "{printed}");
    assert!(number_after("gradients under vmap differ by ", &printed) < 1e-4, "{printed}");
    assert!(printed.contains("gradcheck passed"), "{printed}");
}
