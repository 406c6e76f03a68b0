//! Any product of two arrays that sums over shared axes, as one batched matmul.

use std::cmp::Reverse;

use crate::ir::{Dims, Strides, Walk};
use crate::tensor::Array;

/// A matrix with fewer rows wastes most of a matmul's tile, so a batch of them is worth packing.
const MIN_ROWS: usize = 64;
/// A copy whose rows are shorter spends its time finding addresses.
const MIN_RUN: usize = 8;

/// A label for each axis of the two operands, and of the result. Each is in two or all three.
pub(crate) type Labels = [Dims; 3];

struct Operand<'a> {
    array: &'a Array,
    labels: &'a [usize],
}

impl Array {
    /// An operand is copied only if strides cannot present it as a batch of matrices. Axes with one
    /// label have one size. The result is a view of the product.
    pub fn contract(arrays: [&Self; 2], labels: &Labels) -> Self {
        let operands = [0, 1].map(|side| Operand { array: arrays[side], labels: &labels[side] });
        let [left, right] = &operands;
        let result = &labels[2];
        let larger = if right.array.count() > left.array.count() { right } else { left };
        let inner = larger.in_memory_order(|label| !result.contains(label));
        let is_shared =
            |label: &usize| operands.iter().all(|operand| operand.labels.contains(label));
        let mut batch: Dims = result.iter().copied().filter(is_shared).collect();

        let free = operands.each_ref().map(|operand| {
            let mut free = operand.in_memory_order(|label| !is_shared(label));
            // Free axes that do not merge with the last can be batch axes of this operand alone.
            let first = (0..free.len()).find(|&first| operand.merges(&free[first..])).unwrap_or(0);
            if operand.merges(&inner) && operand.count(&free[first..]) >= MIN_ROWS {
                batch.extend(free.drain(..first));
            }
            free
        });
        let rows = left.matrices(&batch, &free[0], &inner);
        let columns = right.matrices(&batch, &inner, &free[1]);

        let order = [&batch[..], &free[0], &free[1]].concat();
        let size = |&label: &usize| left.size(label).or(right.size(label)).unwrap_or(1);
        let product = rows.matmul(&columns).reshape(&order.iter().map(size).collect::<Dims>());
        product.permute(&Operand { array: &product, labels: &order }.axes(result).collect::<Dims>())
    }
}

impl Operand<'_> {
    /// The axes of those of `labels` that it has.
    fn axes(&self, labels: &[usize]) -> impl DoubleEndedIterator<Item = usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label))
    }

    fn size(&self, label: usize) -> Option<usize> {
        self.axes(&[label]).next().map(|axis| self.array.shape()[axis])
    }

    fn count(&self, labels: &[usize]) -> usize {
        self.axes(labels).map(|axis| self.array.shape()[axis]).product()
    }

    fn in_memory_order(&self, is_wanted: impl Fn(&usize) -> bool) -> Dims {
        let mut axes: Dims = (0..self.labels.len()).collect();
        axes.sort_by_key(|&axis| Reverse(self.array.layout.strides[axis].abs()));
        axes.into_iter().map(|axis| self.labels[axis]).filter(is_wanted).collect()
    }

    fn walk(&self, labels: &[usize]) -> Walk {
        let layout = &self.array.layout;
        let (shape, strides): (Dims, Strides) =
            self.axes(labels).map(|axis| (layout.shape[axis], layout.strides[axis])).unzip();
        Walk::new(&shape, [&strides[..]])
    }

    fn merges(&self, labels: &[usize]) -> bool {
        self.walk(labels).rank() == 1
    }

    /// `[batch.., rows, columns]`, with size one for the batch labels that it lacks.
    fn matrices(&self, batch: &[usize], rows: &[usize], columns: &[usize]) -> Array {
        // Should it come to a copy, that reads along whichever side lies closest in memory.
        let effort = |labels| {
            let walk = self.walk(labels);
            (walk.inner_size() < MIN_RUN, walk.inner_stride(0).abs())
        };
        let is_transposed = effort(rows) < effort(columns);
        let (outer, last) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let order: Dims = self.axes(&[batch, outer, last].concat()).collect();
        let batch_sizes = batch.iter().map(|&label| self.size(label).unwrap_or(1));
        let shape: Dims = batch_sizes.chain([self.count(outer), self.count(last)]).collect();
        let mut sides: Dims = (0..shape.len()).collect();
        if is_transposed {
            sides.swap(batch.len(), batch.len() + 1);
        }
        self.array.permute(&order).reshape(&shape).permute(&sides)
    }
}
