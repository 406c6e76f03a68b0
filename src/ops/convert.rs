//! Changing a tensor's dtype or device.

use super::create::expect_supported;
use crate::autograd::{Form, Mapped, OnComplex, Primitive, Saved, apply};
use crate::tensor::Array;
use crate::{DType, Device, Tensor};

impl Tensor {
    /// The values as `dtype`. Gradients pass between floats.
    ///
    /// A float becomes an i32 or an i64 by rounding towards zero and saturating, with NaN as 0. It
    /// becomes a u8 by way of i32. An integer wraps around in a narrower type, and a float that is
    /// too large for one becomes infinite. A complex number becomes no real one, since that would lose a
    /// part: take [`real`](Self::real) first.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        expect_supported("to_dtype", dtype, self.device());
        if dtype == self.dtype() {
            return self.unchanged();
        }
        if self.dtype().is_complex() && !dtype.is_complex() {
            check_dtype!(
                dtype == DType::Bool,
                "to_dtype: {dtype} cannot hold complex values; take real or abs first"
            );
            return self.ne(0);
        }
        apply(Cast { from: self.dtype(), to: dtype, is_shared: false }, &[self])
    }

    /// The values as f32.
    #[track_caller]
    pub fn float(&self) -> Self {
        self.expect_real("float");
        self.to_dtype(DType::F32)
    }

    /// The values as i64.
    #[track_caller]
    pub fn long(&self) -> Self {
        self.expect_real("long");
        self.to_dtype(DType::I64)
    }

    /// [`Self::to_dtype`], for a product. All products of the same values share one copy in halves.
    #[track_caller]
    pub(super) fn to_operand(&self, dtype: DType) -> Self {
        if self.dtype() != DType::F32 || !dtype.is_half() {
            return self.to_dtype(dtype);
        }
        apply(Cast { from: DType::F32, to: dtype, is_shared: true }, &[self])
    }

    /// The values on `device`. Gradients flow back. A move waits for the values.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Self {
        expect_supported("to_device", self.dtype(), device);
        if device == self.device() {
            return self.unchanged();
        }
        apply(Move { from: self.device().clone(), to: device.clone() }, &[self])
    }
}

#[derive(Clone, Copy)]
struct Cast {
    from: DType,
    to: DType,
    is_shared: bool,
}

impl Primitive for Cast {
    fn name(&self) -> &'static str {
        "to_dtype"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let cast = || inputs[0].cast(self.to);
        if self.is_shared { inputs[0].rounded_once(self.to, None, cast) } else { cast() }
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::Whole
    }

    fn run_in_f64(&self, inputs: &[&Array]) -> Array {
        inputs[0].cast(self.to.with_floats_as(DType::F64))
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        let drops_imaginary = self.to.is_complex() && !self.from.is_complex();
        if drops_imaginary { grad.real().to_dtype(self.from) } else { grad.to_dtype(self.from) }
    }

    /// For a weight that is rounded anew at every step.
    fn form(&self, _: usize, (_, form): (&Array, Option<&Form>), _: &Saved) -> Option<Form> {
        form.filter(|form| self.is_shared && !matches!(form, Form::Window { .. })).cloned()
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.to_dtype(self.to)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(*self, &[inputs[0].value])
    }
}

struct Move {
    from: Device,
    to: Device,
}

impl Primitive for Move {
    fn name(&self) -> &'static str {
        "to_device"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].to_device(&self.to)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::Whole
    }

    fn run_in_f64(&self, inputs: &[&Array]) -> Array {
        inputs[0].clone()
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        grad.to_device(&self.from)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.to_device(&self.to)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.to_device(&self.to)
    }
}
