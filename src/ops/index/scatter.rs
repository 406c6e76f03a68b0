//! Writing along one axis.

use super::gather::region;
use crate::ir::Reducer;
use crate::ops::checks::expect_indexable;
use crate::ops::operand::broadcast;
use crate::ops::reduce::scan::powers_of_two_below;
use crate::ops::shape::view::Window;
use crate::ops::{Integer, Operand};
use crate::tensor::Site;
use crate::{DType, Tensor};

/// A write takes the sparse path if it touches at most one position in this many,
const SPARSENESS: usize = 16;
/// and the target has this many elements, and no more than an i32 can address.
const LARGE_TARGET: std::ops::RangeInclusive<usize> = 1 << 15..=i32::MAX as usize;

/// How [`Tensor::scatter_reduce`] combines the values that meet at one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScatterReduction {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean, rounded down for integers.
    Mean,
    /// The greatest. Ties share the gradient.
    Max,
    /// The least. Ties share the gradient.
    Min,
}

/// Values to write, and their i32 positions along one axis.
pub(super) struct Updates {
    pub op: &'static str,
    pub axis: usize,
    pub positions: Tensor,
    pub values: Tensor,
}

#[derive(Clone, Copy)]
pub(super) enum WriteMode {
    Replace,
    Reduce { reduction: ScatterReduction, include_self: bool },
}

impl WriteMode {
    pub const ADD: Self = Self::Reduce { reduction: ScatterReduction::Sum, include_self: true };
}

impl Tensor {
    /// Writes `source`, a tensor or a number, where [`Tensor::gather`] would read. Of several values
    /// for one place, the last is kept, and it alone has a gradient.
    #[track_caller]
    pub fn scatter(&self, axis: impl Integer, index: &Self, source: impl Operand) -> Self {
        self.scatter_with("scatter", axis, index, source, WriteMode::Replace)
    }

    /// Adds `source`, a tensor or a number, where [`Tensor::gather`] would read.
    #[track_caller]
    pub fn scatter_add(&self, axis: impl Integer, index: &Self, source: impl Operand) -> Self {
        self.scatter_with("scatter_add", axis, index, source, WriteMode::ADD)
    }

