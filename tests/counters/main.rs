//! Tests that read a device's counters. They have a process of their own, and take turns in it.

// They measure and start processes.
#![cfg(not(target_family = "wasm"))]

mod caches;
#[cfg(feature = "wgpu-31")]
mod closing;
mod decoding;
#[path = "../suite/devices.rs"]
mod devices;
mod dispatches;
mod endurance;
mod exhaustion;
#[cfg(unix)]
mod forks;
mod growth;
mod loading;
mod loops;
mod memory;
mod mixed;
mod processes;
mod replacing;
mod science;
mod sparse;
mod spatial;
mod tapes;
mod vocabulary;

use std::sync::{Mutex, PoisonError};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tapegrad::prelude::*;

#[global_allocator]
static HOST: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;

/// What Rust code has allocated and not freed.
fn host_bytes() -> usize {
    let host = HOST.stats();
    // The two are read one after the other, while other threads go on.
    host.bytes_allocated.saturating_sub(host.bytes_deallocated)
}

fn on_each_device(test: impl Fn(&Device, &Generator)) {
    in_turn(devices::both, test);
}

/// For what the engine does above the back ends, where that takes too many kernels for a software adapter.
fn on_the_cpu(test: impl Fn(&Device, &Generator)) {
    in_turn(|| [Device::cpu()], test);
}

fn in_turn<D: IntoIterator<Item = Device>>(devices: fn() -> D, test: impl Fn(&Device, &Generator)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    for device in devices() {
        test(&device, &Generator::new(0, &device));
        // Work in flight holds buffers, which the next test would count.
        device.sync().unwrap();
    }
}

/// The kernels that it takes to compute what `work` returns.
fn dispatches<T>(device: &Device, work: impl FnOnce() -> T) -> u64 {
    device.sync().unwrap();
    let before = device.stats().dispatches;
    let _held = work();
    device.sync().unwrap();
    device.stats().dispatches - before
}

/// The name of each kernel of the plans that it takes, such as `matmul+add [4, 8]`.
fn kernels<T>(device: &Device, work: impl FnOnce() -> T) -> Vec<String> {
    let plans = device.profile(work).1.describe_plans();
    let names = plans.lines().filter_map(|line| line.strip_prefix("  "));
    names.filter(|name| !name.starts_with(' ')).map(String::from).collect()
}

fn count_named(kernels: &[String], part: &str) -> usize {
    kernels.iter().filter(|name| name.contains(part)).count()
}

/// How far the bytes in use rise above their start while `work` and what it returns run.
fn peak_growth<T>(device: &Device, work: impl FnOnce() -> T) -> u64 {
    device.sync().unwrap();
    device.reset_peak_bytes();
    let before = device.stats().live_bytes;
    let _held = work();
    device.sync().unwrap();
    device.stats().peak_bytes - before
}
