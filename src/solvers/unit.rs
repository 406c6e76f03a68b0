//! Solving a linear problem at a size near 1, so that absolute tolerances and squares mean the same at any scale.

use crate::Tensor;

/// The size of some right-hand sides, gradients or tangents.
///
/// If they are not finite, as under too large a loss scale, zeros are solved for and the result is NaN. A fault
/// instead would hide the overflow from the loss scaler.
pub(super) struct Unit(Vec<Tensor>);

impl Unit {
    pub fn of(values: &[Tensor]) -> Self {
        Self(values.iter().map(|own| own.detach().widened().norm(2.0, ..)).collect())
    }

    /// The largest size, on the device and in the precision of `x`.
    fn beside(&self, x: &Tensor) -> Tensor {
        let dtype = x.dtype().to_real().register();
        let sizes = self.0.iter().map(|size| size.to_dtype(dtype).to_device(x.device()));
        sizes.fold(Tensor::zeros_as([], dtype, x.device()), |a, b| a.maximum(b))
    }

    pub fn remove(&self, x: &Tensor) -> Tensor {
        let size = self.beside(x);
        size.isfinite().where_(x / size.as_unit(), 0).to_dtype(x.dtype())
    }

    pub fn restore(&self, x: &Tensor) -> Tensor {
        let size = self.beside(x);
        x * size.isfinite().where_(size.as_unit(), f64::NAN)
    }
}
