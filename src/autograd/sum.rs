//! The sum of the gradients that reach one node.
//!
//! A loop over time sends a weight a small product at every step, and a sequence a slice. Adding those up one by
//! one takes a pass over the whole gradient for each. So a rule may also say what [`Form`] its gradient has,
//! and many of one form are computed together: products by one matmul, and slices side by side. The rule's own
//! result is then dropped before it runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use smallvec::SmallVec;

use super::Tensor;
use crate::ir::{DType, Layout, Precision, Reducer};
use crate::tensor::{Array, Site, precision, with_precision};

/// Fewer products or broadcasts than this do not repay copying their operands together.
pub(super) const MIN_TERMS: usize = 4;
/// An operand is kept for a node only up to this size, beyond which it fills a device by itself. And those of
/// one node are summed whenever they reach the second.
const MAX_TERM_BYTES: usize = 16 << 20;
const MAX_KEPT_BYTES: usize = 128 << 20;

/// How a gradient comes of plain arrays.
#[derive(Clone)]
pub(crate) enum Form {
    /// `leftᵀ · right`, of two matrices with as many rows.
    Product { factors: [Array; 2], precision: Precision },
    /// The sum of these values to the gradient's shape, which takes their whole first axis.
    Broadcast(Array),
    /// Zeros, but for these values in a window of the row-major gradient. It lies within a span of each axis.
    Window { values: Array, window: Layout, spans: SmallVec<[Range<usize>; 4]> },
}

impl Form {
    pub fn product(factors: [&Array; 2]) -> Self {
        Self::Product { factors: factors.map(Array::clone), precision: precision() }
    }

    /// The form of `values` summed to `shape`, if they have one.
    pub fn broadcast(values: &Array, shape: &[usize]) -> Option<Self> {
        let (own, rank) = (values.shape(), values.shape().len());
        let takes_first_axis = rank > shape.len() || rank > 0 && shape[0] == 1;
        (takes_first_axis && own != shape).then(|| Self::Broadcast(values.clone()))
    }

    fn arrays(&self) -> &[Array] {
        match self {
            Self::Product { factors, .. } => factors,
            Self::Broadcast(values) | Self::Window { values, .. } => std::slice::from_ref(values),
        }
    }

    fn bytes(&self) -> usize {
        self.arrays()
            .iter()
            .map(|array| array.count().saturating_mul(array.dtype().size()))
            .fold(0, usize::saturating_add)
    }

