//! Primitives with integer or bool results, which are not differentiable: checks of values that
//! only the device can see, and the order of a sort.

use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, apply};
use crate::ir::{DType, Func, Kind, Reducer};
use crate::ops::checks::expect_indexable;
use crate::tensor::{Array, Location, Site};

/// A function of one array that treats leading axes alike, and so needs no rule for batches.
#[derive(Clone)]
struct Discrete<F>(&'static str, F);

impl<F: Fn(&Array) -> Array + Clone + Send + Sync + 'static> Primitive for Discrete<F> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        self.1(inputs[0])
    }

    fn vjp(&self, _: usize, _: &Tensor, _: &Saved) -> Tensor {
        unreachable!("integers are not differentiable")
    }

    fn jvp(&self, _: usize, _: &Tensor, _: &Saved) -> Tensor {
        unreachable!("integers are not differentiable")
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(self.clone(), &[inputs[0].value])
    }
}

struct OrderAt;

impl Primitive for OrderAt {
    fn name(&self) -> &'static str {
        "kthvalue"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].order_at(inputs[1])
    }

    fn vjp(&self, _: usize, _: &Tensor, _: &Saved) -> Tensor {
        unreachable!("integers are not differentiable")
    }

    fn jvp(&self, _: usize, _: &Tensor, _: &Saved) -> Tensor {
        unreachable!("integers are not differentiable")
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(Self, &Vec::from_iter(&Mapped::all_batched(inputs)))
    }
}

impl Tensor {
    /// These integers as i32 indices below `size`. One out of range faults all that is computed
    /// from them.
    #[track_caller]
    pub(crate) fn checked_indices(&self, op: &'static str, size: usize) -> Self {
        self.indices_from(0, op, size)
    }

    /// Like [`Self::checked_indices`], but negative ones count from the end.
    #[track_caller]
    pub(in crate::ops) fn wrapped_indices(&self, op: &'static str, size: usize) -> Self {
        self.indices_from(-(size as i64), op, size)
    }

    #[track_caller]
    fn indices_from(&self, lowest: i64, op: &'static str, size: usize) -> Self {
        let (dtype, at) = (self.dtype(), Location::caller());
        check_dtype!(dtype.kind() == Kind::Int, "{op}: indices must be integers, not {dtype}");
        expect_indexable(op, size);
        apply(Discrete(op, move |x: &Array| x.checked_indices((lowest, size), op, at)), &[self])
    }

    /// These bools. Unless all are true, what is computed from them is faulted, for `reason`.
    #[track_caller]
    pub(crate) fn verified(&self, op: &'static str, reason: &'static str) -> Self {
        let at = Location::caller();
        apply(Discrete(op, move |x: &Array| x.verified(reason, op, at)), &[self])
    }

    /// These bools, of which each matrix of a batch has a row. Unless all are true, what is computed from them is
    /// faulted, and the error says which matrix `reason` is true of.
    #[track_caller]
    pub(in crate::ops) fn verified_by_matrix(&self, reason: &'static str) -> Self {
        let Site { op, location, .. } = Site::of("linalg");
        expect_indexable(op, self.whole_batch().count());
        apply(Discrete(op, move |x: &Array| x.verified_by_matrix(reason, op, location)), &[self])
    }

    /// The i32 positions that sort `axis`.
    #[track_caller]
    pub(crate) fn sorting_order(&self, op: &'static str, axis: usize, descending: bool) -> Self {
        self.leading_order(op, axis, descending, self.shape()[axis])
    }

    /// The first `count` of [`Self::sorting_order`].
    #[track_caller]
    pub(super) fn leading_order(
        &self,
        op: &'static str,
        axis: usize,
        descending: bool,
        count: usize,
    ) -> Self {
        expect_indexable(op, self.shape()[axis]);
        let sort = Discrete(op, move |x: &Array| x.sorting_order(descending, count));
        apply(sort, &[&self.transpose(axis, -1)]).transpose(axis, -1)
    }

    /// The i32 positions that would be at the i32 `ranks` if the last axis were sorted. The other axes are alike.
    #[track_caller]
    pub(super) fn order_at(&self, op: &'static str, ranks: &Self) -> Self {
        expect_indexable(op, self.size(-1));
        apply(OrderAt, &[&self.detach(), ranks])
    }

    /// How many of the i32 along the last axis equal each position below `size`, as i32. Negative ones count nowhere.
    #[track_caller]
    pub(in crate::ops) fn counted(&self, op: &'static str, size: usize) -> Self {
        expect_indexable(op, self.size(-1));
        apply(Discrete(op, move |x: &Array| x.bincount(size)), &[self])
    }

    /// The greatest or the least value up to each position of `axis`, without history.
    #[track_caller]
    pub(super) fn running_extreme(&self, op: &'static str, reducer: Reducer, axis: usize) -> Self {
        let from_end = self.ndim() - axis;
        apply(
            Discrete(op, move |x: &Array| x.scan(reducer, x.shape().len() - from_end)),
            &[&self.detach()],
        )
    }

    /// For values of up to 32 bits: i64 whose high words are greatest for the most extreme, and for NaN before
    /// all. Their low words are zero.
    #[track_caller]
    pub(super) fn extremity(&self, op: &'static str, reducer: Reducer) -> Self {
        let keys = move |x: &Array| {
            let [key] = Array::map([x], |[x]| {
                let key = match (x.dtype().is_float(), reducer) {
                    (true, Reducer::Max) => x.cast(DType::F32).apply(Func::SortKey),
                    (true, _) => x.cast(DType::F32).apply(Func::Neg).apply(Func::SortKey),
                    (false, Reducer::Max) => x,
                    (false, _) => x.widened().literal(-1) - x.widened(),
                };
                let key = key.cast(DType::I64);
                [key * key.literal(1i64 << 32)]
            });
            key
        };
        apply(Discrete(op, keys), &[self])
    }
}
