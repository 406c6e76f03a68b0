//! The rows of the special functions, and of the less common elementwise ops.

use tapegrad::prelude::*;

use super::Trait::*;
use super::samples::{Input, between, given, indices, positive, real};
use super::{Row, row, rows_of};

const MATRIX: [Input; 1] = [real(&[3, 5])];
const WIDE: [Input; 1] = [between(-12.0, 12.0, &[3, 7])];
const POSITIVE: [Input; 1] = [between(0.2, 12.0, &[3, 7])];
const UNIT: [Input; 1] = [between(0.02, 0.98, &[3, 5])];
const AROUND_ZERO: [Input; 1] = [given(&[0.0, 1e-3, -0.1, 0.124, 0.126, 0.249, 0.251, 1.0], &[8])];
const PAIR: [Input; 2] = [real(&[2, 1, 5]), real(&[3, 1])];
const GAMMA: [Input; 2] = [between(0.2, 6.0, &[5, 1]), between(0.1, 8.0, &[7])];
const LARGE_GAMMA: [Input; 2] =
    [given(&[10.5, 40.0, 300.0], &[3, 1]), given(&[9.0, 12.0, 35.0, 44.0, 290.0, 310.0], &[6])];
const SHIFTS: [Input; 2] = [
    indices(1 << 20, &[3, 1]),
    given(&[0.0, 1.0, 7.0, 8.0, 31.0, 32.0, 33.0, 63.0, 64.0, -1.0], &[10]),
];

/// Each integer dtype, with values of both signs, as i64.
#[track_caller]
fn each_width(a: &Tensor, b: &Tensor, shift: fn(Tensor, Tensor) -> Tensor) -> Tensor {
    let values = Tensor::cat(&[a.clone(), -a * 1_000_003], 0);
    Tensor::stack(
        &[DType::I64, DType::I32, DType::U8]
            .map(|dtype| shift(values.to_dtype(dtype), b.long().to_dtype(dtype))),
        0,
    )
}

