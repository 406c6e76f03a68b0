//! Reading values. A read runs the pending work and waits for it.

use crate::error::block_on;
use crate::tensor::{Array, Waiting};
use crate::{DType, Device, Element, Operand, Result, Tensor};

impl Tensor {
    /// The values in row-major order.
    ///
    /// # Errors
    ///
    /// If they depend on a fault, such as an index out of range or a failed allocation; and once, if
    /// an optimizer step behind them was skipped.
    ///
    /// # Panics
    ///
    /// If `T` cannot hold every value of the tensor's dtype. So f32 may be read as f64, and bools as any number,
    /// but not the reverse. [`Tensor::to_dtype`] converts.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        block_on(
            "to_vec",
            "use to_vec_async",
            self.readable::<T>("to_vec").read_widened(Waiting::Block),
        )
    }

    /// [`Tensor::to_vec`], without blocking.
    #[track_caller]
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let array = self.readable::<T>("to_vec").clone();
        async move { array.read_widened(Waiting::Yield).await }
    }

    /// The value of a tensor with one element. Otherwise as [`Tensor::to_vec`].
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        Ok(block_on("item", "use item_async", self.single::<T>().read_widened(Waiting::Block))?[0])
    }

    /// [`Tensor::item`], without blocking.
    #[track_caller]
    pub fn item_async<T: Element>(&self) -> impl Future<Output = Result<T>> + Send + use<T> {
        let array = self.single::<T>().clone();
        async move { Ok(array.read_widened(Waiting::Yield).await?[0]) }
    }

    /// Whether [`Tensor::isclose`] holds for every pair. It waits, and fails as [`Tensor::to_vec`] does.
    #[track_caller]
    pub fn allclose(&self, other: impl Operand, rtol: f64, atol: f64) -> Result<bool> {
        let all = self.within_tolerance("allclose", other.value(), rtol, atol).all(..);
        let verdict = all.values("allclose").read(Waiting::Block);
        Ok(block_on("allclose", "use isclose, all and item_async", verdict)?[0])
    }

    /// The values of any dtype, widened on the host. A complex one gives its two parts.
    pub(crate) fn to_doubles(&self) -> Result<Vec<f64>> {
        self.detach().to_device(&Device::cpu()).as_reals().to_dtype(DType::F64).to_vec()
    }

    #[track_caller]
    fn single<T: Element>(&self) -> &Array {
        let shape = self.shape();
        check_shape!(self.numel() == 1, "item: needs one element, but the shape is {shape:?}");
        self.readable::<T>("item")
    }

    #[track_caller]
    fn readable<T: Element>(&self, op: &str) -> &Array {
        let (own, asked) = (self.dtype(), T::DTYPE);
        let remedy = if own.is_complex() && !asked.is_complex() {
            "take real, abs or view_as_real"
        } else {
            "convert with to_dtype"
        };
        check_dtype!(own.fits_in(asked), "{op}: cannot read {own} as {asked}; {remedy}");
        self.values(op)
    }
}
