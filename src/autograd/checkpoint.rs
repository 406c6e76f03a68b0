//! Activation checkpointing.

use std::sync::{Arc, Weak};

use super::node::Node;
use super::recording;
use crate::tensor::{JobTracer, Scope};

/// The nodes made since a checkpoint began.
struct Nodes(Vec<Weak<Node>>);

pub(super) fn note(node: &Arc<Node>) {
    Scope::with_innermost(|Nodes(nodes)| nodes.push(Arc::downgrade(node)));
}

/// Runs `body`, but keeps nothing that it computes for the backward pass, which computes those values
/// again when it gets there.
///
/// `body` runs once. What is replayed is the kernels that it recorded on this thread, so it may
/// borrow a model and have side effects, and dropout has the same masks. Gradients have the same
/// bits as without it. Checkpoints nest, and work under every transform.
///
/// ```
/// use tapegrad::autograd::checkpoint;
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let blocks = [(); 6].map(|()| nn::SwiGlu::new(8, 32, &rng));
/// let mut x = Tensor::randn([4, 8], &rng);
/// for block in &blocks {
///     x = checkpoint(|| &x + block.forward(&x).dropout(0.1, &rng));
/// }
/// let grads = x.sum(..).backward();
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub fn checkpoint<R>(body: impl FnOnce() -> R) -> R {
    // `gradcheck` holds every value anyway, and knows each by its identity, which a replay changes.
    if recording::is_active() {
        return body();
    }
    let tracer = JobTracer::begin();
    let scope = Scope::enter(Nodes(Vec::new()));
    let result = body();
    let nodes = Vec::from_iter(scope.exit().0.iter().filter_map(Weak::upgrade));
    tracer.end(|evict| {
        for rule in nodes.iter().filter_map(|node| node.rule()) {
            if let Some(saved) = &mut *rule.saved.lock() {
                saved.replace_arrays(evict);
                saved.is_checkpointed = true;
            }
        }
    });
    nodes.iter().for_each(note);
    result
}
