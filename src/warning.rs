//! Telling the user of something that is allowed, but is probably a mistake.

use std::collections::BTreeSet;
use std::fmt::Display;

use parking_lot::Mutex;

use crate::platform;

/// `log` prints nothing until a program installs a logger, so without one each text goes to stderr or the console, once.
pub(crate) fn warn(message: impl Display) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if log::log_enabled!(log::Level::Warn) {
        log::warn!("{message}");
    } else if PRINTED.lock().insert(message.to_string()) {
        platform::print_warning(&format!("tapegrad: {message}"));
    }
}
