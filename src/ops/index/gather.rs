//! Reading along one axis.

use crate::Tensor;
use crate::ir::broadcast_shapes;
use crate::ops::checks::expect_countable;
use crate::ops::shape::view::{ViewKind, Window};
use crate::ops::{Integer, Shape};

impl Tensor {
    /// The positions of `axis` that the vector `index` lists.
    #[track_caller]
    pub fn index_select(&self, axis: impl Integer, index: &Self) -> Self {
        const OP: &str = "index_select";
        let (axis, x) = (self.axis(OP, axis), self.at_least_1d());
        expect_countable(OP, &x.shape_with(axis, index.numel()));
        let selected = x.selected(axis, &self.listed_positions(OP, axis, index));
        if self.ndim() == 0 && index.numel() == 1 { selected.with_shape(&[]) } else { selected }
    }

    /// For each element of `index`, the value at its own coordinates, but at the position that it
    /// holds along `axis`. Along the other axes `index` may be shorter than this tensor. It has any integer
    /// dtype, and a position out of range is an error when the result is read.
    #[track_caller]
    pub fn gather(&self, axis: impl Integer, index: &Self) -> Self {
        const OP: &str = "gather";
        let axis = self.axis(OP, axis);
        let positions = self.positions_within(OP, axis, index);
        let region = region(positions.shape(), axis);
        self.at_least_1d().viewed(region).gathered(axis, &positions).with_shape(index.shape())
    }

    /// [`Tensor::gather`], where `index` and this tensor broadcast along the other axes, and a negative position counts
    /// from the end.
    #[track_caller]
    pub fn take_along_dim(&self, index: &Self, axis: impl Integer) -> Self {
        const OP: &str = "take_along_dim";
        self.expect_same_device(OP, index);
        let (axis, own, given) = (self.existing_axis(OP, axis), self.shape(), index.shape());
        let fits = own.len() == given.len()
            && broadcast_shapes(&self.shape_with(axis, 1), given).is_some();
        check_shape!(
            fits,
            "{OP}: index {given:?} does not broadcast with shape {own:?} outside axis {axis}"
        );
        self.gathered(axis, &index.wrapped_indices(OP, own[axis]))
    }

    /// For these row-major positions in `shape`, the i64 coordinate along each axis. One out of range is a fault.
    #[track_caller]
    pub fn unravel_index<Form>(&self, shape: impl Shape<Form>) -> Vec<Self> {
        const OP: &str = "unravel_index";
        let shape = shape.sizes();
        expect_countable(OP, &shape);
        let (mut rest, mut coordinates) =
            (self.checked_indices(OP, shape.iter().product()), Vec::new());
        for size in shape.iter().rev().map(|&size| size.clamp(1, i32::MAX as usize)) {
            coordinates.insert(0, rest.fmod(size).long());
            rest = rest.trunc_divide(size);
        }
        coordinates
    }

    /// [`Tensor::index_select`] along the first axis, on behalf of `op`.
    #[track_caller]
    pub(crate) fn rows_at(&self, op: &'static str, index: &Self) -> Self {
        expect_countable(op, &self.shape_with(0, index.numel()));
        self.selected(0, &self.listed_positions(op, 0, index))
    }

    /// Checks a vector of indices along `axis`.
    #[track_caller]
    pub(super) fn listed_positions(&self, op: &'static str, axis: usize, index: &Self) -> Self {
        self.expect_listing(op, index);
        index.checked_indices(op, self.at_least_1d().shape()[axis]).at_least_1d()
    }

    #[track_caller]
    pub(super) fn expect_listing(&self, op: &str, index: &Self) {
        self.expect_same_device(op, index);
        let (own, given) = (self.shape(), index.shape());
        check_shape!(
            index.ndim() <= 1,
            "{op}: the index into shape {own:?} must be a vector, not shape {given:?}"
        );
    }

    /// Checks indices with this tensor's rank, which must fit within it outside `axis`.
    #[track_caller]
    pub(super) fn positions_within(&self, op: &'static str, axis: usize, index: &Self) -> Self {
        self.expect_same_device(op, index);
        let (x, raised) = (self.at_least_1d(), index.at_least_1d());
        let mut others = (0..x.ndim()).filter(|&other| other != axis);
        check_shape!(
            raised.ndim() == x.ndim()
                && others.all(|other| raised.shape()[other] <= x.shape()[other]),
            "{op}: index {:?} does not fit within shape {:?} outside axis {axis}",
            index.shape(),
            self.shape()
        );
        raised.checked_indices(op, x.shape()[axis])
    }
}

/// The part of a tensor that indices of `shape` can reach along `axis`.
pub(super) fn region(shape: &[usize], axis: usize) -> ViewKind {
    let others = shape.iter().enumerate().filter(|&(other, _)| other != axis);
    others.map(|(other, &len)| Window::new(other, 0, len)).collect()
}
