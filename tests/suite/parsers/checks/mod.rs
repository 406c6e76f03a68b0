//! What must hold of each parser on any bytes at all. `fuzz/` includes this module too.

mod archives;
mod arrays;
mod checkpoint;
mod config;
mod einsum;
mod families;
mod index;

use std::path::Path;

use tapegrad::Tensor;

use crate::support::doubles;

pub struct Target {
    pub name: &'static str,
    /// Inputs that must be accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics at a fault, and otherwise tells whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

pub fn target(name: &str) -> Option<Target> {
    [
        Target { name: "einsum", seeds: einsum::seeds, check: einsum::check },
        Target { name: "arrays", seeds: arrays::seeds, check: arrays::check },
        Target { name: "archives", seeds: archives::seeds, check: archives::check },
        Target { name: "families", seeds: families::seeds, check: families::check },
        Target { name: "config", seeds: config::seeds, check: config::check },
        Target { name: "index", seeds: index::seeds, check: index::check },
        Target { name: "checkpoint", seeds: checkpoint::seeds, check: checkpoint::check },
    ]
    .into_iter()
    .find(|target| target.name == name)
}

/// A refusal names its file, and passes none of the file's control characters to the terminal.
fn expect_clear(refusal: &impl ToString, place: &Path) {
    let message = refusal.to_string();
    assert!(message.contains(place.to_str().unwrap()), "{message:?} lacks its path");
    assert!(!message.contains(char::is_control), "{message:?} has a control character");
    assert!(!message.contains("out of memory"), "{message:?} follows an attempt to allocate");
}

/// A tensor's shape and values, such that NaN equals NaN.
fn contents(tensor: &Tensor) -> (Vec<usize>, Vec<Option<f64>>) {
    let values = doubles(tensor).into_iter().map(|x| (!x.is_nan()).then_some(x));
    (tensor.shape().into(), values.collect())
}

/// Few edits of a header would get past the length that precedes it. So an input that begins with
/// `{` is a header, a line break and the data, and `length` gives what belongs before those.
fn framed(input: &[u8], length: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    match input.iter().position(|&byte| byte == b'\n').filter(|_| input.starts_with(b"{")) {
        Some(end) => [&length(end + 1), input].concat(),
        None => input.into(),
    }
}
