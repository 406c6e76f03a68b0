//! The structure of some work: all that its plan depends on.

use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::{Backend, Operand, Support};
use crate::ir::{Kernel, Layout, Output, Program};

/// A node reads only values from outside and those of earlier nodes.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub values: Vec<Value>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Node {
    pub kernel: Kernel,
    pub inputs: SmallVec<[View; 2]>,
    pub outputs: Range<usize>,
    /// If not, it runs by itself, as it was recorded.
    pub fuses: bool,
    pub is_replay: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub value: usize,
    /// Which run-time offset adds to the layout's, so that a slice may move from step to step.
    /// The first is zero.
    pub shift: usize,
    pub layout: Layout,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Value {
    /// For memory from outside, the shape is that of a vector, and is known only if it is not held.
    pub spec: Output,
    pub origin: Origin,
    pub liveness: Liveness,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Constant,
    Iota,
    Memory,
    Node(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    /// Only this flush can see it.
    Temporary,
    /// A tensor outside this flush still refers to it.
    Held,
    /// An old array of a replacement, which nothing else holds. As in JAX, a result may take its buffer.
    Donated,
    /// A new array of a replacement.
    Replacing,
}

impl Graph {
    pub fn support(
        &self,
        backend: &dyn Backend,
        kernel: &Kernel,
        inputs: &[View],
    ) -> Option<Support> {
        let dtype = |view: &View| self.values[view.value].spec.dtype;
        let operands =
            inputs.iter().map(|view| Operand { dtype: dtype(view), layout: &view.layout });
        backend.support(kernel, &operands.collect::<SmallVec<[_; 6]>>())
    }

    /// What its plan holds, in inputs of nodes. A step of a recurrence caches as much as two of those.
    pub fn size(&self) -> usize {
        let size = |node: &Node| match node.kernel {
            Kernel::Recurrence { recurrence, .. } => node.inputs.len() + 2 * recurrence.positions,
            _ => node.inputs.len(),
        };
        self.nodes.iter().map(size).sum()
    }
}

impl Node {
    /// Its program, if it is a map that may fuse.
    pub fn fusable_program(&self) -> Option<&Program> {
        match &self.kernel {
            Kernel::Map(program) if self.fuses => Some(program),
            _ => None,
        }
    }
}

impl View {
    pub fn merged(&self) -> Self {
        self.with_layout(self.layout.merged())
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { value: self.value, shift: self.shift, layout }
    }

    /// Whether position and address are one, over all `len` of them.
    pub fn is_identity(&self, len: usize) -> bool {
        self.shift == 0 && self.layout.is_identity(len)
    }

    /// Whether it has about as many elements as positions, unlike a broadcast one.
    pub fn is_large(&self) -> bool {
        2 * self.layout.compact().count() > self.layout.count()
    }

    /// Its share of a dispatch's parameters.
    pub fn words(&self) -> usize {
        1 + 2 * self.layout.shape.len()
    }
}

impl Origin {
    pub fn has_memory(self) -> bool {
        matches!(self, Self::Memory | Self::Node(_))
    }
}

impl Value {
    pub fn has_memory(&self) -> bool {
        self.origin.has_memory()
    }

    pub fn is_held(&self) -> bool {
        matches!(self.liveness, Liveness::Held | Liveness::Replacing)
    }

    pub fn is_donated(&self) -> bool {
        self.liveness == Liveness::Donated
    }
}
