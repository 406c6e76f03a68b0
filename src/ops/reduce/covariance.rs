//! How variables vary together. Each is a row, with an observation in each column.

use crate::Tensor;
use crate::ir::Moment;
use crate::ops::autocast::without_rounding;

impl Tensor {
    /// The covariance of each two rows, with the `correction` of [`Tensor::var`]. One row, or a vector, gives a scalar.
    #[track_caller]
    pub fn cov(&self, correction: usize) -> Self {
        let deviations = self.deviations("cov");
        let count = deviations.size(1).saturating_sub(correction);
        (deviations.gram() / count).to_dtype(self.inexact_dtype())
    }

    /// The correlation of each two rows, from −1 to 1. One row, or a vector, gives a scalar.
    #[track_caller]
    pub fn corrcoef(&self) -> Self {
        let deviations = self.deviations("corrcoef");
        let directions = &deviations / deviations.moment(Moment::root_mean_square(1), &[1]);
        let products = directions.gram();
        if self.numel() == 0 { products + f64::NAN } else { products.clamp(-1, 1) }
            .to_dtype(self.inexact_dtype())
    }

    #[track_caller]
    fn deviations(&self, op: &str) -> Self {
        self.expect_real(op);
        let shape = self.shape();
        check_shape!(
            shape.len() <= 2,
            "{op}: needs a row for each variable, but the shape is {shape:?}"
        );
        self.widened().as_rows().centred(&[1])
    }

    #[track_caller]
    fn gram(&self) -> Self {
        let _precision = without_rounding();
        self.matmul(&self.t()).squeeze(..)
    }
}
