//! Settings that hold for a scope on one thread.

use std::cell::Cell;
use std::sync::LazyLock;
use std::thread::LocalKey;

use crate::Precision;

thread_local! {
    static PRECISION: Cell<Precision> = const { Cell::new(Precision::F32) };
    static FUSION: Cell<bool> = Cell::new(*FUSION_BY_DEFAULT);
}

static FUSION_BY_DEFAULT: LazyLock<bool> = LazyLock::new(|| {
    let choice = std::env::var_os("TAPEGRAD_FUSION").unwrap_or_default();
    match choice.to_string_lossy().trim().to_lowercase().as_str() {
        "" | "1" | "on" | "true" => true,
        "0" | "off" | "false" => false,
        other => {
            eprintln!(
                "tapegrad: TAPEGRAD_FUSION is {other:?}, but must be 0 or 1; fusion stays on"
            );
            true
        }
    }
});

/// Runs `body` with matmuls recorded at `precision`, on this thread.
///
/// An op keeps its precision, and its backward pass inherits it, even outside the scope.
pub fn with_precision<R>(precision: Precision, body: impl FnOnce() -> R) -> R {
    scoped(&PRECISION, precision, body)
}

pub(crate) fn precision() -> Precision {
    PRECISION.get()
}

/// Runs `body` with fusion on or off for the ops that it records, on this thread.
///
/// Without it every op runs its own kernels, and writes its result to a buffer of its own. A
/// backward pass records ops too, so call it inside the scope if it should count. The
/// environment variable `TAPEGRAD_FUSION=0` makes that the default.
pub fn with_fusion<R>(enabled: bool, body: impl FnOnce() -> R) -> R {
    scoped(&FUSION, enabled, body)
}

pub(super) fn fusion() -> bool {
    FUSION.get()
}

/// Runs `body` with `setting` at `value`, and restores it afterwards, even after a panic.
pub(crate) fn scoped<T, R>(
    setting: &'static LocalKey<Cell<T>>,
    value: T,
    body: impl FnOnce() -> R,
) -> R {
    struct Restore<T: 'static>(&'static LocalKey<Cell<T>>, Option<T>);

    impl<T> Drop for Restore<T> {
        fn drop(&mut self) {
            if let Some(outer) = self.1.take() {
                self.0.set(outer);
            }
        }
    }

    let _restore = Restore(setting, Some(setting.replace(value)));
    body()
}
