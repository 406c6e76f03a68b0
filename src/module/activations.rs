//! Capturing the values inside a model.

use std::collections::BTreeMap;

use super::visit::{Module, Paths, module_paths};
use crate::autograd::Tensor;
use crate::tensor::Scope;

struct Capture {
    paths: Paths,
    found: BTreeMap<String, Vec<Tensor>>,
}

/// Runs `body`, and also returns what the parts of `model` [`expose`] meanwhile on this thread.
///
/// A key is the part's path and the value's name, and has a tensor for each call. Each layer of
/// [`nn`](crate::nn) exposes its `output`. The tensors keep their history. To use it with `vmap`,
/// call it inside, and return what it captures.
///
/// ```
/// use tapegrad::autograd::capture;
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let (block, x) = (nn::SwiGlu::new(4, 16, &rng), Tensor::randn([3, 4], &rng));
/// let (_y, activations) = capture(&block, || block.forward(&x));
/// assert_eq!(activations["gate.output"][0].shape(), [3, 16]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub fn capture<R>(
    model: &(impl Module + ?Sized),
    body: impl FnOnce() -> R,
) -> (R, BTreeMap<String, Vec<Tensor>>) {
    let scope = Scope::enter(Capture { paths: module_paths(model), found: BTreeMap::new() });
    (body(), scope.exit().found)
}

/// Whether some [`capture`] would see what `module` exposes.
pub(crate) fn is_captured(module: &(impl Module + ?Sized)) -> bool {
    let sees = |capture: &Capture| capture.paths.contains_key(&module.__place());
    Scope::all().iter().any(|capture| sees(&capture.borrow()))
}

/// Returns `value`, and shows it under `name` to any [`capture`] of a model that `module` is part of.
///
/// Call it in a forward pass: `let hidden = expose(self, "hidden", x.tanh());`.
#[track_caller]
pub fn expose(module: &(impl Module + ?Sized), name: &str, value: Tensor) -> Tensor {
    for capture in Scope::<Capture>::all() {
        let mut capture = capture.borrow_mut();
        let key = match capture.paths.get(&module.__place()) {
            None => continue,
            Some(None) => mistake!(
                Usage,
                "expose: the model has several parts of this type, which has no size to tell them \
                 apart by; give it a field"
            ),
            Some(Some(path)) if path.is_empty() => name.into(),
            Some(Some(path)) => format!("{path}.{name}"),
        };
        capture.found.entry(key).or_default().push(value.clone());
    }
    value
}
