//! Plans in words.

use std::fmt::Write;

use super::graph::{Graph, Origin, View};
use super::{Plan, Step, StepOutput};
use crate::ir::{Kernel, Op, Output, Program};

/// A label names at most this many functions.
const MAX_NAMES: usize = 6;

impl Plan {
    pub(super) fn describe(&self) -> String {
        let Self { graph, steps, .. } = self;
        let mut text = format!("plan (ops: {}, kernels: {})\n", graph.nodes.len(), steps.len());
        steps.iter().for_each(|step| step.describe(graph, &mut text));
        text
    }
}

impl Step {
    /// Such as `matmul+add+relu [128, 512]`.
    pub(super) fn label(&self, graph: &Graph) -> String {
        if let Some(halves) = self.halves() {
            return halves.map(|half| half.label(graph)).join(" and ");
        }
        let mut names = Vec::new();
        if let Some((terms, _)) = self.kernel.terms() {
            names.extend(function_names(terms));
        }
        names.extend(Some(self.kernel.name()).filter(|_| !matches!(self.kernel, Kernel::Map(_))));
        if let Some(program) = self.kernel.last_program() {
            names.extend(function_names(program));
        }
        if names.len() > MAX_NAMES {
            names.splice(MAX_NAMES - 1..names.len() - 1, ["…"]);
        }
        let name = if names.is_empty() { "copy".into() } else { names.join("+") };
        match self.parts() {
            1 => format!("{name} {:?}", graph.values[self.outputs[0].value].spec.shape),
            parts => format!("{name} on {parts} tensors"),
        }
    }

    fn describe(&self, graph: &Graph, text: &mut String) {
        if let Some(halves) = self.halves() {
            return halves.iter().for_each(|half| half.describe(graph, text));
        }
        let name = |view: &View| match graph.values[view.value].origin {
            Origin::Constant => "number".into(),
            Origin::Iota => "position".into(),
            _ => format!("%{}", view.value),
        };
        let inputs = Vec::from_iter(self.inputs.iter().map(name));
        let last = self.kernel.last_program();
        let reads = last.map_or(0, |program| program.input_count);
        let (own, others) = inputs.split_at(self.operand_count());
        _ = writeln!(text, "  {}", self.label(graph));
        let operands = match self.kernel.terms() {
            Some((terms, first)) => {
                [&own[..first], &list(terms, &own[first..], "t", text)].concat()
            }
            None => own.to_vec(),
        };
        let call = format!("{}({})", self.kernel.name(), operands.join(", "));
        let mut results = vec![call.clone(); self.outputs.len()];
        if let Some(program) = last {
            if !matches!(self.kernel, Kernel::Map(_)) {
                _ = writeln!(text, "    result = {call}");
            }
            results = (0..self.parts())
                .flat_map(|part| list(program, &others[part * reads..], "v", text))
                .collect();
        }
        for (&StepOutput { value, overwrites }, result) in self.outputs.iter().zip(results) {
            let Output { dtype, shape } = &graph.values[value].spec;
            let place = overwrites.map_or(String::new(), |old| format!(", over %{old}"));
            _ = writeln!(text, "    %{value}: {dtype} {shape:?} = {result}{place}");
        }
    }
}

fn function_names(program: &Program) -> Vec<&'static str> {
    let mut names = Vec::new();
    for op in program.ops() {
        let name = match op {
            Op::Call(func, _) => func.name(),
            Op::Gather { .. } => "gather",
            Op::Cast(_) => "cast",
            _ => continue,
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// Writes a line for each instruction that computes something, and returns the outputs' names.
fn list(program: &Program, inputs: &[String], prefix: &str, text: &mut String) -> Vec<String> {
    let (mut names, mut numbers) = (Vec::<String>::new(), 0..);
    for instruction in &program.instructions {
        let mut define = |value: String| {
            let name = format!("{prefix}{}", numbers.next().unwrap_or(0));
            _ = writeln!(text, "    {name} = {value}");
            name
        };
        names.push(match instruction.op {
            Op::Input(input) => inputs[input].clone(),
            Op::Result => "result".into(),
            Op::Literal(value) => value.to_string(),
            Op::Barrier { source, .. } => names[source].clone(),
            Op::Gather { table, position, .. } => {
                define(format!("{}[{}]", inputs[table], names[position]))
            }
            Op::Cast(source) => define(format!("{}({})", instruction.dtype, names[source])),
            Op::Call(func, ref arguments) => {
                let arguments = Vec::from_iter(arguments.iter().map(|&argument| &*names[argument]));
                define(format!("{}({})", func.name(), arguments.join(", ")))
            }
        });
    }
    program.outputs.iter().map(|&output| names[output].clone()).collect()
}
