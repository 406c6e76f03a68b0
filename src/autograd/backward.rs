//! `backward`, and its options.

use rustc_hash::FxHashSet;

use super::backward_pass::{History, backward_pass};
use super::level::{Level, suspend_derivatives};
use super::node::Node;
use super::{Gradients, Mode, Role, Tensor, check_like};
use crate::ir::Scalar;

impl Tensor {
    /// This tensor, marked so that [`backward`](Self::backward) returns its gradient.
    ///
    /// Compute with the tensor that this returns. It keeps any history that `self` has, so
    /// [`detach`](Self::detach) first to start afresh.
    #[track_caller]
    pub fn requires_grad(&self) -> Self {
        let dtype = self.dtype();
        check_dtype!(dtype.is_inexact(), "requires_grad: only floats have gradients, not {dtype}");
        self.expect_outside_transforms("requires_grad");
        match self.node_at(&Level::TAPE) {
            Some(node) if node.requires_grad() => self.clone(),
            history => {
                let node = Node::requiring_grad(self.shape(), history.cloned());
                Self::traced(&Level::TAPE, self.plain().clone(), Role::Reverse(node))
            }
        }
    }

    /// The gradients of this one-element tensor, for every parameter and marked tensor behind it.
    ///
    /// It releases the values that ops saved for it, so it can cross each op once.
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        self.backward_with(&BackwardOptions::new())
    }

    /// [`Tensor::backward`], which may also keep the graph, be differentiable itself, start from
    /// an upstream gradient, or return the gradients of intermediate values.
    ///
    /// ```
    /// use tapegrad::BackwardOptions;
    /// use tapegrad::prelude::*;
    ///
    /// let x = Tensor::full([], 2.0, &Device::auto()?).requires_grad();
    /// let grads = x.pow(3).backward_with(&BackwardOptions::new().create_graph(true));
    /// assert_eq!(grads[&x].backward()[&x].item::<f32>()?, 12.0);
    /// # Ok::<(), tapegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn backward_with(&self, options: &BackwardOptions) -> Gradients {
        let seed = self.seed(options);
        self.expect_outside_transforms("backward");
        let Some(root) = self.node_at(&Level::TAPE) else {
            mistake!(
                Usage,
                "backward: this tensor has no history; compute it from a Param or from the result \
                 of requires_grad(), outside no_grad. A gradient has history only if its pass had \
                 BackwardOptions::create_graph"
            );
        };
        let history = match options {
            BackwardOptions { create_graph: true, .. } => History::CreateGraph,
            BackwardOptions { retain_graph: true, .. } => History::Retain,
            _ => History::Release,
        };
        // Hooks and custom rules may bring in tensors with history.
        let _derivatives = suspend_derivatives(!options.create_graph);
        let seed = if options.create_graph { seed } else { seed.detach() };
        let is_included = |id| options.included.contains(&id);
        Gradients::new(backward_pass([(root.clone(), seed)], history, is_included))
    }

    #[track_caller]
    fn seed(&self, options: &BackwardOptions) -> Self {
        let Some(upstream) = &options.upstream else {
            check_shape!(
                self.numel() == 1,
                "backward: needs one element, but the shape is {:?}; sum it first, or give \
                 BackwardOptions::upstream",
                self.shape()
            );
            check_dtype!(
                !self.dtype().is_complex(),
                "backward: the loss must be real, not {}; take its abs or its real part",
                self.dtype()
            );
            return Self::constant(Scalar::Int(1), self.dtype(), self.shape(), self.device());
        };
        check_like!(
            upstream,
            self,
            "backward: the upstream gradient {upstream:?} does not match {self:?}"
        );
        upstream.expect_outside_transforms("backward");
        upstream.clone()
    }

    #[track_caller]
    fn expect_outside_transforms(&self, op: &str) {
        let is_inside = self.wrappers().any(|trace| {
            trace.level.id != Level::TAPE.id
                && !trace.role.is_shared()
                && (trace.level.mode == Mode::Batch || !trace.level.has_ended())
        });
        check_usage!(
            !is_inside,
            "{op}: this tensor varies with an enclosing grad, jvp or vmap; use autograd::grad there"
        );
    }
}

/// The choices of [`Tensor::backward_with`].
#[derive(Clone, Debug, Default)]
pub struct BackwardOptions {
    retain_graph: bool,
    create_graph: bool,
    upstream: Option<Tensor>,
    included: FxHashSet<u64>,
}

impl BackwardOptions {
    /// Those of a plain [`Tensor::backward`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the values that ops saved, for another pass.
    #[must_use]
    pub fn retain_graph(self, retain_graph: bool) -> Self {
        Self { retain_graph, ..self }
    }

    /// Gives the gradients a history of their own, and keeps the graph.
    #[must_use]
    pub fn create_graph(self, create_graph: bool) -> Self {
        Self { create_graph, ..self }
    }

    /// Starts from this gradient of the tensor, which may then have any shape.
    #[must_use]
    pub fn upstream(self, gradient: &Tensor) -> Self {
        Self { upstream: Some(gradient.clone()), ..self }
    }

    pub(crate) fn include(&mut self, intermediate: &Tensor) {
        self.included.extend(intermediate.node_at(&Level::TAPE).map(|node| node.id));
    }
}
