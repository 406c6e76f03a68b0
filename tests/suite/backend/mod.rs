//! The kernels of each back end, and the devices that run them.

#[cfg(feature = "wgpu-31")]
mod application;
mod attention;
mod infinities;
mod matmul;
mod numerics;
mod sizes;
