//! One pass backwards over a tape.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::level::Level;
use super::node::{Kind, Node, Op, Rule};
use super::sum::{MIN_TERMS, Sum};
use super::{Form, Mode, Role, Saved, Tensor, Transform, fused, recording};
use crate::tensor::{Recomputed, Site, with_precision};

/// A gradient for each input or output of an op that has one.
pub(super) type Grads = SmallVec<[Option<Tensor>; 3]>;

/// What becomes of the values that ops saved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum History {
    Release,
    Retain,
    /// They are kept, and the pass itself goes on the tape of `backward`.
    CreateGraph,
}

/// The gradients of the marked nodes behind `roots`, and of those that `also` picks, by their ids.
#[track_caller]
pub(super) fn backward_pass(
    roots: impl IntoIterator<Item = (Arc<Node>, Tensor)>,
    history: History,
    also: impl Fn(u64) -> bool,
) -> BTreeMap<u64, Tensor> {
    let (mut gradients, mut frontier) = (BTreeMap::new(), Frontier::default());
    let mut recomputed = Recomputed::default();
    roots.into_iter().for_each(|(root, seed)| frontier.add(&root, 0, seed, None));
    // A replay must see every op.
    let takes_forms = !recording::is_active();
    // The newest node has no consumer left to visit, so its gradient is complete.
    while let Some((id, (node, sums))) = frontier.0.pop_last() {
        let own_form = sums[0].form().cloned();
        let grads: Grads = sums.into_iter().map(|sum| sum.finish(&node.shape)).collect();
        let grad = || grads[0].clone().expect("a tensor's node has one gradient");
        if node.requires_grad() || also(id) {
            gradients.insert(id, grad());
        }
        let parents = node.parents.iter();
        match &node.kind {
            Kind::RequiresGrad => {
                parents.flatten().for_each(|node| frontier.add(node, 0, grad(), None))
            }
            &Kind::Output(at) => {
                parents.flatten().for_each(|op| frontier.add(op, at, grad(), None))
            }
            Kind::Op(rule) => {
                let _site = rule.site.backward().enter();
                let saved = saved_values(&node, rule, history, &mut recomputed);
                let terms = parents.zip(pull_back(&node, rule, &saved, &grads));
                for (input, (parent, term)) in terms.enumerate() {
                    match (parent, term) {
                        (Some(parent), Some(term)) => {
                            let output = grads[0].as_ref().map(|grad| (grad, own_form.as_ref()));
                            let form = takes_forms
                                .then(|| form_of((rule, &saved), output, (input, parent, &term)))
                                .flatten();
                            frontier.add(parent, 0, term.summed_to(&parent.shape), form)
                        }
                        (None, Some(unwanted)) => unwanted.whole_batch().note_discarded(),
                        (_, None) => {}
                    }
                }
            }
        }
    }
    gradients
}

/// The nodes that have part of their gradient so far, by their ids.
#[derive(Default)]
struct Frontier(BTreeMap<u64, (Arc<Node>, SmallVec<[Sum; 1]>)>);

impl Frontier {
    #[track_caller]
    fn add(&mut self, node: &Arc<Node>, output: usize, term: Tensor, form: Option<Form>) {
        let (_, sums) = self.0.entry(node.id).or_insert_with(|| (node.clone(), SmallVec::new()));
        if sums.len() <= output {
            sums.resize_with(output + 1, Sum::default);
        }
        sums[output].add(term, form);
    }
}

/// Most weights have one use, and a form would keep its operands until the pass ends. Each use holds a handle
/// on the weight's node.
fn may_have_many_uses(node: &Arc<Node>) -> bool {
    !node.requires_grad() || Arc::strong_count(node) >= MIN_TERMS
}

/// The form of the `term` that an op sends to an input's node, if it has one that is worth keeping. `output` is the
/// gradient of the op's first output, with its own form.
fn form_of(
    (rule, saved): (&Rule, &Saved),
    output: Option<(&Tensor, Option<&Form>)>,
    (input, parent, term): (usize, &Arc<Node>, &Tensor),
) -> Option<Form> {
    // Only windows pay without many uses. A fused op has none, and takes time to describe its gradients.
    let is_shared = may_have_many_uses(parent);
    if term.newest_trace().is_some()
        || term.dtype().is_complex()
        || !is_shared && matches!(rule.op, Op::Fused(_))
    {
        return None;
    }
    let by_rule = || {
        let (grad, form) = output?;
        with_precision(rule.precision, || match &rule.op {
            Op::Primitive(op) => op.form(input, (grad.whole_batch(), form), saved),
            Op::Fused(op) => op.form(input, grad.whole_batch(), saved),
            Op::Multi(..) => None,
        })
    };
    let form = Form::broadcast(term.array(), &parent.shape).or_else(by_rule);
    form.filter(|form| is_shared || matches!(form, Form::Window { .. }))
}

