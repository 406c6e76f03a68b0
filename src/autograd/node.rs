//! The nodes of a tape. Edges hold nodes, never arrays, so a value lives only if a rule saves it.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::level::Level;
use super::{Fused, Primitive, Residuals, Role, Tensor, fused};
use crate::ir::{Dims, Precision};
use crate::tensor::{precision, with_precision};

/// A set of an op's inputs and its output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Saves(u8);

impl Saves {
    pub const NOTHING: Self = Self(0);
    pub const EVERYTHING: Self = Self(u8::MAX);
    pub const OUTPUT: Self = Self(1);
    pub const INPUTS: Self = Self(!1);

    /// The seventh input stands for all later ones too.
    pub const fn input(index: usize) -> Self {
        Self(if index < 6 { 2 << index } else { 1 << 7 })
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// What the rules of the inputs on `level`'s tape need, together.
    pub(super) fn of_tracked(
        level: &Level,
        inputs: &[&Tensor],
        saves: impl Fn(usize) -> Self,
    ) -> Self {
        let tracked = (0..inputs.len()).filter(|&index| inputs[index].trace_at(level).is_some());
        tracked.map(saves).fold(Self::NOTHING, Self::and)
    }

    fn contains(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// What a rule may read of the op that it differentiates.
#[derive(Clone)]
pub(crate) struct Saved {
    inputs: SmallVec<[(Dims, Option<Tensor>); 2]>,
    output: Option<Tensor>,
    pub(super) residuals: Residuals,
}

impl Saved {
    pub(super) fn new(saves: Saves, inputs: &[&Tensor], output: &Tensor) -> Self {
        let keep = |which: Saves, tensor: &Tensor| saves.contains(which).then(|| tensor.clone());
        let input = |(index, input): (usize, &&Tensor)| {
            (input.shape().into(), keep(Saves::input(index), input))
        };
        Self {
            inputs: inputs.iter().enumerate().map(input).collect(),
            output: keep(Saves::OUTPUT, output),
            residuals: Residuals::new(),
        }
    }

    pub fn input(&self, index: usize) -> &Tensor {
        self.inputs[index].1.as_ref().expect("a rule reads only what it saves")
    }

    /// The inputs of an op that has two, with `stand_in` in place of one.
    pub fn pair_with<'a>(&'a self, input: usize, stand_in: &'a Tensor) -> [&'a Tensor; 2] {
        if input == 0 { [stand_in, self.input(1)] } else { [self.input(0), stand_in] }
    }

    pub(super) fn input_or_zeros(&self, index: usize, like: &Tensor) -> Tensor {
        let (shape, value) = &self.inputs[index];
        value.clone().unwrap_or_else(|| like.zeros_of(shape))
    }

    pub fn input_shape(&self, index: usize) -> &[usize] {
        &self.inputs[index].0
    }

    pub fn output(&self) -> &Tensor {
        self.output.as_ref().expect("a rule reads only what it saves")
    }

    fn holds_values(&self) -> bool {
        self.output.is_some() || self.inputs.iter().any(|(_, value)| value.is_some())
    }
}

#[derive(Clone)]
pub(super) enum Op {
    Primitive(Arc<dyn Primitive>),
    Fused(Arc<dyn Fused>),
}

pub(crate) struct Node {
    /// Greater than the id of every ancestor.
    pub(super) id: u64,
    pub(super) shape: Dims,
    /// For each input, its node if it has one on this tape.
    pub(super) parents: SmallVec<[Option<Arc<Node>>; 2]>,
    /// Whether a backward pass returns this node's gradient.
    pub(super) is_wanted: bool,
    rule: Option<Rule>,
}

struct Rule {
    op: Op,
    precision: Precision,
    location: &'static Location<'static>,
    /// Taken by the backward pass that releases it.
    saved: Mutex<Option<Saved>>,
}

pub(super) type InputGradients = SmallVec<[Option<Tensor>; 3]>;

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Node {
    /// A node whose gradient is wanted, and then passes unchanged to `parent`.
    pub(super) fn wanted(shape: &[usize], parent: Option<Arc<Self>>) -> Arc<Self> {
        let parents = parent.into_iter().map(Some).collect();
        Arc::new(Self { id: next_id(), shape: shape.into(), parents, is_wanted: true, rule: None })
    }

    pub(super) fn new(
        op: Op,
        level: &Level,
        inputs: &[&Tensor],
        output: &Tensor,
        saved: Saved,
        location: &'static Location<'static>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: next_id(),
            shape: output.shape().into(),
            parents: inputs.iter().map(|input| input.node_at(level).cloned()).collect(),
            is_wanted: false,
            rule: Some(Rule {
                op,
                precision: precision(),
                location,
                saved: Mutex::new(Some(saved)),
            }),
        })
    }

    /// A gradient for each input that has a parent, perhaps still broadcast.
    #[track_caller]
    pub(super) fn pull_back(&self, grad: &Tensor, release: bool) -> InputGradients {
        let Some(rule) = &self.rule else {
            return self.parents.iter().map(|_| Some(grad.clone())).collect();
        };
        let Some(saved) = rule.saved_values(release) else {
            let name = match &rule.op {
                Op::Primitive(op) => op.name(),
                Op::Fused(op) => op.name(),
            };
            panic!(
                "backward: an earlier backward pass released the values that {name} at {} saved; \
                 run the forward pass again, or detach what is carried over from an earlier step",
                rule.location
            );
        };
        let wanted: SmallVec<[bool; 3]> = self.parents.iter().map(Option::is_some).collect();
        with_precision(rule.precision, || match &rule.op {
            Op::Primitive(op) => {
                (0..wanted.len()).map(|i| wanted[i].then(|| op.vjp(i, grad, &saved))).collect()
            }
            Op::Fused(op) => fused::pull_back(&**op, grad, &saved, &wanted),
        })
    }
}

impl Rule {
    fn saved_values(&self, release: bool) -> Option<Saved> {
        let mut saved = self.saved.lock();
        saved.take_if(|saved| release && saved.holds_values()).or_else(|| saved.clone())
    }
}

impl Drop for Node {
    /// Unlinks a chain of nodes in a loop, since recursion could overflow the stack.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.parents);
        while let Some(parent) = orphans.pop() {
            if let Some(mut node) = parent.and_then(Arc::into_inner) {
                orphans.append(&mut node.parents);
            }
        }
    }
}

impl Tensor {
    pub(super) fn node_at(&self, level: &Level) -> Option<&Arc<Node>> {
        match &self.wrappers().find(|trace| trace.level.id == level.id)?.role {
            Role::Reverse(node) => Some(node),
            _ => None,
        }
    }
}
