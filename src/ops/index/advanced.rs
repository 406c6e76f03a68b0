//! Indexing several axes at once, by NumPy's rules.

use super::scatter::{Updates, WriteMode};
use crate::ir::Dims;
use crate::ops::Operand;
use crate::ops::checks::{expect_countable, expect_indexable};
use crate::ops::operand::broadcast;
use crate::{DType, Tensor};

/// What [`Tensor::index`] takes for one axis: a tensor, a reference to one, or an `Option` of that, where
/// `None` keeps the whole axis.
pub trait AxisIndex: sealed::AxisIndex {}

mod sealed {
    pub trait AxisIndex {
        fn tensor(&self) -> Option<&crate::Tensor>;
    }
}

macro_rules! axis_indices {
    ($($index:ty => |$this:ident| $tensor:expr;)*) => {$(
        impl AxisIndex for $index {}

        impl sealed::AxisIndex for $index {
            fn tensor(&self) -> Option<&Tensor> {
                let $this = self;
                $tensor
            }
        }
    )*};
}

axis_indices! {
    Tensor => |index| Some(index);
    &Tensor => |index| Some(index);
    Option<&Tensor> => |index| *index;
}

impl Tensor {
    /// `x[i, j]` is `x.index(&[&i, &j])`, and `x[:, j]` is `x.index(&[None, Some(&j)])`.
    ///
    /// The indices broadcast together, and negative ones count from the end. Their shape takes the
    /// place of the indexed axes if those are neighbours, and otherwise comes first.
    #[track_caller]
    pub fn index(&self, indices: &[impl AxisIndex]) -> Self {
        let selection = Selection::new("index", self, indices);
        selection.merged.selected(selection.axis, &selection.positions).with_shape(&selection.shape)
    }

    /// Writes `values` where [`Tensor::index`] would read, or with `accumulate` adds them. They
    /// broadcast to that result's shape. Of several written to one place, the last is kept.
    #[track_caller]
    pub fn index_put(
        &self,
        indices: &[impl AxisIndex],
        values: impl Operand,
        accumulate: bool,
    ) -> Self {
        const OP: &str = "index_put";
        let Selection { order, merged, axis, positions, shape } = Selection::new(OP, self, indices);
        let values = self.filling(OP, values).spread_over(OP, &shape);
        let values = values.with_shape(&merged.shape_with(axis, positions.numel()));
        let updates =
            Updates { op: OP, axis, positions: positions.along(axis, merged.ndim()), values };
        let mode = if accumulate { WriteMode::ADD } else { WriteMode::Replace };
        let permuted_shape: Dims = order.iter().map(|&axis| self.shape()[axis]).collect();
        updates.write_to(&merged, mode).with_shape(&permuted_shape).unpermuted(&order)
    }
}

/// Indices along several axes, as positions along one.
struct Selection {
    /// The order of axes that makes the indexed ones neighbours.
    order: Dims,
    /// The tensor in that order, with those axes merged into `axis`.
    merged: Tensor,
    axis: usize,
    positions: Tensor,
    /// The shape of what is selected.
    shape: Dims,
}

impl Selection {
    #[track_caller]
    fn new(op: &'static str, x: &Tensor, indices: &[impl AxisIndex]) -> Self {
        let given =
            indices.iter().enumerate().filter_map(|(axis, index)| Some((axis, index.tensor()?)));
        let (axes, tensors): (Dims, Vec<_>) = given.unzip();
        check_index!(
            indices.len() <= x.ndim() && !axes.is_empty(),
            "{op}: needs a tensor among at most {} entries for shape {:?}, but has {} among {}",
            x.ndim(),
            x.shape(),
            axes.len(),
            indices.len()
        );
        expect_indexable(op, x.terms(&axes));
        let mut positions = Tensor::constant(0.into(), DType::I32, &[], x.device());
        for (&axis, index) in axes.iter().zip(tensors) {
            x.expect_same_device(op, index);
            check_dtype!(
                !matches!(index.dtype(), DType::Bool | DType::U8),
                "{op}: indices must be i32 or i64, not {}; `mask.nonzero()?.squeeze(1)` lists a mask's \
                 rows, and masked_select and masked_fill take one for the elements",
                index.dtype()
            );
            broadcast(op, positions.shape(), index.shape());
            let own = index.wrapped_indices(op, x.shape()[axis]);
            positions = if axis == axes[0] { own } else { positions * x.shape()[axis] + own };
        }

        let are_neighbours = axes[axes.len() - 1] - axes[0] < axes.len();
        let axis = if are_neighbours { axes[0] } else { 0 };
        let mut order: Dims = (0..x.ndim()).filter(|other| !axes.contains(other)).collect();
        order.insert_from_slice(axis, &axes);
        let merged = x.permuted(order.clone()).flatten(axis, axis + axes.len() - 1);
        let (before, after) = (&merged.shape()[..axis], &merged.shape()[axis + 1..]);
        let shape: Dims = [before, positions.shape(), after].concat().into();
        expect_countable(op, &shape);
        Self { order, merged, axis, positions, shape }
    }
}
