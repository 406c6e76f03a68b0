//! Ops whose result's shape depends on the data. They read one number, its length; the values stay
//! on the device.

use crate::error::block_on;
use crate::ops::checks::expect_indexable;
use crate::ops::operand::broadcast;
use crate::tensor::{Array, Site, Waiting};
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The coordinates of the values other than zero, in row-major order: i64 `[count, ndim]`.
    ///
    /// It waits for the count, which is an error if it depends on a fault.
    #[track_caller]
    pub fn nonzero(&self) -> Result<Self> {
        block_on("nonzero", "use nonzero_async", self.coordinates(Waiting::Block))
    }

    /// [`Tensor::nonzero`], without blocking.
    #[track_caller]
    pub fn nonzero_async(&self) -> impl Future<Output = Result<Self>> + Send + use<> {
        self.coordinates(Waiting::Yield)
    }

    /// A vector of the values where the bool `mask` holds, in row-major order. The two broadcast.
    ///
    /// It waits for the count, which is an error if it depends on a fault.
    #[track_caller]
    pub fn masked_select(&self, mask: &Self) -> Result<Self> {
        block_on(
            "masked_select",
            "use masked_select_async",
            self.where_masked(mask, Waiting::Block),
        )
    }

    /// [`Tensor::masked_select`], without blocking.
    #[track_caller]
    pub fn masked_select_async(
        &self,
        mask: &Self,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        self.where_masked(mask, Waiting::Yield)
    }

    #[track_caller]
    fn coordinates(&self, waiting: Waiting) -> impl Future<Output = Result<Self>> + Send + use<> {
        let positions = self.to_dtype(DType::Bool).true_positions("nonzero", waiting);
        // An empty tensor has no positions, but the divisors must not be zero even so.
        let sizes: Vec<_> = self.shape().iter().map(|&size| size.max(1) as i32).collect();
        let strides: Vec<_> = (1..=sizes.len())
            .map(|next| sizes[next..].iter().copied().fold(1, i32::saturating_mul))
            .collect();
        let [sizes, strides] =
            [sizes, strides].map(|list| Self::from_slice(&list, [list.len()], self.device()));
        async move {
            Ok((positions.await?.unsqueeze(1).floor_divide(strides) % sizes).to_dtype(DType::I64))
        }
    }

    #[track_caller]
    fn where_masked(
        &self,
        mask: &Self,
        waiting: Waiting,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        const OP: &str = "masked_select";
        self.expect_mask(OP, mask);
        let shape = broadcast(OP, self.shape(), mask.shape());
        let positions = mask.expanded(&shape).true_positions(OP, waiting);
        let values = self.expanded(&shape).flatten(0, -1);
        let site = Site::of(OP);
        async move {
            let positions = positions.await?;
            let _site = site.enter();
            Ok(values.gathered(0, &positions))
        }
    }

    /// The row-major positions of these bools that hold, as i32.
    #[track_caller]
    pub(super) fn true_positions(
        &self,
        op: &'static str,
        waiting: Waiting,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        expect_indexable(op, self.numel());
        check_usage!(
            !self.is_batched(),
            "{op}: its shape depends on the data, so it cannot run inside vmap"
        );
        let (flat, count) = (self.flatten(0, -1).values(op).clone(), self.sum(..));
        async move {
            let count = count.values(op).read::<i64>(waiting).await?[0] as usize;
            let positions = Array::positions(flat.count() as i32, flat.device());
            let [places] = Array::map([&flat, &flat.running_count()], |[holds, total]| {
                [holds.select(total, total.literal(0)) - total.literal(1)]
            });
            let blank = Array::constant(0.into(), DType::I32, &[count], flat.device());
            Ok(if count == 0 { blank } else { blank.put(0, &places, &positions) }.into())
        }
    }
}
