//! Precision and fusion, which an op takes from the context as it is recorded.

use std::sync::LazyLock;

use super::context::{Field, Fusion, Override};
use crate::ir::Precision;
use crate::warning::warn;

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
    let _precision = Override::enter(precision);
    body()
}

pub(crate) fn precision() -> Precision {
    Precision::current()
}

/// Runs `body` with fusion on or off for the ops that it records, on this thread.
///
/// Without it every op runs its own kernels, and writes its result to a buffer of its own. A
/// backward pass records ops too, so call it inside the scope if it should count. The
/// environment variable `TAPEGRAD_FUSION=0` makes that the default.
pub fn with_fusion<R>(enabled: bool, body: impl FnOnce() -> R) -> R {
    let _fusion = Override::enter(Fusion(Some(enabled)));
    body()
}

pub(super) fn fusion() -> bool {
    Fusion::current().0.unwrap_or_else(|| *FUSION_BY_DEFAULT)
}
