//! Means with variances, and the sums of a norm's backward pass: in one pass where the back end and the
//! layout allow it, and otherwise by plain reductions.

use crate::ir::{DType, Dims, Kernel, Layout, Moment, Output, Reducer, Statistics};
use crate::tensor::Array;

/// The partial results of fewer terms would be larger than the array.
const MIN_PARTIAL_TERMS: usize = 8;

/// A dense array as [`Statistics`] take it.
struct Runs {
    /// Its axes, as they lie in memory.
    order: Dims,
    shape: [usize; 5],
}

impl Runs {
    /// `None` if the array has gaps, or its reduced and kept axes alternate too often.
    fn of(layout: &Layout, axes: &[usize]) -> Option<Self> {
        let order = layout.memory_order();
        if layout.count() == 0 || !layout.permute(&order).is_contiguous() {
            return None;
        }
        let moving = Dims::from_iter(order.iter().copied().filter(|&axis| layout.shape[axis] > 1));
        let groups = moving.chunk_by(|a, b| axes.contains(a) == axes.contains(b));
        let sizes = Dims::from_iter(
            groups.map(|group| group.iter().map(|&axis| layout.shape[axis]).product()),
        );
        let shape = match (axes.contains(moving.first()?), &sizes[..]) {
            (true, &[len]) => [1, 1, len, 1, 1],
            (true, &[len, inner]) => [1, 1, len, inner, 1],
            // The first pass runs along `len`, which is best the longer.
            (true, &[len, inner, after]) if len > after => [1, 1, len, inner, after],
            (true, &[before, outer, len]) => [before, outer, len, 1, 1],
            (true, &[before, outer, len, inner]) => [before, outer, len, inner, 1],
            (false, &[outer, len]) => [1, outer, len, 1, 1],
            (false, &[outer, len, inner]) => [1, outer, len, inner, 1],
            (false, &[outer, len, inner, after]) => [1, outer, len, inner, after],
            _ => return None,
        };
        let [before, _, len, _, after] = shape;
        (before * after == 1 || len >= MIN_PARTIAL_TERMS).then_some(Self { order, shape })
    }

    /// `large` have the shape of the array that this describes, and `small` that of the results.
    fn launch<const OUTPUTS: usize>(
        &self,
        statistics: Statistics,
        [large, small]: [&[&Array]; 2],
        shape: &[usize],
    ) -> Option<[Array; OUTPUTS]> {
        let dense = |array: &Array| array.permute(&self.order).aligned();
        let large = large.iter().map(|array| dense(array).reshape(&self.shape));
        let inputs = Vec::from_iter(large.chain(small.iter().map(|array| dense(array))));
        let shape = Dims::from_iter(self.order.iter().map(|&axis| shape[axis]));
        let outputs = std::array::from_fn(|_| Output::new(DType::F32, &shape));
        let results =
            Array::try_launch(Kernel::Statistics(statistics), &Vec::from_iter(&inputs), outputs)?;
        Some(results.map(|result| result.unpermute(&self.order)))
    }
}

impl Array {
    /// Over `axes`, which are kept at size one: the mean of these floats, what rounding took from that, and
    /// the `spread` of the deviations from both. All are widened.
    pub fn moments(&self, spread: Moment, axes: &[usize]) -> [Self; 3] {
        let (shape, runs) = (self.shape_without(axes), Runs::of(&self.layout, axes));
        let launch = |runs: Runs| runs.launch(Statistics::Moments(spread), [&[self], &[]], &shape);
        runs.filter(|_| self.dtype() != DType::F64).and_then(launch).unwrap_or_else(|| {
            let mean = Moment::mean(axes.iter().map(|&axis| self.shape()[axis]).product());
            let less = |x: &Self, y: &Self| {
                let [difference] = Self::map([x, y], |[x, y]| [x.widened() - y]);
                difference
            };
            let rounded = self.widened().moment(mean, axes);
            let rough = less(self, &rounded);
            let remainder = rough.moment(mean, axes);
            let spread = less(&rough, &remainder).moment(spread, axes);
            [rounded, remainder, spread]
        })
    }

    /// Over `axes`: the sum of `grad`, and that of `grad · (self − mean) · scale`. The mean and the scale have
    /// the results' shape.
    pub fn gradient_sums(
        &self,
        grad: &Self,
        [mean, scale]: [&Self; 2],
        axes: &[usize],
    ) -> [Self; 2] {
        let inputs = [&[self, grad][..], &[mean, scale]];
        let launch = |runs: Runs| runs.launch(Statistics::GradientSums, inputs, mean.shape());
        Runs::of(&self.layout, axes).and_then(launch).unwrap_or_else(|| {
            let [products] = Self::map([grad, self, mean, scale], |[grad, x, mean, scale]| {
                [grad.widened() * ((x.widened() - mean) * scale)]
            });
            [grad.widened(), products].map(|terms| terms.reduce(Reducer::Sum, axes))
        })
    }
}
