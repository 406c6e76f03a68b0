//! Counting values. Counts have no gradient. They are exact, until f32 rounds those above 2²⁴.

use crate::ir::Reducer;
use crate::ops::checks::expect_indexable;
use crate::tensor::Site;
use crate::{DType, Tensor};

impl Tensor {
    /// How often each of 0 up to `size` occurs among these integers, as i64. Any other value is a fault.
    #[track_caller]
    pub fn bincount(&self, size: usize) -> Self {
        const OP: &str = "bincount";
        self.checked_indices(OP, size).reshape([self.numel()]).counted(OP, size).long()
    }

    /// How many values lie in each of `bins` equal parts from `min` to `max`, as f32 or f64. The last part includes
    /// `max`, and NaN lies in none.
    ///
    /// If the two are equal, it takes the least and the greatest value, and then one that is not finite is a fault.
    #[track_caller]
    pub fn histc(&self, bins: usize, min: f64, max: f64) -> Self {
        const OP: &str = "histc";
        let _site = Site::of(OP).enter();
        let dtype = self.dtype();
        check_dtype!(
            dtype.is_float(),
            "{OP}: needs floats, not {dtype}; bincount and histogram count integers exactly"
        );
        expect_indexable(OP, bins);
        let is_valid = bins > 0 && min <= max && (max - min).is_finite();
        check_value!(is_valid, "{OP}: cannot cut the range from {min} to {max} into {bins} bins");
        let x = self.detach().widened().reshape([self.numel()]);
        let [mut low, mut high] = [x.filling(OP, min), x.filling(OP, max)];
        if min == max && x.numel() > 0 {
            [low, high] = [x.min(0), x.max(0)];
            let is_finite =
                (low.isfinite() & high.isfinite()).verified(OP, "the values have no finite range");
            let margin = low.eq(&high) & is_finite;
            [low, high] = [low - &margin, high + margin];
        }
        // Halved, so that no difference overflows. Multiplying first keeps whole numbers in their own bins.
        let (offset, span) = (&x * 0.5 - &low * 0.5, &high * 0.5 - &low * 0.5);
        let product = &offset * bins;
        let place = product.isfinite().where_(product / &span, offset / &span * bins);
        // A margin vanishes beside large values.
        let place = span.eq(0).where_(bins / 2, place);
        let bin =
            (x.ge(low) & x.le(high)).where_(place.to_dtype(DType::I32).clamp_max(bins - 1), -1);
        bin.counted(OP, bins).to_dtype(x.dtype())
    }

    /// How many values lie between each two neighbours in the vector of `edges`, as f32 or f64. The last bin includes
    /// both its edges. With `weights` of the values' shape, it sums those instead, and has their gradient.
    ///
    /// Edges that do not ascend are a fault.
    #[track_caller]
    pub fn histogram(&self, edges: &Self, weights: Option<&Self>) -> Self {
        const OP: &str = "histogram";
        let _site = Site::of(OP).enter();
        self.expect_same_device(OP, edges);
        self.expect_real(OP);
        edges.expect_real(OP);
        let &[count @ (2..)] = edges.shape() else {
            mistake!(
                Shape,
                "{OP}: needs a vector of two or more edges, not shape {:?}",
                edges.shape()
            );
        };
        let (x, edges, bins) = (self.detach().reshape([self.numel()]), edges.detach(), count - 1);
        let ascend = edges
            .narrow(0, 0, bins)
            .le(edges.narrow(0, 1, bins))
            .verified(OP, "the edges do not ascend");
        let place = edges.narrow(0, 0, bins).searchsorted(&x, true).to_dtype(DType::I32) - 1;
        let bin = x.le(edges.select(0, bins)).where_(place, -1).subject_to(&ascend);
        let Some(weights) = weights else {
            return bin.counted(OP, bins).to_dtype(self.inexact_dtype().register());
        };
        self.expect_same_device(OP, weights);
        weights.expect_real(OP);
        let (own, given) = (self.shape(), weights.shape());
        check_shape!(own == given, "{OP}: weights {given:?} do not fit values {own:?}");
        let counted = bin.lt(0).where_(0, weights.widened().reshape(x.shape()));
        counted.scattered(Reducer::Sum, 0, &bin.clamp_min(0), bins)
    }
}
