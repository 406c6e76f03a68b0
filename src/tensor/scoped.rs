//! Settings that hold for a scope on one thread.

use std::cell::Cell;
use std::thread::LocalKey;

use crate::Precision;

thread_local! {
    static PRECISION: Cell<Precision> = const { Cell::new(Precision::F32) };
}

/// Runs `body` with matmuls recorded at `precision`, on this thread.
///
/// An op keeps its precision, and its backward pass inherits it, even outside the scope.
pub fn with_precision<R>(precision: Precision, body: impl FnOnce() -> R) -> R {
    scoped(&PRECISION, precision, body)
}

pub(crate) fn precision() -> Precision {
    PRECISION.get()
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