#[track_caller]
fn saved_values(
    node: &Arc<Node>,
    rule: &Rule,
    history: History,
    recomputed: &mut Recomputed,
) -> Saved {
    let is_released = |saved: &mut Saved| history == History::Release && saved.tensor_count() > 0;
    let mut slot = rule.saved.lock();
    let saved = slot.take_if(is_released).or_else(|| slot.clone());
    drop(slot);
    let Some(mut saved) = saved else {
        mistake!(
            Usage,
            "backward: an earlier backward pass released the values that {} saved; give that pass \
             BackwardOptions::retain_graph, run the forward pass again, or detach what is carried \
             over from an earlier step",
            rule.site
        );
    };
    if saved.is_checkpointed {
        saved.replace_arrays(&mut |array| recomputed.restore(array));
    }
    // A node cannot hold its own output with its history, which would be a cycle.
    if history == History::CreateGraph {
        for ((_, input), parent) in saved.inputs.iter_mut().zip(&node.parents) {
            if let (Some(input), Some(parent)) = (input, parent) {
                *input = Tensor::traced(&Level::TAPE, input.clone(), Role::Reverse(parent.clone()));
            }
        }
        for (index, output) in saved.outputs.iter_mut().enumerate() {
            *output = node.output(&Level::TAPE, index, output.clone());
        }
    }
    saved
}

/// A gradient for each input that has a parent, perhaps still broadcast.
fn pull_back(node: &Node, rule: &Rule, saved: &Saved, grads: &[Option<Tensor>]) -> Grads {
    let wanted: SmallVec<[bool; 3]> = node.parents.iter().map(Option::is_some).collect();
    let grad = || grads[0].as_ref().expect("it has one output");
    with_precision(rule.precision, || match &rule.op {
        Op::Primitive(op) => {
            (0..wanted.len()).map(|i| wanted[i].then(|| op.vjp(i, grad(), saved))).collect()
        }
        Op::Fused(op) => fused::pull_back(&**op, grad(), saved, &wanted),
        Op::Multi(op, outputs) => {
            let mut grads = grads.to_vec();
            grads.resize(outputs.lock().len(), None);
            op.vjp(&grads, saved, &wanted).into()
        }
    })
}

/// The tape of one reverse-mode transform, from its inputs to its outputs.
pub(crate) struct Tape {
    leaves: Vec<Option<Arc<Node>>>,
    roots: Vec<Option<Arc<Node>>>,
}

impl Tape {
    /// Runs `function`, and returns its outputs with the tape that leads to them from the `wanted` inputs.
    pub fn record(
        inputs: &[Tensor],
        wanted: impl Fn(usize) -> bool,
        function: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>,
    ) -> (Vec<Tensor>, Self) {
        let transform = Transform::begin(Mode::Reverse);
        let leaf =
            |index: usize| wanted(index).then(|| Node::requiring_grad(inputs[index].shape(), None));
        let leaves = Vec::from_iter((0..inputs.len()).map(leaf));
        let traced = inputs.iter().zip(&leaves).map(|(input, leaf)| match leaf {
            Some(leaf) => transform.wrap(input, Role::Reverse(leaf.clone())),
            None => input.clone(),
        });
        let unwrap = |output: &Tensor| match transform.unwrap(output) {
            (value, Some(Role::Reverse(root))) => (value, Some(root)),
            (value, _) => (value, None),
        };
        let (outputs, roots) = function(traced.collect()).iter().map(unwrap).unzip();
        (outputs, Self { leaves, roots })
    }

    /// The inputs' gradients, given those of the first outputs. `None` stands for an input that is
    /// not wanted or not used. The results vary with all enclosing levels.
    pub fn pull(&self, site: Site, upstream: Vec<Tensor>, history: History) -> Vec<Option<Tensor>> {
        let _site = site.enter();
        let seeds =
            self.roots.iter().zip(upstream).filter_map(|(root, seed)| Some((root.clone()?, seed)));
        let mut gradients = backward_pass(seeds, history, |_| false);
        self.leaves.iter().map(|leaf| gradients.remove(&leaf.as_ref()?.id)).collect()
    }
}
