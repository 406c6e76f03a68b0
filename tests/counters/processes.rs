//! What takes a process of its own to see: variables, the cache on disk, and exits.

use std::path::Path;
use std::process::{Command, Output};
use std::sync::mpsc;

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::{dispatches, on_each_device};

const CHILD: &str = "TAPEGRAD_TEST_CHILD";

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Runs the test `name` in a process of its own, with more variables set.
fn run_in_a_child(name: &str, variables: &[(&str, &Path)]) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--show-output"]).env(CHILD, "1");
    command.envs(variables.iter().copied()).output().unwrap()
}

/// [`run_in_a_child`], which must succeed. Returns its report.
pub fn passes_in_a_child(name: &str, variables: &[(&str, &Path)]) -> String {
    let output = run_in_a_child(name, variables);
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}: {report}", output.status);
    report.into_owned()
}

/// One of the sizes that Linux gives for this process.
pub fn status_bytes(name: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|letter: char| !letter.is_numeric()).parse::<u64>().unwrap() << 10
}

#[test]
fn pipelines_persist_and_a_bad_cache_costs_only_time() {
    if is_child() {
        return on_each_device(|device, _| {
            assert_eq!((Tensor::ones([3], device) * 2).sum(..).item::<f32>().unwrap(), 6.0);
        });
    }
    let name = "processes::pipelines_persist_and_a_bad_cache_costs_only_time";
    let run_in = |folder: &Path| passes_in_a_child(name, &[("TAPEGRAD_CACHE_DIR", folder)]);
    let folder = tempfile::tempdir().unwrap();
    run_in(folder.path());
    let files =
        Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    let on_vulkan = crate::devices::both().iter().any(|device| device.name().ends_with("(Vulkan)"));
    assert_eq!(files.len(), usize::from(on_vulkan));
    for file in files {
        let whole = std::fs::read(&file).unwrap();
        run_in(folder.path());
        for damaged in [&whole[..whole.len() / 2], &[], &vec![0xa5; whole.len()]] {
            std::fs::write(&file, damaged).unwrap();
            run_in(folder.path());
            // A driver's data need not be the same, nor as long, from one compilation to the next.
            let anew = std::fs::read(&file).unwrap();
            let (data, &checksum) = anew.split_last_chunk().expect("it is written anew");
            assert!(!data.is_empty() && crc32fast::hash(data) == u32::from_le_bytes(checksum));
        }
        // Not even root can make a folder inside a file.
        run_in(&file.join("below"));
    }
}

#[test]
fn a_variable_turns_fusion_off() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([4], rng);
        assert_eq!(dispatches(device, || x.exp() + 1), if is_child() { 2 } else { 1 });
    });
    if !is_child() {
        passes_in_a_child(
            "processes::a_variable_turns_fusion_off",
            &[("TAPEGRAD_FUSION", Path::new("0"))],
        );
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    const DIGEST: &str = "digest: ";
    if is_child() {
        let rng = Generator::new(0, &Device::cpu());
        let (layer, x) = (nn::Linear::new(600, 200, &rng), Tensor::randn([400, 600], &rng));
        let gradients = layer.forward(&x).softmax(1).square().sum(..).backward();
        let values = layer
            .parameters()
            .into_iter()
            .flat_map(|param| gradients[&param].to_vec::<f32>().unwrap());
        return println!(
            "{DIGEST}{}",
            crc32fast::hash(&Vec::from_iter(values.flat_map(f32::to_ne_bytes)))
        );
    }
    let [alone, shared] = ["1", "5"].map(|threads| {
        let name = "processes::the_number_of_threads_changes_no_bit";
        let report = passes_in_a_child(name, &[("RAYON_NUM_THREADS", Path::new(threads))]);
        report.split_once(DIGEST).unwrap().1.lines().next().unwrap().to_owned()
    });
    assert_eq!(alone, shared);
}

#[test]
fn a_process_exits_cleanly_with_work_under_way() {
    const THREADS: &str = "TAPEGRAD_TEST_THREADS";
    const STATUS: i32 = 42;
    let Ok(threads) = std::env::var(THREADS) else {
        let name = "processes::a_process_exits_cleanly_with_work_under_way";
        // With no cache, the driver is still compiling when the end comes.
        let caches = [("TAPEGRAD_CACHE_DIR", ""), ("MESA_SHADER_CACHE_DISABLE", "true")];
        for threads in ["0", "1", "16", "0", "1", "16"] {
            let variables = [caches[0], caches[1], (THREADS, threads)];
            let output =
                run_in_a_child(name, &variables.map(|(name, value)| (name, value.as_ref())));
            assert_eq!(output.status.code(), Some(STATUS), "with {threads} threads: {output:?}");
            assert!(!String::from_utf8_lossy(&output.stderr).contains("panicked"), "{output:?}");
        }
        return;
    };
    // Each length is a new shader.
    let work = |device: &Device, length: usize| {
        let start = Tensor::from_slice(&[1.0f32; 1000], [1000], device);
        let _held = (0..20).fold(start, |x, _| (0..length).fold(x, |x, _| x.sin()).softmax(0));
        device.flush();
    };
    let (device, (sender, started)) = (crate::devices::both().pop().unwrap(), mpsc::channel());
    for thread in 0..threads.parse().unwrap() {
        let (device, sender) = (device.clone(), sender.clone());
        std::thread::spawn(move || {
            for round in 0.. {
                work(&device, 1 + (thread + round) % 8);
                _ = sender.send(());
            }
        });
    }
    drop(sender);
    started.iter().take(2).for_each(drop);
    if threads == "0" {
        work(&device, 1);
    }
    std::process::exit(STATUS);
}

/// On the CPU the weights themselves are on the host, so they are left out of the count.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs Linux's /proc")]
fn loading_holds_about_one_tensor_on_the_host() {
    const FILE: &str = "TAPEGRAD_TEST_WEIGHTS";
    const TENSOR_KIB: u64 = 4096;
    let model = [(); 32].map(|()| Param::new(Tensor::zeros([1 << 20], &Device::cpu())));
    let Some(path) = std::env::var_os(FILE) else {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        on_each_device(|device, _| {
            if !device.is_gpu() {
                model.cast_to(DType::BF16);
                model.save_safetensors(&path).unwrap();
            }
        });
        passes_in_a_child(
            "processes::loading_holds_about_one_tensor_on_the_host",
            &[(FILE, &path)],
        );
        return;
    };
    // Without the pages of this program's code, which vary by megabytes from run to run.
    let peak_kib = || (status_bytes("VmHWM") - status_bytes("RssFile")) >> 10;
    let before = peak_kib();
    model.load_safetensors(path).unwrap();
    let growth = peak_kib() - before;
    assert!((31 * TENSOR_KIB..34 * TENSOR_KIB + 1024).contains(&growth), "{growth} KiB");
}
