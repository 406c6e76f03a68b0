//! What the tests share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use tapegrad::prelude::*;
use tapegrad::{GpuOptions, PanicKind, io};

pub use crate::devices::{both, is_software};

/// The GPU, if there is one, under WebGPU's default limits.
pub fn weakest_gpu() -> Option<Device> {
    both().get(1).map(|_| GpuOptions::new().webgpu_limits(true).open().unwrap())
}

/// A file that `scripts/fixtures.py` wrote.
pub fn fixture(name: &str, device: &Device) -> BTreeMap<String, Tensor> {
    io::load(format!("tests/fixtures/{name}.safetensors"), device).unwrap()
}

pub fn vector(values: &[f32], device: &Device) -> Tensor {
    Tensor::from_slice(values, [values.len()], device)
}

/// Suspends the whole stack until `future` ends. That lets tests that were written to block run in a browser.
#[cfg(target_family = "wasm")]
#[allow(deprecated, reason = "wasm-bindgen marks JSPI so while it is experimental")]
pub fn wait<T: 'static>(future: impl Future<Output = T> + 'static) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    let promise = wasm_bindgen_futures::future_to_promise(async move {
        sender.send(future.await).unwrap();
        Ok(true.into())
    });
    js_sys::futures::jspi_block_on_promise(&promise).unwrap();
    receiver.try_recv().unwrap()
}

pub fn read(tensor: &Tensor) -> Vec<f32> {
    #[cfg(target_family = "wasm")]
    let tensor = on_cpu(tensor);
    tensor.to_vec().unwrap()
}

#[cfg(not(target_family = "wasm"))]
pub fn on_cpu(tensor: &Tensor) -> Tensor {
    tensor.detach().to_device(&Device::cpu())
}

#[cfg(target_family = "wasm")]
pub fn on_cpu(tensor: &Tensor) -> Tensor {
    let bytes = wait(io::to_bytes_async([("x", tensor.detach())])).unwrap();
    io::load_bytes(&bytes, &Device::cpu()).unwrap()["x"].clone()
}

/// With the parts of complex values along a last axis.
pub fn as_reals(tensor: &Tensor) -> Tensor {
    if tensor.dtype().is_complex() { tensor.view_as_real() } else { tensor.clone() }
}

pub fn has_gradients(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() || tensor.dtype().is_complex()
}

pub fn in_f64(tensor: &Tensor) -> Tensor {
    as_reals(&on_cpu(tensor)).to_dtype(DType::F64)
}

pub fn doubles(tensor: &Tensor) -> Vec<f64> {
    in_f64(tensor).to_vec().unwrap()
}

/// The values of every parameter, one after another.
pub fn all_values(module: &impl Module) -> Vec<f64> {
    module.parameters().iter().flat_map(|param| doubles(&param.value())).collect()
}

/// NaN and infinities must be met exactly.
pub fn is_within(actual: f64, expected: f64, allowed: f64) -> bool {
    match expected.is_finite() {
        true => (actual - expected).abs() <= allowed,
        false => actual == expected || actual.is_nan() && expected.is_nan(),
    }
}

/// No element may be off by more than `tolerance` times the largest finite one that is expected.
#[track_caller]
pub fn assert_near(actual: &[f64], expected: &[f64], tolerance: f64, context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    let largest = expected.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            is_within(actual, expected, tolerance * largest),
            "{context}: element {index} is {actual}, not {expected}"
        );
    }
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64, context: &str) {
    let context = format!("{context} on {}", actual.device());
    assert_eq!(actual.shape(), expected.shape(), "{context}");
    assert_near(&doubles(actual), &doubles(expected), tolerance, &context);
}

#[track_caller]
pub fn assert_values(actual: &Tensor, expected: &[f64], tolerance: f64) {
    assert_near(&doubles(actual), expected, tolerance, actual.device().name());
}

#[track_caller]
pub fn assert_fails<T>(result: tapegrad::Result<T>, cause: &str) {
    let message =
        result.err().unwrap_or_else(|| panic!("no error, where {cause:?} was due")).to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

pub struct Panic {
    pub message: String,
    /// `file:line:`
    pub place: String,
    pub kind: Option<PanicKind>,
}

/// Runs `body`, and returns its panic instead of printing it.
pub fn caught<T>(body: impl FnOnce() -> T) -> Result<T, Panic> {
    thread_local! {
        static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
        static LAST: Cell<Option<Panic>> = const { Cell::new(None) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let default = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                return default(info);
            }
            let place = info.location().map(|at| format!("{}:{}:", at.file(), at.line()));
            let message = info.payload_as_str().unwrap_or_default().into();
            let kind = PanicKind::of(info.payload());
            LAST.set(Some(Panic { message, place: place.unwrap_or_default(), kind }));
        }));
    });
    // In wasm a panic ends the program, so its message must come out.
    let was_catching = IS_CATCHING.replace(cfg!(panic = "unwind"));
    let outcome = catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(was_catching);
    outcome.map_err(|_| LAST.take().unwrap())
}

/// `mistake`, which is on the caller's line, must panic with `expected` and a kind, and blame that line.
#[track_caller]
pub fn refuses<T>(expected: &str, mistake: impl FnOnce() -> T) {
    let caller = std::panic::Location::caller();
    let here = format!("{}:{}:", caller.file(), caller.line());
    let Panic { message, place, kind } = caught(mistake).err().expect("a panic");
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(place == here || message.contains(&here), "{message:?} blames {place}, not {here}");
    assert!(kind.is_some(), "{message:?} has no kind");
}

/// The warnings that `body` gives on this thread.
fn warnings<T>(body: impl FnOnce() -> T) -> Vec<String> {
    thread_local! {
        static SEEN: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    }
    struct Listener;
    impl log::Log for Listener {
        fn enabled(&self, metadata: &log::Metadata) -> bool {
            metadata.target().starts_with("tapegrad")
        }

        fn log(&self, record: &log::Record) {
            if self.enabled(record.metadata()) {
                eprintln!("{}", record.args());
                SEEN.with_borrow_mut(|seen| seen.push(record.args().to_string()));
            }
        }

        fn flush(&self) {}
    }
    _ = log::set_logger(&Listener);
    log::set_max_level(log::LevelFilter::Warn);
    SEEN.take();
    body();
    SEEN.take()
}

/// `body` must give one warning, which has `expected`.
#[track_caller]
pub fn assert_warns<T>(expected: &str, body: impl FnOnce() -> T) {
    let warnings = warnings(body);
    assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{warnings:?}");
}

#[track_caller]
pub fn assert_quiet<T>(body: impl FnOnce() -> T) {
    assert_eq!(warnings(body), [""; 0]);
}
