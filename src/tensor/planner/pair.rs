//! Joins consecutive matmuls with a common operand, if the back end then prepares their operands at once.

use std::sync::Arc;

use super::Step;
use super::graph::Graph;
use crate::backend::Backend;
use crate::ir::Kernel;

pub(super) fn pair(graph: &Graph, steps: Vec<Step>, backend: &dyn Backend) -> Vec<Step> {
    let mut paired: Vec<Step> = Vec::with_capacity(steps.len());
    for step in steps {
        match paired.last_mut().filter(|first| suit(graph, [first, &step], backend)) {
            Some(first) => {
                first.kernel = Kernel::MatmulPair(Arc::new([first.kernel.clone(), step.kernel]));
                first.inputs.extend(step.inputs);
                first.outputs.extend(step.outputs);
            }
            None => paired.push(step),
        }
    }
    paired
}

fn suit(graph: &Graph, steps @ [first, second]: [&Step; 2], backend: &dyn Backend) -> bool {
    let may_pair = |step: &&Step| {
        matches!(step.kernel, Kernel::Matmul { .. })
            && step.fuses
            && graph.support(backend, &step.kernel, &step.inputs).is_some_and(|own| own.pairs)
    };
    let shares = |value| second.inputs[..2].iter().any(|view| view.value == value);
    let is_read = |value| second.inputs.iter().any(|view| view.value == value);
    steps.iter().all(may_pair)
        && first.inputs[..2].iter().any(|view| shares(view.value))
        && !first.outputs.iter().any(|written| is_read(written.value))
}

impl Step {
    /// The steps that a pair was made of.
    pub(super) fn halves(&self) -> Option<[Self; 2]> {
        let halves = self.kernel.halves(&self.inputs, &self.outputs)?;
        Some(halves.map(|(kernel, inputs, outputs)| Self {
            kernel: kernel.clone(),
            inputs: inputs.into(),
            outputs: outputs.into(),
            releases: Vec::new(),
            fuses: self.fuses,
        }))
    }
}
