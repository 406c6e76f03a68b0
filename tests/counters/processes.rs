//! What takes a process of its own to see: variables, the cache on disk, and exits.

use std::path::Path;
use std::process::Command;

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::{dispatches, on_each_device};

const CHILD: &str = "TAPEGRAD_TEST_CHILD";

/// Runs the test `name` in a process of its own, with one more variable set, and returns its report.
fn passes_in_a_child(name: &str, variable: &str, value: &Path) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", name, "--show-output"])
        .env(CHILD, "1")
        .env(variable, value)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    report.into_owned()
}

#[test]
fn pipelines_persist_and_a_bad_cache_costs_only_time() {
    if std::env::var_os(CHILD).is_some() {
        return on_each_device(|device, _| {
            assert_eq!((Tensor::ones([3], device) * 2).sum(..).item::<f32>().unwrap(), 6.0);
        });
    }
    let name = "processes::pipelines_persist_and_a_bad_cache_costs_only_time";
    let run_in = |folder: &Path| passes_in_a_child(name, "TAPEGRAD_CACHE_DIR", folder);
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
    let is_child = std::env::var_os(CHILD).is_some();
    on_each_device(|device, rng| {
        let x = Tensor::randn([4], rng);
        assert_eq!(dispatches(device, || x.exp() + 1), if is_child { 2 } else { 1 });
    });
    if !is_child {
        passes_in_a_child(
            "processes::a_variable_turns_fusion_off",
            "TAPEGRAD_FUSION",
            Path::new("0"),
        );
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    const DIGEST: &str = "digest: ";
    if std::env::var_os(CHILD).is_some() {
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
        let report = passes_in_a_child(name, "RAYON_NUM_THREADS", Path::new(threads));
        report.split_once(DIGEST).unwrap().1.lines().next().unwrap().to_owned()
    });
    assert_eq!(alone, shared);
}

#[test]
fn a_process_exits_cleanly_with_work_under_way() {
    if std::env::var_os(CHILD).is_none() {
        let name = "processes::a_process_exits_cleanly_with_work_under_way";
        return (0..5)
            .for_each(|_| _ = passes_in_a_child(name, "TAPEGRAD_CACHE_DIR", Path::new("")));
    }
    for device in crate::devices::both() {
        let mut x = Tensor::ones([1000], &device);
        for round in 0..20 {
            x = (0..50).fold(x, |x, _| x.softmax(0));
            if round == 0 {
                assert!((x.sum(..).item::<f32>().unwrap() - 1.0).abs() < 1e-5);
            }
            device.flush();
        }
    }
}

/// On the CPU the weights themselves are on the host, so they are left out of the count.
#[test]
#[cfg(target_os = "linux")]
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
        passes_in_a_child("processes::loading_holds_about_one_tensor_on_the_host", FILE, &path);
        return;
    };
    let peak_kib = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    let before = peak_kib();
    model.load_safetensors(path).unwrap();
    let growth = peak_kib() - before;
    assert!((31 * TENSOR_KIB..35 * TENSOR_KIB).contains(&growth), "{growth} KiB");
}
