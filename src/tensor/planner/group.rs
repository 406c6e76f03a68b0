//! The nodes that will be one kernel, and how large that may grow.

use smallvec::SmallVec;

use super::graph::{Graph, Liveness, Node, View};
use crate::backend::Limits;
use crate::ir::{Kernel, Layout};

/// Caps on [`crate::ir::Program::cost`]. They bound the time to compile: a reduction has 8 copies
/// of its terms' code, and a matmul up to 64 of its epilogue. They also keep the 1,024 terms of a
/// thread within lavapipe's loop limit.
const MAX_COST: usize = 256;
const MAX_TERM_COST: usize = 48;
const MAX_MATMUL_EPILOGUE_COST: usize = 28;
/// For the members that are computed again at each position that they are broadcast to.
const MAX_BROADCAST_COST: usize = 6;
/// A cap on [`View::words`], so that two programs fit a dispatch's parameters.
pub(super) const MAX_WORDS: usize = 512;

/// One map, computed at some of its positions.
#[derive(Clone)]
pub(super) struct Member {
    pub node: usize,
    /// From the kernel's positions to the node's.
    pub at: Layout,
    /// The node's inputs at those positions.
    pub inputs: SmallVec<[View; 2]>,
}

/// The maps that will be one program.
#[derive(Clone, Default)]
pub(super) struct Expression {
    pub members: Vec<Member>,
    pub size: Size,
}

#[derive(Clone, Default)]
pub(super) struct Size {
    cost: usize,
    broadcast_cost: usize,
    /// The positions at which that is paid.
    broadcast_count: usize,
    words: usize,
    gathers: bool,
    /// The values in memory that it needs.
    pub reads: SmallVec<[usize; 8]>,
}

impl Size {
    /// Counts a member in. Its outputs are then no longer read from memory.
    pub fn add(&mut self, graph: &Graph, member: &Member) {
        let node = &graph.nodes[member.node];
        let program = node.kernel.last_program().expect("a member is a map");
        self.cost += program.cost();
        let distinct =
            member.at.compact().count().min(graph.values[node.outputs.start].spec.count());
        if member.at.count() > distinct {
            self.broadcast_cost += program.cost();
            self.broadcast_count = member.at.count();
        }
        self.gathers |= !program.tables.is_empty();
        self.reads.retain(|value| !node.outputs.contains(value));
        member.inputs.iter().for_each(|view| self.read(graph, view));
    }

    pub fn read(&mut self, graph: &Graph, view: &View) {
        self.words += view.words();
        if graph.values[view.value].has_memory() && !self.reads.contains(&view.value) {
            self.reads.push(view.value);
        }
    }

    /// With the members of `later`, which finds the values `made` here without reading them.
    pub fn joined(&self, later: &Self, made: &[usize]) -> Self {
        let new =
            later.reads.iter().filter(|value| !made.contains(value) && !self.reads.contains(value));
        Self {
            cost: self.cost + later.cost,
            // Joining adds no work, so the cap on broadcasts no longer applies.
            broadcast_cost: 0,
            broadcast_count: 0,
            words: self.words + later.words,
            gathers: self.gathers | later.gathers,
            reads: self.reads.iter().chain(new).copied().collect(),
        }
    }
}

pub(super) struct Group {
    /// The node whose kind of kernel it will be.
    pub root: usize,
    /// What a reduction or a scatter folds.
    pub terms: Expression,
    /// A map's program, or an epilogue.
    pub last: Expression,
    /// The values that it can store.
    pub writes: SmallVec<[usize; 3]>,
}

impl Group {
    pub fn new(graph: &Graph, root: usize) -> Self {
        let writes = graph.nodes[root].outputs.clone().collect();
        Self { root, terms: Expression::default(), last: Expression::default(), writes }
    }

    pub fn node<'a>(&self, graph: &'a Graph) -> &'a Node {
        &graph.nodes[self.root]
    }

    /// The positions of its outputs.
    pub fn count(&self, graph: &Graph) -> usize {
        graph.values[self.writes[0]].spec.count()
    }

    /// Whether it writes a new array of a replacement.
    pub fn replaces(&self, graph: &Graph) -> bool {
        self.writes.iter().any(|&value| graph.values[value].liveness == Liveness::Replacing)
    }

    /// Whether its kernel could run programs of these sizes, and store `writes` values.
    pub fn fits(
        &self,
        graph: &Graph,
        [terms, last]: [&Size; 2],
        writes: usize,
        limits: Limits,
    ) -> bool {
        let kernel = &self.node(graph).kernel;
        let is_matmul = matches!(
            kernel,
            Kernel::Matmul { .. } | Kernel::Conv { .. } | Kernel::Projections { .. }
        );
        // The buffers that its own shader binds.
        let operands = match kernel {
            Kernel::Matmul { .. } | Kernel::Conv { .. } | Kernel::Pool { .. } => 2,
            Kernel::Scatter { .. } => 3,
            Kernel::Projections { projections, .. } => projections.operands(),
            _ => 0,
        };
        operands + terms.reads.len() + last.reads.len() + writes <= limits.bindings
            && terms.words.max(last.words) <= MAX_WORDS
            && [terms, last].iter().all(|size| {
                size.broadcast_cost <= MAX_BROADCAST_COST
                    || size.broadcast_count <= limits.launch_bound
            })
            && terms.cost <= MAX_TERM_COST
            && last.cost <= if is_matmul { MAX_MATMUL_EPILOGUE_COST } else { MAX_COST }
            && !(is_matmul && last.gathers)
    }
}
