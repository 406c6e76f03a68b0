//! Devices, generators and the settings that `with` holds.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tapegrad::autograd::Randomness;
use tapegrad::{ContextGuard, DType, Device, Generator, GpuOptions, Precision, Profile, Tensor};

use crate::argument::choose;
use crate::call::interruptibly;
use crate::callback::Callback;
use crate::failure::{Result, require};
use crate::handle::{Held, hold};

/// The GPUs that are open, with their numbers.
static ADAPTERS: Mutex<Vec<(usize, Device)>> = Mutex::new(Vec::new());

pub fn adapter_of(device: &Device) -> Option<usize> {
    ADAPTERS.lock().iter().find(|(_, known)| known == device).map(|&(adapter, _)| adapter)
}

fn open_gpu(adapter: usize) -> Result<Device> {
    let device = GpuOptions::new().adapter(adapter).open()?;
    if adapter_of(&device).is_none() {
        ADAPTERS.lock().push((adapter, device.clone()));
    }
    Ok(device)
}

thread_local! {
    /// They cannot leave their thread, so Python holds only their numbers.
    static GUARDS: RefCell<FxHashMap<u64, ContextGuard>> = RefCell::default();
}

fn keep(guard: ContextGuard) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    GUARDS.with_borrow_mut(|guards| guards.insert(number, guard));
    number
}

functions! { PRIMITIVES:
    /// The GPU of this number, or else the CPU.
    fn open_device(adapter: Option<usize>) -> Held<Device> {
        hold(adapter.map_or_else(|| Ok(Device::cpu()), open_gpu)?)
    }

    /// The number of the GPU that `Device::auto` takes, if it takes one.
    fn best_adapter() -> Option<usize> {
        let best = Device::auto()?;
        let choice = std::env::var("TAPEGRAD_DEVICE").unwrap_or_default();
        let named = choice.trim().split_once(':').and_then(|(_, number)| number.parse().ok());
        best.is_gpu().then(|| named.unwrap_or(0))
    }

    fn device_name(device: Device) -> String { device.name().into() }
    fn flush(device: Device) -> () { device.flush() }
    fn synchronize(device: Device) -> () { interruptibly(|| device.sync())? }
    fn empty_cache(device: Device) -> () { device.empty_cache() }
    fn reset_peak_bytes(device: Device) -> () { device.reset_peak_bytes() }
    fn set_memory_budget(device: Device, bytes: Option<u64>) -> () {
        device.set_memory_budget(bytes)
    }

    fn stats(device: Device) -> Vec<(String, u64)> {
        let stats = device.stats();
        let counts = [
            ("live_bytes", stats.live_bytes),
            ("peak_bytes", stats.peak_bytes),
            ("idle_bytes", stats.idle_bytes),
            ("buffers_created", stats.buffers_created),
            ("dispatches", stats.dispatches),
            ("plans_built", stats.plans_built),
            ("pipelines_compiled", stats.pipelines_compiled),
            ("live_pipelines", stats.live_pipelines),
        ];
        counts.map(|(name, count)| (name.into(), count)).into()
    }

    fn profile(device: Device, work: Callback) -> Held<Profile> {
        hold(device.profile(|| work.call::<()>(())).1)
    }
    fn profile_table(profile: Held<Profile>) -> String { profile.to_string() }
    fn save_chrome_trace(profile: Held<Profile>, path: PathBuf) -> () {
        profile.save_chrome_trace(path)?
    }

    /// Epsilon, the least and the greatest value, and the least normal one.
    fn finfo(dtype: DType) -> (f64, f64, f64, f64) {
        let info = dtype.finfo();
        (info.eps, info.min, info.max, info.tiny)
    }

    fn iinfo(dtype: DType) -> (i64, i64) { (dtype.iinfo().min, dtype.iinfo().max) }

    fn new_generator() -> Held<Generator> { hold(Generator::new(0, &Device::cpu())) }
    fn generator_state(generator: Held<Generator>) -> (u64, u64) { generator.state().into() }
    fn set_generator_state(generator: Held<Generator>, state: (u64, u64)) -> () {
        generator.set_state(state.into())
    }

    /// Shows `message` at the user's line.
    fn warn(message: String) -> () { log::warn!(target: "tapegrad", "{message}") }

    fn is_grad_enabled() -> bool {
        (-Tensor::zeros([], &Device::cpu()).requires_grad()).is_tracked()
    }

    fn enter_grad_mode(is_enabled: bool) -> u64 {
        keep(if is_enabled { ContextGuard::enable_grad() } else { ContextGuard::no_grad() })
    }

    fn enter_fusion(enabled: bool) -> u64 { keep(ContextGuard::fusion(enabled)) }

    fn enter_precision(name: String) -> u64 {
        use Precision::*;
        let known = [
            ("strict", Strict),
            ("float32", F32),
            ("fast", Fast),
            ("mixed", Mixed),
            ("mixed_bfloat16", MixedBf16),
        ];
        keep(ContextGuard::precision(choose("precision", &name, &known)?))
    }

    fn enter_randomness(name: String) -> u64 {
        use Randomness::*;
        let known = [("auto", Auto), ("different", Different), ("same", Same)];
        keep(ContextGuard::randomness(choose("randomness", &name, &known)?))
    }

    fn exit_context(guard: u64) -> () {
        let guard = GUARDS.with_borrow_mut(|guards| guards.remove(&guard));
        require(guard.is_some(), "a `with` block must end on the thread that began it")?
    }
}
