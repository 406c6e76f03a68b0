//! The nodes of a tape. Edges hold nodes, never arrays, so a value lives only if a rule saves it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::apply::each;
use super::level::Level;
use super::multi::MultiOp;
use super::{Custom, Fused, Primitive, Role, Saved, Tensor, checkpoint};
use crate::ir::{Dims, Precision, copied};
use crate::tensor::{Array, Site, precision};

pub(super) enum Op {
    Primitive(Arc<dyn Primitive>),
    Fused(Arc<dyn Fused>),
    /// With the node of each output, while that lives.
    Multi(MultiOp, Mutex<Vec<Weak<Node>>>),
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Primitive(op) => op.name(),
            Self::Fused(op) => op.name(),
            Self::Multi(op, _) => op.name(),
        }
    }
}

type Parents = SmallVec<[Option<Arc<Node>>; 2]>;

pub(crate) struct Node {
    /// Greater than the id of every ancestor.
    pub(super) id: u64,
    pub(super) shape: Dims,
    /// For each input, its node if it has one on this tape.
    pub(super) parents: Parents,
    pub(super) kind: Kind,
}

#[allow(clippy::large_enum_variant, reason = "nearly every node is an op")]
pub(super) enum Kind {
    /// A backward pass returns its gradient, and passes that on unchanged to any parent.
    RequiresGrad,
    Op(Rule),
    /// One output of its parent, an op with several. No tensor has that parent as its node.
    Output(usize),
}

pub(super) struct Rule {
    pub op: Op,
    pub precision: Precision,
    pub site: Site,
    /// Taken by the backward pass that releases it.
    pub saved: Mutex<Option<Saved>>,
}

impl Node {
    fn new(shape: &[usize], parents: Parents, kind: Kind) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, shape: copied(shape), parents, kind })
    }

    pub(super) fn requiring_grad(shape: &[usize], parent: Option<Arc<Self>>) -> Arc<Self> {
        Self::new(shape, parent.into_iter().map(Some).collect(), Kind::RequiresGrad)
    }

    pub(super) fn of_op(
        op: Op,
        level: &Level,
        inputs: &[&Tensor],
        shape: &[usize],
        saved: Saved,
    ) -> Arc<Self> {
        let parents = each(inputs, |input| input.node_at(level).cloned());
        let (site, saved) = (Site::of(op.name()), Mutex::new(Some(saved)));
        let node =
            Self::new(shape, parents, Kind::Op(Rule { op, precision: precision(), site, saved }));
        checkpoint::note(&node);
        node
    }

    pub(super) fn requires_grad(&self) -> bool {
        matches!(self.kind, Kind::RequiresGrad)
    }

    pub(super) fn rule(&self) -> Option<&Rule> {
        if let Kind::Op(rule) = &self.kind { Some(rule) } else { None }
    }

    /// `value` as this op's output `index`, on the tape of `level`.
    pub(super) fn output(self: &Arc<Self>, level: &Level, index: usize, value: Tensor) -> Tensor {
        let node = match &self.kind {
            _ if !value.dtype().is_inexact() => return value,
            Kind::Op(Rule { op: Op::Multi(_, outputs), .. }) => {
                let mut outputs = outputs.lock();
                outputs[index].upgrade().unwrap_or_else(|| {
                    let parents = smallvec![Some(self.clone())];
                    let node = Self::new(value.shape(), parents, Kind::Output(index));
                    outputs[index] = Arc::downgrade(&node);
                    node
                })
            }
            _ => self.clone(),
        };
        Tensor::traced(level, value, Role::Reverse(node))
    }
}

/// A lasting leaf of the tape of `backward`, whose value may change: a parameter's identity.
pub(crate) struct Leaf(Arc<Node>);

impl Leaf {
    pub fn new(shape: &[usize]) -> Self {
        Self(Node::requiring_grad(shape, None))
    }

    /// The key of its gradient.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// `array` as a tensor whose gradient flows to this leaf.
    pub fn track(&self, array: Array) -> Tensor {
        Tensor::traced(&Level::TAPE, array.into(), Role::Reverse(self.0.clone()))
    }
}

impl Drop for Node {
    /// Unlinks a chain of nodes in a loop, since recursion could overflow the stack.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.parents);
        while let Some(parent) = orphans.pop() {
            if let Some(node) = &mut parent.and_then(Arc::into_inner) {
                while let Some(grandparent) = node.parents.pop() {
                    orphans.push(grandparent);
                }
            }
        }
        if let Kind::Op(Rule { op: Op::Multi(MultiOp::Custom(op), _), .. }) = &self.kind {
            let op = op.clone();
            self.kind = Kind::RequiresGrad;
            drop_iteratively(op);
        }
    }
}

/// A user's rule may hold tensors, whose nodes hold more rules. A queue avoids deep recursion.
fn drop_iteratively(op: Arc<dyn Custom>) {
    thread_local! {
        /// `Some` while a call further up the stack is dropping them.
        static WAITING: RefCell<Option<Vec<Arc<dyn Custom>>>> = const { RefCell::new(None) };
    }
    /// Lets later calls drop their own, even after a panic.
    struct Draining;
    impl Drop for Draining {
        fn drop(&mut self) {
            drop(WAITING.take());
        }
    }
    // A tensor in another thread-local may outlive this one.
    let is_first = WAITING.try_with(|waiting| {
        let is_first = waiting.borrow().is_none();
        waiting.borrow_mut().get_or_insert_default().push(op);
        is_first
    });
    if is_first == Ok(true) {
        let _draining = Draining;
        while let Some(op) = WAITING.with_borrow_mut(|waiting| waiting.as_mut()?.pop()) {
            drop(op);
        }
    }
}

impl Tensor {
    pub(super) fn node_at(&self, level: &Level) -> Option<&Arc<Node>> {
        self.wrappers().find(|trace| trace.level.id == level.id)?.role.node()
    }
}
