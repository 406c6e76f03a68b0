//! What only a device of the test's own, with its insides in reach, can show.

#[cfg(not(target_family = "wasm"))]
mod compilation;
mod pairs;
mod watchdog;

use super::Gpu;
use super::kernels::testing::open;
use super::runtime::Context;
use crate::Device;

fn device() -> Option<&'static Device> {
    open().map(keep_open)
}

/// It stays open, as the library's own devices do.
fn keep_open(context: Context) -> &'static Device {
    Box::leak(Box::new(Device::new(Gpu(context))))
}
