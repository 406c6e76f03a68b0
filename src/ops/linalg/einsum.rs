//! `einsum`, as a sequence of products of two.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use super::contraction::contract;
use super::equation::{Equation, describe};
use crate::Tensor;
use crate::ir::Dims;
use crate::ops::autocast::{autocast_dtype, exempt};
use crate::ops::shape::join::{converted, promoted};

const OP: &str = "einsum";

type Sizes = BTreeMap<usize, usize>;

impl Tensor {
    /// A sum of products in Einstein's notation, such as `"bij,bjk->bik"`, of any number of operands.
    ///
    /// A label that an operand repeats takes its diagonal, and one that the result lacks is summed
    /// over. `...` and sizes of one broadcast. Without `->`, the result has the labels that occur
    /// once, in alphabetical order. Operands are multiplied in pairs, those first that shrink most.
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[impl Borrow<Self>]) -> Self {
        let half =
            autocast_dtype(operands.iter().map(Borrow::borrow)).filter(|_| !operands.is_empty());
        let operands = match half {
            Some(half) => converted(OP, operands, half),
            None => promoted(OP, operands),
        };
        let shapes: Vec<_> = operands.iter().map(Self::shape).collect();
        let checked = Equation::parse(equation, &shapes)
            .and_then(|parsed| Ok((sizes(&parsed, &shapes)?, parsed)));
        let (sizes, Equation { operands: labels, result }) = match checked {
            Ok(checked) => checked,
            Err(reason) => {
                mistake!(Shape, "{OP}: cannot apply {equation:?} to shapes {shapes:?}: {reason}")
            }
        };

        let dtype = operands[0].dtype();
        let (widens, _exempt) = (dtype.is_half() && half.is_none(), exempt(dtype));
        let mut factors = Vec::new();
        for (tensor, labels) in operands.iter().zip(labels) {
            let tensor = if widens { tensor.widened() } else { tensor.clone() };
            factors.push(Factor { tensor, labels }.simplified(&sizes));
        }
        loop {
            for index in 0..factors.len() {
                let kept = labels_needed_later(&factors, [index; 2], &result);
                factors[index].keep_only(&kept);
            }
            let Some(pair @ [first, second]) = best_pair(&factors, &result, &sizes) else { break };
            let labels = labels_needed_later(&factors, pair, &result);
            let (b, a) = (factors.remove(second), factors.remove(first));
            let tensor = contract(OP, [&a.tensor, &b.tensor], [a.labels, b.labels, labels.clone()]);
            factors.insert(first, Factor { tensor, labels });
        }
        let Factor { tensor, labels } = &factors[0];
        let order = result.iter().filter_map(|label| labels.iter().position(|own| own == label));
        let product = tensor.permuted(order.collect());
        if widens { product.to_dtype(dtype) } else { product }
    }
}

/// Each label's size, after broadcasting.
fn sizes(equation: &Equation, shapes: &[&[usize]]) -> Result<Sizes, String> {
    let mut sizes = Sizes::new();
    for (labels, shape) in equation.operands.iter().zip(shapes) {
        let mut own = Sizes::new();
        for (&label, &size) in labels.iter().zip(*shape) {
            let (known, repeated) =
                (sizes.entry(label).or_insert(1), *own.entry(label).or_insert(size));
            if repeated != size || size != 1 && ![1, size].contains(known) {
                let other = if repeated != size { repeated } else { *known };
                return Err(format!("{} has sizes {other} and {size}", describe(label)));
            }
            if size != 1 {
                *known = size;
            }
        }
    }
    Ok(sizes)
}

struct Factor {
    tensor: Tensor,
    labels: Dims,
}

impl Factor {
    /// With the diagonal of each repeated label, and without the axes along which it broadcasts.
    #[track_caller]
    fn simplified(mut self, sizes: &Sizes) -> Self {
        let repeat = |labels: &Dims| {
            (0..labels.len()).find_map(|later| {
                Some((labels[..later].iter().position(|&l| l == labels[later])?, later))
            })
        };
        while let Some((earlier, later)) = repeat(&self.labels) {
            self.tensor = self.tensor.diagonal(0, earlier, later);
            self.labels.remove(later);
            let label = self.labels.remove(earlier);
            self.labels.push(label);
        }
        let axes = self.labels.iter().zip(self.tensor.shape());
        let whole = axes.filter(|&(label, size)| sizes[label] == *size);
        let (labels, shape): (Dims, Dims) = whole.map(|(&label, &size)| (label, size)).unzip();
        Self { tensor: self.tensor.with_shape(&shape), labels }
    }

    /// Sums over its other labels.
    #[track_caller]
    fn keep_only(&mut self, kept: &[usize]) {
        let others: Vec<_> =
            (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])).collect();
        if !others.is_empty() {
            self.tensor = self.tensor.sum(others);
            self.labels.retain(|label| kept.contains(label));
        }
    }
}

/// The labels of a pair of factors that the result or another factor has too.
fn labels_needed_later(factors: &[Factor], pair: [usize; 2], result: &[usize]) -> Dims {
    let others = || factors.iter().enumerate().filter(|(index, _)| !pair.contains(index));
    let mut labels = Dims::new();
    for label in pair.iter().flat_map(|&index| &factors[index].labels) {
        let is_needed =
            result.contains(label) || others().any(|(_, other)| other.labels.contains(label));
        if is_needed && !labels.contains(label) {
            labels.push(*label);
        }
    }
    labels
}

/// Greedily, the pair whose product is smallest beside the two. An outer product comes last, and
/// a tie goes to the fewest multiplications.
fn best_pair(factors: &[Factor], result: &[usize], sizes: &Sizes) -> Option<[usize; 2]> {
    let count = |labels: &mut dyn Iterator<Item = &usize>| {
        labels.fold(1i128, |count, label| count.saturating_mul(sizes[label] as i128))
    };
    let pairs = (0..factors.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    pairs.min_by_key(|&pair| {
        let [a, b] = pair.map(|index| &factors[index]);
        let is_outer = !a.labels.iter().any(|label| b.labels.contains(label));
        let growth = count(&mut labels_needed_later(factors, pair, result).iter())
            - (a.tensor.numel() + b.tensor.numel()) as i128;
        let work =
            count(&mut a.labels.iter().filter(|label| !b.labels.contains(label)).chain(&b.labels));
        (is_outer, growth, work)
    })
}