    /// Combines `source` where [`Tensor::gather`] would read. A place that gets any value counts its
    /// old one among them only with `include_self`.
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        axis: impl Integer,
        index: &Self,
        source: &Self,
        reduction: ScatterReduction,
        include_self: bool,
    ) -> Self {
        self.expect_real("scatter_reduce");
        let _site = Site::of("scatter_reduce").enter();
        let mode = WriteMode::Reduce { reduction, include_self };
        self.scatter_with("scatter_reduce", axis, index, source, mode)
    }

    /// Adds `source` where [`Tensor::index_select`] would read.
    #[track_caller]
    pub fn index_add(&self, axis: impl Integer, index: &Self, source: &Self) -> Self {
        self.write_listed("index_add", axis, index, source, WriteMode::ADD)
    }

    /// Writes `source` where [`Tensor::index_select`] would read. Of several for one place, the last is kept.
    #[track_caller]
    pub fn index_copy(&self, axis: impl Integer, index: &Self, source: &Self) -> Self {
        self.write_listed("index_copy", axis, index, source, WriteMode::Replace)
    }

    /// Writes `value`, a number or a tensor that broadcasts, at the positions of `axis` that the vector `index` lists.
    /// Negative ones count from the end.
    #[track_caller]
    pub fn index_fill(&self, axis: impl Integer, index: &Self, value: impl Operand) -> Self {
        const OP: &str = "index_fill";
        self.expect_listing(OP, index);
        let (axis, x, value) = (self.axis(OP, axis), self.at_least_1d(), self.filling(OP, value));
        let (size, positions) =
            (x.shape()[axis], index.wrapped_indices(OP, x.shape()[axis]).at_least_1d());
        let is_listed = positions.counted(OP, size).gt(0).along(axis, x.ndim());
        is_listed.where_(value.spread_over(OP, x.shape()), x).with_shape(self.shape())
    }

    /// Where the bool `mask` holds, the first values of `source` in turn, both in row-major order. The mask and this
    /// tensor broadcast. Too few values are a fault.
    #[track_caller]
    pub fn masked_scatter(&self, mask: &Self, source: &Self) -> Self {
        const OP: &str = "masked_scatter";
        let _site = Site::of(OP).enter();
        self.expect_mask(OP, mask);
        self.expect_same_dtype(OP, source);
        let shape = broadcast(OP, self.shape(), mask.shape());
        expect_indexable(OP, shape.iter().product::<usize>().max(source.numel()));
        // A mask of whole rows, as of an image's tokens, is counted by rows.
        let own = [&vec![1; shape.len() - mask.ndim()], mask.shape()].concat();
        let is_repeated = |&axis: &usize| {
            own[axis] == 1 || !mask.is_batched() && mask.is_broadcast_along(shape.len() - axis)
        };
        let outer = shape.len() - (0..shape.len()).rev().take_while(is_repeated).count();
        let [rows, width] =
            [&shape[..outer], &shape[outer..]].map(|sizes| sizes.iter().product::<usize>());
        let firsts = (outer..shape.len()).map(|axis| Window::new(axis, 0, width.min(1)));
        let is_set =
            mask.expanded(&shape).viewed(firsts.collect()).with_shape(&[rows, width.min(1)]);
        let available = source.numel().checked_div(width).unwrap_or(0);
        let source = source
            .reshape([source.numel()])
            .narrow(0, 0, available * width)
            .with_shape(&[available, width]);

        let totals = is_set.cumsum(0);
        let suffice =
            totals.le(available).verified(OP, "the source has fewer values than the mask selects");
        let positions = (totals.minimum(available) - 1).clamp_min(0).to_dtype(DType::I32);
        let target = self.expanded(&shape).with_shape(&[rows, width]);
        (is_set & suffice).where_(source.gathered(0, &positions), target).with_shape(&shape)
    }

    /// Whether all positions share their memory along the axis this far from the end.
    fn is_broadcast_along(&self, from_end: usize) -> bool {
        let strides = &self.whole_batch().layout().strides;
        strides[strides.len() - from_end] == 0
    }

    #[track_caller]
    fn write_listed(
        &self,
        op: &'static str,
        axis: impl Integer,
        index: &Self,
        source: &Self,
        mode: WriteMode,
    ) -> Self {
        self.expect_same_dtype(op, source);
        let (axis, x, values) = (self.axis(op, axis), self.at_least_1d(), source.at_least_1d());
        let positions = self.listed_positions(op, axis, index).along(axis, x.ndim());
        check_shape!(
            *values.shape() == *x.shape_with(axis, index.numel()),
            "{op}: source {:?} does not fit {} positions of axis {axis} of shape {:?}",
            source.shape(),
            index.numel(),
            self.shape()
        );
        Updates { op, axis, positions, values }.write_to(&x, mode).with_shape(self.shape())
    }

    #[track_caller]
    fn scatter_with(
        &self,
        op: &'static str,
        axis: impl Integer,
        index: &Self,
        source: impl Operand,
        mode: WriteMode,
    ) -> Self {
        let (axis, source) = (self.axis(op, axis), self.filling(op, source));
        let positions = self.positions_within(op, axis, index);
        let values = if source.ndim() == 0 { source.expanded(positions.shape()) } else { source };
        let (asked, given) = (index.shape(), values.shape());
        let covers = given.iter().zip(positions.shape()).all(|(has, needs)| has >= needs);
        let fits = given.len() == positions.ndim() && covers;
        check_shape!(fits, "{op}: index {asked:?} does not fit within source {given:?}");
        let corner =
            positions.shape().iter().enumerate().map(|(axis, &len)| Window::new(axis, 0, len));
        let updates = Updates { op, axis, values: values.viewed(corner.collect()), positions };
        updates.write_to(&self.at_least_1d(), mode).with_shape(self.shape())
    }
}

impl Updates {
    /// Sparse updates gather just the elements that they touch, combine with those, and write them
    /// back. So the work does not grow with a target that nothing else holds.
    #[track_caller]
    pub fn write_to(self, target: &Tensor, mode: WriteMode) -> Tensor {
        let (axis, count) = (self.axis, self.positions.shape()[self.axis]);
        let region = region(self.values.shape(), axis);
        let reached = target.viewed(region.clone());
        let is_sparse = (1..=target.shape()[axis] / SPARSENESS).contains(&count);
        if !is_sparse || !LARGE_TARGET.contains(&target.whole_batch().count().max(target.numel())) {
            let new = self.combine_with(&reached, mode);
            return if new.shape() == target.shape() { new } else { target.assigned(region, &new) };
        }
        let (places, compact) = self.compacted();
        let combined = compact.combine_with(&reached.gathered(axis, &places.clamp_min(0)), mode);
        target.put(axis, &places, &combined)
    }

