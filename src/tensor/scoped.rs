//! Settings that hold for a scope on one thread.

use std::cell::Cell;
use std::sync::LazyLock;
use std::thread::LocalKey;

use crate::ir::Precision;
use crate::warning::warn;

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
            warn(format_args!("TAPEGRAD_FUSION is {other:?}, but must be 0 or 1; fusion stays on"));
            true
        }
    }
});

/// Runs `body` with its ops recorded at `precision`, on this thread.
///
/// An op keeps its precision, and its backward pass inherits it, even outside the scope.
pub fn with_precision<R>(precision: Precision, body: impl FnOnce() -> R) -> R {
    scoped(&PRECISION, precision, body)
}

pub(crate) fn enter_precision(precision: Precision) -> Scope<Precision> {
    Scope::enter(&PRECISION, precision)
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
    let _scope = Scope::enter(setting, value);
    body()
}

/// Lends the value of `setting` to `action`, if it has one. It has none meanwhile.
pub(crate) fn borrowed<T, R>(
    setting: &'static LocalKey<Cell<Option<T>>>,
    action: impl FnOnce(&mut T) -> R,
) -> Option<R> {
    let mut value = setting.take()?;
    let result = action(&mut value);
    setting.set(Some(value));
    Some(result)
}

/// [`scoped`] as a guard, for a function whose panics must name its caller, as no closure's do.
#[must_use]
pub(crate) struct Scope<T: 'static> {
    setting: &'static LocalKey<Cell<T>>,
    outer: Option<T>,
}

impl<T> Scope<T> {
    pub fn enter(setting: &'static LocalKey<Cell<T>>, value: T) -> Self {
        Self { setting, outer: Some(setting.replace(value)) }
    }
}

impl<T> Drop for Scope<T> {
    fn drop(&mut self) {
        if let Some(outer) = self.outer.take() {
            self.setting.set(outer);
        }
    }
}
