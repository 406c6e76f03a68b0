//! The backward pass.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::level::Level;
use super::node::Node;
use super::{Mode, Param, Role, Tensor, Transform};
use crate::ir::Scalar;

impl Tensor {
    /// This tensor, marked so that [`backward`](Self::backward) returns its gradient.
    ///
    /// Compute with the tensor that this returns. It keeps any history that `self` has, so
    /// [`detach`](Self::detach) first to start afresh.
    #[track_caller]
    pub fn requires_grad(&self) -> Self {
        assert!(
            self.dtype().is_float(),
            "requires_grad: only floats have gradients, not {}",
            self.dtype()
        );
        self.expect_outside_transforms("requires_grad");
        match self.node_at(&Level::TAPE) {
            Some(node) if node.is_wanted => self.clone(),
            history => {
                let node = Node::wanted(self.shape(), history.cloned());
                Self::traced(&Level::TAPE, self.core().clone(), Role::Reverse(node))
            }
        }
    }

    /// The gradients of this one-element tensor, for every parameter and marked tensor behind it.
    ///
    /// It releases the values that ops saved for it, so it can cross each op once.
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        assert!(
            self.numel() == 1,
            "backward: needs one element, but the shape is {:?}; sum it first",
            self.shape()
        );
        self.expect_outside_transforms("backward");
        let Some(root) = self.node_at(&Level::TAPE) else {
            panic!(
                "backward: this tensor has no history; compute it from a Param or from the result \
                 of requires_grad(), outside no_grad"
            );
        };
        propagate(
            root,
            Self::constant(Scalar::Int(1), self.dtype(), self.shape(), self.device()),
            true,
        )
    }

    /// The gradients of `sum(self · upstream)`, with no history released.
    pub(crate) fn backward_with(&self, upstream: Self) -> Gradients {
        self.node_at(&Level::TAPE)
            .map_or_else(Gradients::none, |root| propagate(root, upstream, false))
    }

    #[track_caller]
    fn expect_outside_transforms(&self, op: &str) {
        let is_inside = self.wrappers().any(|trace| {
            trace.level.id != Level::TAPE.id
                && (trace.level.mode == Mode::Batch || !trace.level.has_ended())
        });
        assert!(
            !is_inside,
            "{op}: this tensor varies with an enclosing grad, jvp or vmap; use autograd::grad there"
        );
    }
}

/// The gradient of each `wanted` input of `function`, given that of its output. `None` stands for
/// an input that is not wanted or not used. The results vary with all enclosing levels.
pub(crate) fn pull_back(
    inputs: &[&Tensor],
    wanted: &[bool],
    function: impl FnOnce(&[Tensor]) -> Tensor,
    upstream: impl FnOnce(&Tensor) -> Tensor,
) -> Vec<Option<Tensor>> {
    let transform = Transform::begin(Mode::Reverse);
    let leaves = inputs
        .iter()
        .zip(wanted)
        .map(|(input, wanted)| wanted.then(|| Node::wanted(input.shape(), None)));
    let leaves: Vec<_> = leaves.collect();
    let traced = inputs.iter().zip(&leaves).map(|(&input, leaf)| match leaf {
        Some(leaf) => transform.wrap(input, Role::Reverse(leaf.clone())),
        None => input.clone(),
    });
    let (output, role) = transform.unwrap(&function(&traced.collect::<Vec<_>>()));
    let upstream = upstream(&output);
    let mut gradients = match role {
        Some(Role::Reverse(root)) => propagate(&root, upstream, true),
        _ => Gradients::none(),
    };
    leaves.into_iter().map(|leaf| gradients.by_node.remove(&leaf?.id)).collect()
}

#[track_caller]
fn propagate(root: &Arc<Node>, seed: Tensor, release: bool) -> Gradients {
    let mut gradients = Gradients::none();
    // The newest node has no consumer left to hear from, so its gradient is complete.
    let mut frontier = BTreeMap::from([(root.id, (root.clone(), seed))]);
    while let Some((id, (node, grad))) = frontier.pop_last() {
        for (parent, share) in node.parents.iter().zip(node.pull_back(&grad, release)) {
            let (Some(parent), Some(share)) = (parent, share) else { continue };
            let share = share.summed_to(&parent.shape);
            match frontier.entry(parent.id) {
                Entry::Vacant(entry) => _ = entry.insert((parent.clone(), share)),
                Entry::Occupied(mut entry) => entry.get_mut().1 = entry.get().1.plus(&share),
            }
        }
        if node.is_wanted {
            gradients.by_node.insert(id, grad);
        }
    }
    gradients
}

/// What [`Tensor::backward`] returns. Index it with a `&Param` or a marked `&Tensor`.
#[derive(Clone)]
#[must_use = "backward changes no tensor: pass its result to an optimizer, or index it"]
pub struct Gradients {
    by_node: FxHashMap<u64, Tensor>,
}

impl Gradients {
    fn none() -> Self {
        Self { by_node: FxHashMap::default() }
    }

    /// The gradient of `key`, if the loss depends on it.
    pub fn get(&self, key: &impl GradientKey) -> Option<&Tensor> {
        self.by_node.get(&key.node_id()?)
    }
}

impl<K: GradientKey> std::ops::Index<&K> for Gradients {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, key: &K) -> &Tensor {
        match (self.get(key), key.node_id()) {
            (Some(gradient), _) => gradient,
            (None, Some(_)) => panic!(
                "no gradient: the loss does not depend on this tensor; Gradients::get allows that"
            ),
            (None, None) => panic!(
                "no gradient: compute the loss from the tensor that requires_grad() returns, \
                 and index with that"
            ),
        }
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.by_node.values()).finish()
    }
}

/// What has a gradient: a [`Param`], or a [`Tensor`] from [`requires_grad`](Tensor::requires_grad).
pub trait GradientKey: sealed::Key {}

mod sealed {
    pub trait Key {
        fn node_id(&self) -> Option<u64>;
    }
}

impl GradientKey for Tensor {}
impl GradientKey for Param {}

impl sealed::Key for Tensor {
    fn node_id(&self) -> Option<u64> {
        self.node_at(&Level::TAPE).filter(|node| node.is_wanted).map(|node| node.id)
    }
}

impl sealed::Key for Param {
    fn node_id(&self) -> Option<u64> {
        Some(self.id())
    }
}
