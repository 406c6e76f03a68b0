//! A tape in Graphviz's language.

use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::Tensor;
use super::node::{Kind, Node, Op, Rule};

/// The history of `output` as a Graphviz graph. `names` labels leaves, by the ids of their nodes.
#[track_caller]
pub(crate) fn describe_tape(output: &Tensor, names: &FxHashMap<u64, String>) -> String {
    let mut wrappers = output.active().wrappers().chain(output.wrappers());
    let root = wrappers.find_map(|trace| trace.role.node());
    let Some(root) = root else {
        mistake!(
            Usage,
            "to_dot: this tensor has no history; compute it from a Param or from the result of \
             requires_grad(), outside no_grad"
        );
    };
    let (mut nodes, mut unvisited) = (BTreeMap::new(), vec![&**root]);
    while let Some(node) = unvisited.pop() {
        if nodes.insert(node.id, node).is_none() {
            unvisited.extend(node.parents.iter().flatten().map(|parent| &**parent));
        }
    }
    let numbers: FxHashMap<u64, usize> = nodes.keys().copied().zip(0..).collect();

    let mut text = String::from("digraph tape {\n  node [shape=box, fontname=monospace];\n");
    for (number, node) in nodes.into_values().enumerate() {
        let lines =
            Vec::from_iter(label(node, names.get(&node.id)).iter().map(|line| escaped(line)));
        let style = if node.requires_grad() { ", style=filled, fillcolor=lightblue" } else { "" };
        _ = writeln!(text, "  n{number} [label=\"{}\"{style}];", lines.join("\\n"));
        for parent in node.parents.iter().flatten() {
            _ = writeln!(text, "  n{} -> n{number};", numbers[&parent.id]);
        }
    }
    text + "}\n"
}

fn label(node: &Node, name: Option<&String>) -> Vec<String> {
    let shaped = |title: &str| format!("{title} {:?}", node.shape);
    match &node.kind {
        Kind::RequiresGrad => vec![shaped(name.map_or("requires_grad", |name| name))],
        Kind::Output(index) => vec![shaped(&format!("output {index}"))],
        Kind::Op(rule @ Rule { op, site, .. }) => {
            let title =
                if matches!(op, Op::Multi(..)) { op.name().into() } else { shaped(op.name()) };
            let direction = if site.is_backward { "backward of " } else { "" };
            let lines = [title, format!("{direction}{}", site.location)];
            lines.into_iter().chain(savings(rule)).collect()
        }
    }
}

fn savings(rule: &Rule) -> Option<String> {
    let Some(saved) = &*rule.saved.lock() else { return Some("released".into()) };
    let (count, note) =
        (saved.tensor_count(), if saved.is_checkpointed { ", checkpointed" } else { "" });
    (count > 0).then(|| format!("saves {count}{note}"))
}

/// Graphviz reads backslashes and HTML entities even between quotes.
fn escaped(text: &str) -> String {
    let visible = text.chars().flat_map(|c| match c.is_control() {
        true => Vec::from_iter(c.escape_debug()),
        false => vec![c],
    });
    String::from_iter(visible).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