// `exactly` is mpmath's function, for where PyTorch has no derivative, or loses digits even in f64.
#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    row("float", MATRIX, "a.float()", |[a]| a.float()).is(Fixed),
    row("long", MATRIX, "(a * 3).long()", |[a]| (a * 3).long()).is(Unlike("nan")).is(Unlike("inf")),
    row("shl", SHIFTS, "each_width(a, b, torch.bitwise_left_shift)", |[a, b]| each_width(a, b, |a, b| a << b)).is(Fixed)
        .refuses("needs integers, not f32", |[a, b]| a << b),
    row("shr", SHIFTS, "each_width(a, b, torch.bitwise_right_shift)", |[a, b]| each_width(a, b, |a, b| a >> b)).is(Fixed)
        .refuses("needs integers, not bool", |[a, _]| a.gt(0) >> true),
    row("trunc_divide", [between(-7.0, 7.0, &[2, 1, 5]), positive(&[3, 1])], "torch.div(a, b, rounding_mode='trunc')", |[a, b]| a.trunc_divide(b))
        .faults("an integer was divided by zero", |[a, b]| a.long().trunc_divide(b.long().zeros_like())),
    row("signbit", MATRIX, "(a * (a.abs() > 1)).signbit()", |[a]| (a * a.abs().gt(1)).signbit()),
    row("copysign", PAIR, "a.copysign(b)", |[a, b]| a.copysign(b)).is(Pointwise),
    row("isclose", PAIR, "a.isclose(b, 0.5, 0.25)", |[a, b]| a.isclose(b, 0.5, 0.25)).is(Pointwise)
        .refuses("rtol and atol must not be negative", |[a, b]| a.isclose(b, -1.0, 0.0)),
    row("xlogy", [real(&[2, 1, 5]), positive(&[3, 1])], "a.xlogy(b)", |[a, b]| a.xlogy(b)).is(Pointwise),
    row("xlog1py", [real(&[2, 1, 5]), positive(&[3, 1])], "torch.special.xlog1py(a, b)", |[a, b]| a.xlog1py(b)).is(Pointwise),
    row("logit", UNIT, "a.logit()", |[a]| a.logit()).is(Pointwise),
    row("sinc", MATRIX, "exactly(mp.sincpi, a, at_infinity=torch.nan)", |[a]| a.sinc()).is(Pointwise),
    row("sinc: around zero", AROUND_ZERO, "a.sinc()", |[a]| a.sinc()).is(Fixed),

    row("erfinv", [between(-0.99, 0.99, &[3, 7])], "a.erfinv()", |[a]| a.erfinv()).is(Pointwise),
    row("erfcx", [between(-1.0, 12.0, &[3, 7])], "torch.special.erfcx(a)", |[a]| a.erfcx()).is(Pointwise),
    row("ndtr", MATRIX, "(a * -0.5 ** 0.5).erfc() / 2", |[a]| a.ndtr()).is(Pointwise),
    row("ndtri", UNIT, "torch.special.ndtri(a)", |[a]| a.ndtri()).is(Pointwise),
    row("log_ndtr", WIDE, "torch.special.log_ndtr(a)", |[a]| a.log_ndtr()).is(Pointwise),
    row("polygamma", POSITIVE, "torch.where(a.isinf(), 0 * a.clamp(max=1), a.polygamma(2))", |[a]| a.polygamma(2))
        .refuses("n must be at most 16", |[a]| a.polygamma(17)),
    row("polygamma: of the highest order", [between(1.0, 40.0, &[3, 7])], "a.polygamma(16) * a ** 16 / 1e12", |[a]| a.polygamma(16) * a.pow(16) / 1e12).within(1e-5),

    row("i0", MATRIX, "exactly(lambda x: mp.besseli(0, x), a, at_infinity=torch.inf)", |[a]| a.i0()).is(Pointwise),
    row("i1", MATRIX, "exactly(lambda x: mp.besseli(1, x), a, at_infinity=a)", |[a]| a.i1()).is(Pointwise),
    row("i1: around zero", AROUND_ZERO, "torch.special.i1(a)", |[a]| a.i1()).is(Fixed),
    row("i0e", WIDE, "torch.special.i0e(a)", |[a]| a.i0e()).is(Pointwise),
    row("i1e", WIDE, "torch.special.i1e(a)", |[a]| a.i1e()).is(Pointwise),
    row("bessel_j0", WIDE, "exactly(mp.j0, a)", |[a]| a.bessel_j0()).is(Pointwise),
    row("bessel_j1", WIDE, "exactly(mp.j1, a)", |[a]| a.bessel_j1()).is(Pointwise),
    row("bessel_j1: around zero", AROUND_ZERO, "exactly(mp.j1, a)", |[a]| a.bessel_j1()).is(Fixed),
    row("bessel_y0", POSITIVE, "second_kind(lambda x: mp.bessely(0, x), a, -1)", |[a]| a.bessel_y0()).is(Pointwise),
    row("bessel_y1", POSITIVE, "second_kind(lambda x: mp.bessely(1, x), a, -1)", |[a]| a.bessel_y1()).is(Pointwise),
    row("modified_bessel_k0", POSITIVE, "second_kind(lambda x: mp.besselk(0, x), a, 1)", |[a]| a.modified_bessel_k0()).is(Pointwise),
    row("modified_bessel_k1", POSITIVE, "second_kind(lambda x: mp.besselk(1, x), a, 1)", |[a]| a.modified_bessel_k1()).is(Pointwise),
    row("scaled_modified_bessel_k0", POSITIVE, "second_kind(lambda x: mp.besselk(0, x) * mp.exp(x), a, 1)", |[a]| a.scaled_modified_bessel_k0()).is(Pointwise),
    row("scaled_modified_bessel_k1", POSITIVE, "second_kind(lambda x: mp.besselk(1, x) * mp.exp(x), a, 1)", |[a]| a.scaled_modified_bessel_k1()).is(Pointwise),

    row("igamma", GAMMA, "incomplete_gamma(a, b, False)", |[a, b]| a.igamma(b)).is(Pointwise),
    row("igamma: of large shapes", LARGE_GAMMA, "incomplete_gamma(a, b, False)", |[a, b]| a.igamma(b)).is(Fixed),
    row("igammac", GAMMA, "incomplete_gamma(a, b, True)", |[a, b]| a.igammac(b)).is(Pointwise),
]}
