//! The distinct values. Like the ops of `mask.rs`, these read one number, and leave the values on the device.

use crate::error::block_on;
use crate::ops::Integer;
use crate::tensor::{Site, Waiting};
use crate::{DType, Result, Tensor};

/// What [`Tensor::unique`] finds. A field that is dropped before any read is never computed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct values. The first of each has its gradient.
    pub values: Tensor,
    /// For each of the input's, its i64 position among those.
    pub inverse: Tensor,
    /// How often each occurs, as i64.
    pub counts: Tensor,
}

/// What counts as one item, and whether equal items must be neighbours.
#[derive(Clone, Copy, PartialEq)]
enum Items {
    Values,
    Runs,
    Slices { axis: usize },
}

impl Tensor {
    /// The distinct values, in ascending order. Each NaN is distinct.
    ///
    /// It waits for their number, which is an error if it depends on a fault.
    #[track_caller]
    pub fn unique(&self) -> Result<Unique> {
        block_on(
            "unique",
            "use unique_async",
            self.distinct("unique", Items::Values, Waiting::Block),
        )
    }

    /// [`Tensor::unique`], without blocking.
    #[track_caller]
    pub fn unique_async(&self) -> impl Future<Output = Result<Unique>> + Send + use<> {
        self.distinct("unique", Items::Values, Waiting::Yield)
    }

    /// [`Tensor::unique`] without sorting: one value for each run of equal ones, in row-major order.
    #[track_caller]
    pub fn unique_consecutive(&self) -> Result<Unique> {
        const OP: &str = "unique_consecutive";
        block_on(OP, "use unique_consecutive_async", self.distinct(OP, Items::Runs, Waiting::Block))
    }

    /// [`Tensor::unique_consecutive`], without blocking.
    #[track_caller]
    pub fn unique_consecutive_async(&self) -> impl Future<Output = Result<Unique>> + Send + use<> {
        self.distinct("unique_consecutive", Items::Runs, Waiting::Yield)
    }

    /// [`Tensor::unique`] of the slices along `axis`, such as a matrix's rows. It sorts once for each value in a slice.
    #[track_caller]
    pub fn unique_dim(&self, axis: impl Integer) -> Result<Unique> {
        let items = Items::Slices { axis: self.existing_axis("unique_dim", axis) };
        block_on(
            "unique_dim",
            "use unique_dim_async",
            self.distinct("unique_dim", items, Waiting::Block),
        )
    }

    /// [`Tensor::unique_dim`], without blocking.
    #[track_caller]
    pub fn unique_dim_async<I: Integer>(
        &self,
        axis: I,
    ) -> impl Future<Output = Result<Unique>> + Send + use<I> {
        self.distinct(
            "unique_dim",
            Items::Slices { axis: self.existing_axis("unique_dim", axis) },
            Waiting::Yield,
        )
    }

    #[track_caller]
    fn distinct(
        &self,
        op: &'static str,
        items: Items,
        waiting: Waiting,
    ) -> impl Future<Output = Result<Unique>> + Send + use<> {
        let (site, _site) = (Site::of(op), Site::of(op).enter());
        self.expect_real(op);
        let (whole, axis, shape) = match items {
            Items::Slices { axis } => (self.clone(), axis, vec![self.shape()[axis]]),
            _ => (self.reshape([self.numel()]), 0, self.shape().to_vec()),
        };
        let count = whole.shape()[axis];
        let mut keys = whole.detach().movedim(axis, -1).as_rows();
        let mut order = Self::positions(op, count, self.device());
        if items != Items::Runs {
            for (done, column) in keys.unbind(0).iter().rev().enumerate() {
                order = match done {
                    0 => column.sorting_order(op, 0, false),
                    _ => order.gathered(0, &column.gathered(0, &order).sorting_order(op, 0, false)),
                };
            }
            keys = keys.selected(1, &order);
        }
        let (first, pairs) = (count.min(1), count.saturating_sub(1));
        let differs = keys.narrow(1, first, pairs).ne(keys.narrow(1, 0, pairs));
        let is_first = Self::cat(
            &[
                Self::constant(1.into(), DType::Bool, &[first], self.device()),
                if keys.size(0) == 1 { differs.squeeze(0) } else { differs.any(0) },
            ],
            0,
        );
        let starts = is_first.true_positions(op, waiting);
        async move {
            let starts = starts.await?;
            let _site = site.enter();
            let ends = Self::cat(
                &[
                    starts.clone(),
                    Self::constant((count as i64).into(), DType::I32, &[1], starts.device()),
                ],
                0,
            );
            let groups = is_first.cumsum(0) - 1;
            Ok(Unique {
                values: whole.selected(
                    axis,
                    &if items == Items::Runs { starts } else { order.gathered(0, &starts) },
                ),
                inverse: if items == Items::Runs {
                    groups
                } else {
                    groups.zeros_like().put(0, &order, &groups)
                }
                .with_shape(&shape),
                counts: ends.diff(1, 0).long(),
            })
        }
    }
}
