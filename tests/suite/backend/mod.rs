//! The kernels of each back end, and the devices that run them.

#[cfg(feature = "wgpu-31")]
mod application;
mod attention;
mod attention_options;
#[cfg_attr(target_family = "wasm", expect(dead_code, reason = "there `web/tests` calls them"))]
mod infinities;
mod matmul;
mod numerics;
mod selection;
mod sizes;
mod spatial;
