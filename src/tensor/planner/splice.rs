//! Splices each group's maps into programs, which store only what is held or read later.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::graph::{Graph, Value, View};
use super::group::{Group, Member};
use super::{Step, StepOutput};
use crate::ir::{DType, Instruction, Kernel, Layout, Op, Program};

pub(super) fn steps(graph: &Graph, groups: &[Group]) -> Vec<Step> {
    let mut is_needed = Vec::from_iter(graph.values.iter().map(Value::is_held));
    let mut steps = Vec::with_capacity(groups.len());
    for group in groups.iter().rev() {
        let needed: SmallVec<[_; 3]> =
            group.writes.iter().copied().filter(|&value| is_needed[value]).collect();
        if !needed.is_empty() {
            let step = step(graph, group, &needed);
            step.inputs.iter().for_each(|view| is_needed[view.value] = true);
            steps.push(step);
        }
    }
    steps.reverse();
    steps
}

fn step(graph: &Graph, group: &Group, needed: &[usize]) -> Step {
    let node = group.node(graph);
    let (mut kernel, mut inputs, mut outputs) =
        (node.kernel.clone(), node.inputs.to_vec(), &group.writes[..]);
    if let Kernel::Reduce { terms, .. } | Kernel::Scatter { terms, .. } = &mut kernel {
        let recorded = inputs.pop().expect("the terms were recorded last");
        let mut splicer = Splicer::new(graph);
        group.terms.members.iter().for_each(|member| splicer.add(member));
        let term = splicer.operand(&recorded.merged(), 0, false);
        let (program, views) = splicer.finish(&[term]);
        *terms = Arc::new(program);
        inputs.extend(views);
    }
    if kernel.last_program().is_some() {
        let mut splicer = Splicer::new(graph);
        let layout = Layout::dense(&[group.count(graph)]).merged();
        let whole = |value| View { value, shift: 0, layout: layout.clone() };
        if matches!(kernel, Kernel::Map(_)) {
            inputs.clear();
        } else {
            let result = splicer.emit(Op::Result, graph.values[group.writes[0]].spec.dtype);
            splicer.computed.insert(whole(group.writes[0]), result);
        }
        group.last.members.iter().for_each(|member| splicer.add(member));
        let stored = Vec::from_iter(needed.iter().map(|&value| splicer.computed[&whole(value)]));
        let (program, views) = splicer.finish(&stored);
        inputs.extend(views);
        (kernel, outputs) = (kernel.ending_with(program), needed);
    }
    if kernel.has_optional_outputs() && needed == &outputs[..1] {
        outputs = needed;
    }
    let outputs = outputs.iter().map(|&value| StepOutput { value, overwrites: None }).collect();
    Step { kernel, inputs, outputs, releases: Vec::new(), fuses: node.fuses }
}

struct Splicer<'a> {
    graph: &'a Graph,
    instructions: Vec<Instruction>,
    inputs: Vec<View>,
    /// The instructions that hold each view's value.
    computed: FxHashMap<View, usize>,
    loaded: FxHashMap<View, usize>,
}

impl<'a> Splicer<'a> {
    fn new(graph: &'a Graph) -> Self {
        let (computed, loaded) = Default::default();
        Self { graph, instructions: Vec::new(), inputs: Vec::new(), computed, loaded }
    }

    fn emit(&mut self, op: Op, dtype: DType) -> usize {
        self.instructions.push(Instruction { op, dtype });
        self.instructions.len() - 1
    }

    fn input(&mut self, view: &View) -> usize {
        self.inputs.push(view.clone());
        self.inputs.len() - 1
    }

    fn add(&mut self, member: &Member) {
        let node = &self.graph.nodes[member.node];
        let program = node.kernel.last_program().expect("a member is a map");
        let at = |value| View { value, shift: 0, layout: member.at.clone() };
        if self.computed.contains_key(&at(node.outputs.start)) {
            return;
        }
        let mut moved_to = Vec::with_capacity(program.instructions.len());
        for &Instruction { ref op, dtype } in &program.instructions {
            moved_to.push(if let Op::Input(index) = *op {
                let view = &member.inputs[index];
                self.operand(view, index, member.inputs[..index].contains(view))
            } else {
                let table = |table: usize| self.input(&member.inputs[table]);
                let op = op.renumbered(|earlier| moved_to[earlier], table);
                self.emit(op, dtype)
            });
        }
        for (value, &output) in node.outputs.clone().zip(&program.outputs) {
            self.computed.insert(at(value), moved_to[output]);
        }
    }

    /// The value of `view`, as an op that ran by itself would get it from memory.
    fn operand(&mut self, view: &View, operand: usize, is_repeated: bool) -> usize {
        let dtype = self.graph.values[view.value].spec.dtype;
        let (source, is_open) = match (self.computed.get(view), self.loaded.get(view)) {
            (Some(&computed), _) => (computed, true),
            (None, Some(&loaded)) => (loaded, is_repeated),
            (None, None) => {
                let input = Op::Input(self.input(view));
                let loaded = self.emit(input, dtype);
                self.loaded.insert(view.clone(), loaded);
                (loaded, false)
            }
        };
        if is_open && dtype.is_float() {
            self.emit(Op::Barrier { source, operand }, dtype)
        } else {
            source
        }
    }

    fn finish(self, outputs: &[usize]) -> (Program, Vec<View>) {
        let (program, inputs) = Program::needed_for(&self.instructions, outputs);
        (program, inputs.into_iter().map(|input| self.inputs[input].clone()).collect())
    }
}
