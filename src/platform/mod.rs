//! All that differs between an operating system and a browser: threads, clocks, files, the end of the
//! process, and how wgpu reports errors. `native` and `web` each provide the names below.

#[cfg_attr(any(windows, target_os = "linux"), path = "bf16/vulkan.rs")]
#[cfg_attr(not(any(windows, target_os = "linux")), path = "bf16/absent.rs")]
pub(crate) mod bf16;
#[cfg(not(target_family = "wasm"))]
mod native;
#[cfg(target_family = "wasm")]
mod web;

pub(crate) use self::host::{
    HAS_THREADS, Instant, SystemTime, block_on, exit, files, gpu, print_warning, threads,
};
#[cfg(not(target_family = "wasm"))]
use self::native as host;
#[cfg(target_family = "wasm")]
use self::web as host;