    /// The distinct positions, followed by negative numbers, and the same updates with positions in
    /// that list.
    #[track_caller]
    fn compacted(self) -> (Tensor, Self) {
        let (axis, count) = (self.axis, self.positions.shape()[self.axis]);
        if count == 1 {
            let positions = self.positions.zeros_like();
            return (self.positions.clone(), Self { positions, ..self });
        }
        let order = self.positions.sorting_order(self.op, axis, false);
        let sorted = self.positions.gathered(axis, &order);
        let before =
            Tensor::cat(&[sorted.narrow(axis, 0, 1), sorted.narrow(axis, 0, count - 1)], axis);
        let positions = sorted.ne(before).cumsum(axis).to_dtype(DType::I32);
        let places = sorted.scattered(Reducer::Max, axis, &positions, count);
        (places, Self { positions, values: self.values.gathered(axis, &order), ..self })
    }

    #[track_caller]
    fn combine_with(self, target: &Tensor, mode: WriteMode) -> Tensor {
        let WriteMode::Reduce { reduction, include_self } = mode else {
            return self.replace_in(target);
        };
        match (reduction, include_self) {
            (ScatterReduction::Sum, true) => self.add_to(target),
            (_, true) => self.including_self(target).reduce_onto(target, reduction),
            (_, false) => self.reduce_onto(target, reduction),
        }
    }

    #[track_caller]
    fn add_to(&self, target: &Tensor) -> Tensor {
        let wide = target.dtype().register();
        (target.to_dtype(wide) + self.fold(&self.values.to_dtype(wide), Reducer::Sum, target))
            .to_dtype(target.dtype())
    }

    /// Each place reads the last value that was sent to it.
    #[track_caller]
    fn replace_in(&self, target: &Tensor) -> Tensor {
        let sources = self.positions.positions_over(self.op, &[self.axis]);
        let last = self.fold(&sources, Reducer::Max, target);
        last.lt(0).where_(target, self.values.gathered(self.axis, &last.clamp_min(0)))
    }

    #[track_caller]
    fn fold(&self, values: &Tensor, reducer: Reducer, target: &Tensor) -> Tensor {
        values.scattered(reducer, self.axis, &self.positions, target.shape()[self.axis])
    }

    /// Prepends an update that writes each of the target's values to its own position.
    #[track_caller]
    fn including_self(self, target: &Tensor) -> Self {
        let own = target.positions_over(self.op, &[self.axis]).expanded(target.shape());
        let positions = Tensor::cat(&[&own, &self.positions], self.axis);
        Self { positions, values: Tensor::cat(&[target, &self.values], self.axis), ..self }
    }

    #[track_caller]
    fn reduce_onto(&self, target: &Tensor, reduction: ScatterReduction) -> Tensor {
        let values = self.values.to_dtype(target.dtype().register());
        let counts = self.fold(&self.positions.ones_like(), Reducer::Sum, target);
        let combined = match reduction {
            ScatterReduction::Prod => return self.with_running_products().replace_in(target),
            ScatterReduction::Sum => self.fold(&values, Reducer::Sum, target),
            ScatterReduction::Max => self.fold(&values, Reducer::Max, target),
            ScatterReduction::Min => self.fold(&values, Reducer::Min, target),
            ScatterReduction::Mean if values.dtype().is_float() => {
                self.fold(&values, Reducer::Sum, target) / counts.clamp_min(1)
            }
            ScatterReduction::Mean => self
                .fold(&values.to_dtype(DType::I64), Reducer::Sum, target)
                .floor_divide(counts.clamp_min(1)),
        };
        counts.eq(0).where_(target, combined.to_dtype(target.dtype()))
    }

    /// Sorted by place, with each value times all before it that go to the same place. Plain
    /// products keep every derivative right at zeros.
    fn with_running_products(&self) -> Self {
        let (axis, size, dtype) = (self.axis, self.values.shape()[self.axis], self.values.dtype());
        let order = self.positions.sorting_order(self.op, axis, false);
        let positions = self.positions.gathered(axis, &order);
        let mut products = self.values.gathered(axis, &order).to_dtype(dtype.register());
        for offset in powers_of_two_below(size) {
            let early = |x: &Tensor| x.narrow(axis, 0, size - offset);
            let late = |x: &Tensor| x.narrow(axis, offset, size - offset);
            let carried = early(&positions).eq(late(&positions)).where_(early(&products), 1);
            products =
                Tensor::cat(&[products.narrow(axis, 0, offset), late(&products) * carried], axis);
        }
        Self { positions, values: products.to_dtype(dtype), ..*self }
    }
}