    fn joins(&self, other: &Self) -> bool {
        let stacks =
            |(a, b): (&Array, &Array)| a.dtype() == b.dtype() && a.shape()[1..] == b.shape()[1..];
        let all_stack = || self.arrays().iter().zip(other.arrays()).all(stacks);
        match (self, other) {
            (Self::Product { precision, .. }, Self::Product { precision: theirs, .. }) => {
                precision == theirs && all_stack()
            }
            (Self::Broadcast(_), Self::Broadcast(_)) => all_stack(),
            (Self::Window { .. }, Self::Window { .. }) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Sum {
    /// Of all terms, until there are enough forms to take their place. Then of the others alone.
    total: Option<Tensor>,
    deferred: Option<Box<Deferred>>,
}

#[derive(Clone)]
struct Deferred {
    forms: Vec<Form>,
    bytes: usize,
    /// The sum of the terms that are not among the forms, while `total` is of all.
    others: Option<Tensor>,
    dtype: DType,
    site: Option<Site>,
}

impl Deferred {
    fn has_enough(&self) -> bool {
        self.forms.len() >= if matches!(self.forms[0], Form::Window { .. }) { 2 } else { MIN_TERMS }
    }
}

#[track_caller]
fn add_to(sum: &mut Option<Tensor>, term: Tensor) {
    *sum = Some(match sum {
        Some(so_far) => so_far.plus(&term),
        None => term,
    });
}

impl Sum {
    /// `form`, if there is one, must have the values of `term`.
    #[track_caller]
    pub fn add(&mut self, term: Tensor, form: Option<Form>) {
        let is_wanted = |form: &Form| {
            let fits = matches!(form, Form::Window { .. }) || form.bytes() <= MAX_TERM_BYTES;
            fits && self.deferred.as_ref().is_none_or(|own| own.forms[0].joins(form))
        };
        let Some(form) = form.filter(is_wanted) else {
            if let Some(deferred) = self.deferred.as_mut().filter(|own| !own.has_enough()) {
                add_to(&mut deferred.others, term.clone());
            }
            return add_to(&mut self.total, term);
        };
        let deferred = self.deferred.get_or_insert_with(|| {
            let (others, dtype, site) = (self.total.clone(), term.dtype(), Site::current());
            Box::new(Deferred { forms: Vec::new(), bytes: 0, others, dtype, site })
        });
        let had_enough = !deferred.forms.is_empty() && deferred.has_enough();
        deferred.bytes = deferred.bytes.saturating_add(form.bytes());
        deferred.forms.push(form);
        if !deferred.has_enough() {
            return add_to(&mut self.total, term);
        }
        if !had_enough {
            self.total = deferred.others.take();
        }
        if deferred.bytes > MAX_KEPT_BYTES.max(term.numel() * term.dtype().size()) {
            self.total = std::mem::take(self).finish(term.shape());
        }
    }

    /// That of its only term.
    pub fn form(&self) -> Option<&Form> {
        let deferred = self.deferred.as_ref().filter(|own| own.others.is_none())?;
        if let [only] = &deferred.forms[..] { Some(only) } else { None }
    }

    /// `None` if it has no terms.
    #[track_caller]
    pub fn finish(self, shape: &[usize]) -> Option<Tensor> {
        let Self { mut total, deferred } = self;
        let Some(Deferred { forms, dtype, site, .. }) =
            deferred.filter(|own| own.has_enough()).map(|own| *own)
        else {
            return total;
        };
        let _site = site.map(Site::enter);
        let stacked = |which: usize| {
            Array::concatenate(&Vec::from_iter(forms.iter().map(|form| &form.arrays()[which])), 0)
        };
        match forms[0] {
            Form::Product { precision, .. } => {
                let product =
                    with_precision(precision, || stacked(0).t().matmul_unrounded(&stacked(1)))
                        .cast(dtype);
                add_to(&mut total, product.into());
            }
            Form::Broadcast(_) => {
                let values = stacked(0).widened();
                let (rank, spare) = (values.shape().len(), values.shape().len() - shape.len());
                let axes = Vec::from_iter(
                    (0..rank).filter(|&axis| axis < spare || shape[axis - spare] == 1),
                );
                add_to(
                    &mut total,
                    values.reduce(Reducer::Sum, &axes).cast(dtype).reshape(shape).into(),
                );
            }
            Form::Window { .. } => {
                for layer in disjoint_layers(&forms, shape.len()) {
                    add_to(&mut total, Array::place(shape, layer).into());
                }
            }
        }
        total
    }
}

/// The windows in sets that do not overlap, going by their spans along the axis where most of those differ.
fn disjoint_layers(forms: &[Form], rank: usize) -> Vec<Vec<(&Array, Layout)>> {
    let mut windows = Vec::from_iter(forms.iter().map(|form| match form {
        Form::Window { values, window, spans } => (values, window, spans),
        _ => unreachable!("windows join only windows"),
    }));
    let starts = |&axis: &usize| {
        rustc_hash::FxHashSet::from_iter(windows.iter().map(|(.., spans)| spans[axis].start)).len()
    };
    let axis = (0..rank).max_by_key(starts).expect("a window has axes");
    windows.sort_by_key(|(.., spans)| spans[axis].start);
    let (mut layers, mut ends) = (Vec::new(), BinaryHeap::new());
    for (values, window, spans) in windows {
        let layer = match ends.peek() {
            Some(&Reverse((end, layer))) if end <= spans[axis].start => {
                ends.pop();
                layer
            }
            _ => {
                layers.push(Vec::new());
                layers.len() - 1
            }
        };
        layers[layer].push((values, window.clone()));
        ends.push(Reverse((spans[axis].end, layer)));
    }
    layers
}
