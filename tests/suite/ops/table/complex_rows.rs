//! The rows of the ops that make complex numbers and take them apart.

use tapegrad::Complex;
use tapegrad::prelude::*;

use super::Trait::*;
use super::samples::{Input, positive, real};
use super::{Row, row, rows_of};

const MATRIX: [Input; 1] = [real(&[3, 5])];
const PARTS: [Input; 2] = [real(&[3, 5]), real(&[3, 5])];

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    row("complex", [real(&[2, 1, 5]), real(&[3, 1])], "torch.complex(a, b)", |[a, b]| Tensor::complex(a, b)).is(Widens)
        .refuses("the dtypes differ", |[a, b]| Tensor::complex(a, &b.to_dtype(DType::F16)))
        .refuses("do not broadcast", |[a, b]| Tensor::complex(a, &b.t())),
    row("polar", [positive(&[2, 1, 5]), real(&[3, 1])], "torch.polar(a, b)", |[a, b]| Tensor::polar(a, b)).is(Widens).is(Unlike("inf")),
    row("real", MATRIX, "a.real", |[a]| a.real()),
    row("imag", PARTS, "(torch.complex(a, b) * (1 + 2j)).imag", |[a, b]| (Tensor::complex(a, b) * Complex::new(1, 2)).imag()).is(Widens)
        .refuses("needs complex values, not f32", |[a, _]| a.imag()),
    row("conj", MATRIX, "a.conj()", |[a]| a.conj()),
    row("angle", MATRIX, "a.angle()", |[a]| a.angle()).is(Pointwise),
    row("sgn", MATRIX, "a.sgn()", |[a]| a.sgn()).is(Pointwise),
    row("view_as_real", PARTS, "torch.view_as_real(torch.complex(a, b))", |[a, b]| Tensor::complex(a, b).view_as_real()).is(Widens)
        .refuses("needs complex values, not f32", |[a, _]| a.view_as_real()),
    row("view_as_complex", [real(&[3, 5, 2])], "torch.view_as_complex(a) * 1j", |[a]| a.view_as_complex() * Complex::<f32>::I).is(Widens)
        .refuses("the last axis of shape [3, 2, 5] must have size 2", |[a]| a.transpose(1, 2).view_as_complex()),
    row("to_dtype: complex", MATRIX, "a.to(torch.cdouble) * (2 - 1j)", |[a]| a.to_dtype(DType::C64) * Complex::new(2, -1)).is(Fixed)
        .refuses("f32 cannot hold complex values", |[a]| a.to_dtype(DType::C64).to_dtype(DType::F32)),
    row("mul: by a complex number", MATRIX, "(0.5 - 2j) * a", |[a]| Complex::new(0.5, -2.0) * a).is(Widens),
    row("pow: a complex power", [positive(&[3, 5])], "a ** (0.5 - 1j)", |[a]| a.pow(Complex::new(0.5, -1.0))).is(Widens).is(Unlike("inf")).is(Unlike("bool")),
]}
