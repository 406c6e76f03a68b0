//! Making complex numbers, taking them apart, and the functions of them that are not holomorphic.

use super::primitive::{A, B, Formula, OUTPUT, Partial, formula};
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, apply};
use crate::ir::ComplexExpr;
use crate::ops::operand::broadcast;
use crate::tensor::Array;
use crate::{DType, Tensor};

impl Tensor {
    /// `real + i · imag`, of floats with one dtype, which broadcast. f64 gives [`DType::C128`], and any other
    /// [`DType::C64`].
    ///
    /// As in PyTorch, the gradient of a real loss L by a complex value is ∂L/∂real + i · ∂L/∂imag, so a step
    /// against it descends.
    #[track_caller]
    pub fn complex(real: &Self, imag: &Self) -> Self {
        real.expect_matching_floats("complex", imag);
        let shape = broadcast("complex", real.shape(), imag.shape());
        Self::from_parts(&real.widened().expanded(&shape), &imag.widened().expanded(&shape))
    }

    /// `abs · exp(i · angle)`, with the dtypes of [`Tensor::complex`].
    #[track_caller]
    pub fn polar(abs: &Self, angle: &Self) -> Self {
        abs.expect_matching_floats("polar", angle);
        broadcast("polar", abs.shape(), angle.shape());
        let (abs, angle) = (abs.widened(), angle.widened());
        Self::from_parts(&(&abs * angle.cos()), &(&abs * angle.sin()))
    }

    /// The real part, with no copy. A real tensor is its own.
    #[track_caller]
    pub fn real(&self) -> Self {
        if self.dtype().is_complex() { apply(PartOp::Real, &[self]) } else { self.unchanged() }
    }

    /// The imaginary part of complex values, with no copy.
    #[track_caller]
    pub fn imag(&self) -> Self {
        self.expect_complex("imag");
        apply(PartOp::Imag, &[self])
    }

    /// The complex conjugate. A real tensor is its own.
    #[track_caller]
    pub fn conj(&self) -> Self {
        if self.dtype().is_complex() { apply(PartOp::Conj, &[self]) } else { self.unchanged() }
    }

    /// The argument, from -π to π, with a gradient of 0 at zero. That of a real value is 0 or π.
    #[track_caller]
    pub fn angle(&self) -> Self {
        if self.dtype().is_complex() {
            return self.imag().atan2(self.real());
        }
        // Adding zero clears the sign of -0.
        self.zeros_like().atan2(self + 0.0)
    }

    /// `z / |z|`, and 0 at zero. For real values it is [`Tensor::sign`].
    #[track_caller]
    pub fn sgn(&self) -> Self {
        if !self.dtype().is_complex() {
            return self.sign();
        }
        let size = self.abs();
        Self::from_parts(&share(&self.real(), &size), &share(&self.imag(), &size))
    }

    /// The parts of complex values, along a new last axis of size 2.
    #[track_caller]
    pub fn view_as_real(&self) -> Self {
        self.expect_complex("view_as_real");
        Self::stack(&[self.real(), self.imag()], -1)
    }

    /// Undoes [`Tensor::view_as_real`].
    #[track_caller]
    pub fn view_as_complex(&self) -> Self {
        const OP: &str = "view_as_complex";
        self.expect_float(OP);
        let shape = self.shape();
        check_shape!(
            shape.last() == Some(&2),
            "{OP}: the last axis of shape {shape:?} must have size 2"
        );
        let parts = self.widened().unbind(-1);
        Self::from_parts(&parts[0], &parts[1])
    }

    /// Of f32 or f64 parts with one shape.
    #[track_caller]
    pub(crate) fn from_parts(real: &Self, imag: &Self) -> Self {
        apply(PartOp::Join, &[real, imag])
    }

    /// Real values as they are, and complex ones as [`Self::view_as_real`] gives them.
    #[track_caller]
    pub(crate) fn as_reals(&self) -> Self {
        if self.dtype().is_complex() { self.view_as_real() } else { self.clone() }
    }

    /// Undoes [`Self::as_reals`], from the same numbers under any shape.
    #[track_caller]
    pub(crate) fn restored_from_reals(&self, dtype: DType, shape: &[usize]) -> Self {
        match dtype.is_complex() {
            true => self.with_shape(&[shape, &[2]].concat()).view_as_complex(),
            false => self.with_shape(shape),
        }
    }

    /// The magnitude of complex values.
    #[track_caller]
    pub(super) fn modulus(&self) -> Self {
        let body: Formula<2> = |[re, im]| ComplexExpr::new(re, im).abs();
        let by_real = Partial(A.and(OUTPUT), |g, v| g * share(v.input(0), v.output()));
        let by_imag = Partial(B.and(OUTPUT), |g, v| g * share(v.input(1), v.output()));
        formula("abs", [&self.real(), &self.imag()], body, [by_real, by_imag])
    }

    /// `product` of complex values, from four of their parts.
    #[track_caller]
    pub(in crate::ops) fn bilinear(
        &self,
        other: &Self,
        product: impl Fn(&Self, &Self) -> Self,
    ) -> Self {
        let [a, b, c, d] = &[self.real(), self.imag(), other.real(), other.imag()];
        Self::from_parts(&(product(a, c) - product(b, d)), &(product(a, d) + product(b, c)))
    }

    #[track_caller]
    fn expect_complex(&self, op: &str) {
        let dtype = self.dtype();
        check_dtype!(dtype.is_complex(), "{op}: needs complex values, not {dtype}");
    }
}

/// `part / size`, and 0 where the size is.
#[track_caller]
fn share(part: &Tensor, size: &Tensor) -> Tensor {
    part.div_unless(size, &size.eq(0))
}

/// All are linear over the reals.
#[derive(Clone, Copy)]
enum PartOp {
    Real,
    Imag,
    Conj,
    Join,
}

impl PartOp {
    /// A complex tensor with `values` as one part, and zeros as the other.
    fn placed(part: usize, values: &Tensor) -> Tensor {
        let zeros = &values.zeros_like();
        apply(Self::Join, &if part == 0 { [values, zeros] } else { [zeros, values] })
    }
}

impl Primitive for PartOp {
    fn name(&self) -> &'static str {
        match self {
            Self::Real => "real",
            Self::Imag => "imag",
            Self::Conj => "conj",
            Self::Join => "complex",
        }
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let [re, im] = inputs[0].parts();
        match self {
            Self::Real => re,
            Self::Imag => im,
            Self::Conj => {
                let [negated] = Array::map([&im], |[im]| [-im]);
                Array::complex(re, negated)
            }
            Self::Join => Array::complex(re, inputs[1].clone()),
        }
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::Whole
    }

    fn vjp(&self, input: usize, grad: &Tensor, _: &Saved) -> Tensor {
        match self {
            Self::Real => Self::placed(0, grad),
            Self::Imag => Self::placed(1, grad),
            Self::Conj => grad.conj(),
            Self::Join => apply([Self::Real, Self::Imag][input], &[grad]),
        }
    }

    fn jvp(&self, input: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        match self {
            Self::Join => Self::placed(input, tangent),
            _ => apply(*self, &[tangent]),
        }
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(*self, &Vec::from_iter(&Mapped::all_batched(inputs)))
    }
}
