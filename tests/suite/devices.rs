//! The devices that tests run on.

use std::io::Write;
use std::sync::LazyLock;

use tapegrad::Device;

/// Lavapipe, Windows's WARP and SwiftShader run on the CPU, and take long to compile a shader.
/// `TAPEGRAD_SOFTWARE_GPU=1` says the same of an adapter that goes by another name.
#[allow(dead_code, reason = "each test binary includes this file, and not all of them ask")]
pub fn is_software(device: &Device) -> bool {
    let names = ["llvmpipe", "basic render driver", "swiftshader"];
    let is_declared = std::env::var_os("TAPEGRAD_SOFTWARE_GPU").is_some_and(|value| value == "1");
    let own = device.name().to_lowercase();
    device.is_gpu() && (is_declared || names.iter().any(|name| own.contains(name)))
}

/// The CPU, and the best GPU adapter if there is one. `TAPEGRAD_REQUIRE_GPU=1` insists on it.
pub fn both() -> Vec<Device> {
    static GPU: LazyLock<tapegrad::Result<Device>> = LazyLock::new(|| {
        let gpu = Device::gpu();
        // Straight to the stream, since the harness hides what a passing test prints.
        _ = match &gpu {
            Ok(gpu) => writeln!(std::io::stderr(), "GPU tests run on {gpu}"),
            Err(error) => writeln!(std::io::stderr(), "GPU tests are NOT run: {error}"),
        };
        gpu
    });
    if let Err(error) = &*GPU {
        let is_required =
            std::env::var_os("TAPEGRAD_REQUIRE_GPU").is_some_and(|value| value == "1");
        assert!(!is_required, "TAPEGRAD_REQUIRE_GPU=1, but {error}");
    }
    [Device::cpu()].into_iter().chain(GPU.iter().cloned()).collect()
}
