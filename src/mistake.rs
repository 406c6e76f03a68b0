//! Panics for a programmer's mistakes, and their kinds. A check of our own invariants is a plain `assert!`.
//!
//! The payload must stay a string, for the default hook and for callers who downcast it. So each
//! thread notes the kind of its latest mistake, with enough to recognise that payload again.

use std::any::Any;
use std::cell::RefCell;
use std::fmt::Arguments;
use std::panic::panic_any;

/// `panic!`, with a [`PanicKind`]: `mistake!(Index, "{op}: axis {axis} is out of range")`.
macro_rules! mistake {
    ($kind:ident, $($message:tt)+) => {
        $crate::PanicKind::$kind.raise(format_args!($($message)+))
    };
}

/// Defines an `assert!` for each kind, as in `check_shape!(a == b, "{op}: the shapes differ")`.
/// `$d` is a dollar sign, which a nested macro cannot write itself.
macro_rules! define_checks {
    ($d:tt $($name:ident: $kind:ident),+) => {$(
        macro_rules! $name {
            ($d holds:expr, $d($d message:tt)+) => {
                if let false = $d holds {
                    mistake!($kind, $d($d message)+)
                }
            };
        }
    )+};
}
define_checks!($ check_shape: Shape, check_dtype: DType, check_device: Device);
define_checks!($ check_index: Index, check_value: Value, check_usage: Usage);

/// The kind of mistake in a program that made tapegrad panic. See [`PanicKind::of`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PanicKind {
    /// A shape does not fit the op, or another shape.
    Shape,
    /// A dtype does not fit the op, another dtype or the device.
    DType,
    /// A tensor or a generator is on the wrong device.
    Device,
    /// An axis or a position is out of range, or there are too many of them.
    Index,
    /// Another argument has a value that is not allowed, such as a negative learning rate.
    Value,
    /// The call is not allowed at this point, such as a second `backward` over a released tape.
    Usage,
}

/// A string's address, capacity and text, which tell a payload from a copy of it.
type Identity = (*const u8, usize, String);

thread_local! {
    static LATEST: RefCell<Option<(Identity, PanicKind)>> = const { RefCell::new(None) };
}

impl PanicKind {
    /// The kind of the panic with this payload, from `catch_unwind` or inside a panic hook.
    ///
    /// It is `None` for any other panic: your own, or a bug in tapegrad. Ask on the thread that
    /// panicked, before its next mistake.
    pub fn of(payload: &(dyn Any + Send)) -> Option<Self> {
        let identity = identity(payload)?;
        let latest = LATEST.try_with(|latest| latest.borrow().clone()).ok()??;
        (latest.0 == identity).then_some(latest.1)
    }

    /// Makes this the kind of `payload` on this thread.
    pub(crate) fn attach(self, payload: &(dyn Any + Send)) {
        // The note may be gone already, if this runs in another thread-local's destructor.
        _ = LATEST.try_with(|latest| latest.replace(identity(payload).map(|id| (id, self))));
    }

    /// Panics with the payload and the location that `panic!` would have.
    #[cold]
    #[track_caller]
    pub(crate) fn raise(self, message: Arguments<'_>) -> ! {
        if let Some(literal) = message.as_str() {
            self.attach(&literal);
            panic_any(literal);
        }
        let mut text = message.to_string();
        // A later panic may reuse the address and the text, but `panic!` never leaves this much room.
        text.reserve_exact(2 * text.len() + 16);
        self.attach(&text);
        panic_any(text)
    }
}

fn identity(payload: &(dyn Any + Send)) -> Option<Identity> {
    // `&payload`, written for `&*payload`, coerces the box itself to `Any`.
    if let Some(boxed) = payload.downcast_ref::<Box<dyn Any + Send>>() {
        return identity(&**boxed);
    }
    match payload.downcast_ref::<String>() {
        Some(text) => Some((text.as_ptr(), text.capacity(), text.clone())),
        None => payload.downcast_ref::<&str>().map(|&text| (text.as_ptr(), 0, text.into())),
    }
}
