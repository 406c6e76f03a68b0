//! Ops on each value, or on each pair of two operands that broadcast.

use tapegrad::Tensor;

use crate::argument::choose;
use crate::call::interruptibly;
use crate::failure::{Result, require};
use crate::operand::Operand;

unary! { UNARY:
    abs "The absolute value, or a complex number's modulus."
    acos "The inverse cosine."
    acosh "The inverse hyperbolic cosine."
    angle "A complex number's argument, from −π to π."
    asin "The inverse sine."
    asinh "The inverse hyperbolic sine."
    atan "The inverse tangent."
    atanh "The inverse hyperbolic tangent."
    ceil "The least integer that is not less."
    conj "The complex conjugate."
    cos "The cosine."
    cosh "The hyperbolic cosine."
    digamma "The derivative of `lgamma`."
    erf "The error function."
    erfc "1 − erf(x), without the cancellation."
    erfinv "The inverse of `erf`."
    exp "The exponential."
    expm1 "exp(x) − 1, accurate near 0."
    floor "The greatest integer that is not greater."
    i0 "The modified Bessel function of the first kind, of order 0."
    isfinite "Whether each value is neither infinite nor NaN."
    isinf "Whether each value is infinite."
    isnan "Whether each value is NaN."
    lgamma "The logarithm of the gamma function's absolute value."
    log "The natural logarithm."
    log10 "The logarithm to base 10."
    log1p "log(1 + x), accurate near 0."
    log2 "The logarithm to base 2."
    logical_not "Whether each value is zero."
    reciprocal "1 / x."
    relu "max(x, 0)."
    rsqrt "1 / sqrt(x)."
    sgn "x / |x|, and 0 at 0. It takes complex numbers too."
    sigmoid "1 / (1 + exp(−x))."
    sign "−1, 0 or 1."
    signbit "Whether each value is negative, or is −0."
    sin "The sine."
    sinc "sin(πx) / (πx)."
    sinh "The hyperbolic sine."
    sqrt "The square root."
    square "x · x."
    tan "The tangent."
    tanh "The hyperbolic tangent."
    trunc "The integer part."
}

unary! { SPECIAL_UNARY:
    bessel_j0 "The Bessel function of the first kind, of order 0."
    bessel_j1 "The Bessel function of the first kind, of order 1."
    bessel_y0 "The Bessel function of the second kind, of order 0."
    bessel_y1 "The Bessel function of the second kind, of order 1."
    erfcx "exp(x²) · erfc(x)."
    i0e "exp(−|x|) · i0(x)."
    i1 "The modified Bessel function of the first kind, of order 1."
    i1e "exp(−|x|) · i1(x)."
    log_ndtr "The logarithm of `ndtr`."
    modified_bessel_k0 "The modified Bessel function of the second kind, of order 0."
    modified_bessel_k1 "The modified Bessel function of the second kind, of order 1."
    ndtr "The standard normal distribution function."
    ndtri "The inverse of `ndtr`."
    scaled_modified_bessel_k0 "exp(x) · modified_bessel_k0(x)."
    scaled_modified_bessel_k1 "exp(x) · modified_bessel_k1(x)."
}

/// A table of the functions of two operands, either of which may be a number. Each calls the method
/// of its own name, or that after `=`.
macro_rules! binary {
    ($table:ident: $($name:ident $(= $method:path,)? $doc:literal)*) => {
        functions! { $table: $(
            #[doc = $doc]
            fn $name(input: Operand, other: Operand) -> Tensor {
                let input = input.beside(stringify!($name), &other)?;
                with!(other => binary!(@method $name $($method)?)(&input, other))
            }
        )* }
    };
    (@method $name:ident) => { Tensor::$name };
    (@method $name:ident $method:path) => { $method };
}

binary! { BINARY:
    atan2 "The angle of the point (`other`, `input`)."
    bitwise_and = std::ops::BitAnd::bitand, "`input & other`."
    bitwise_left_shift = std::ops::Shl::shl, "`input << other`."
    bitwise_or = std::ops::BitOr::bitor, "`input | other`."
    bitwise_right_shift = std::ops::Shr::shr, "`input >> other`."
    bitwise_xor = std::ops::BitXor::bitxor, "`input ^ other`."
    copysign "The size of `input`, with the sign of `other`."
    eq "`input == other`."
    floor_divide "`input // other`."
    fmod "The remainder that has the sign of `input`."
    ge "`input >= other`."
    gt "`input > other`."
    igamma "The regularised lower incomplete gamma function."
    igammac "1 − igamma(input, other), without the cancellation."
    le "`input <= other`."
    logaddexp "log(exp(input) + exp(other)), without overflow."
    lt "`input < other`."
    maximum "The greater of each pair, or NaN if either is."
    minimum "The lesser of each pair, or NaN if either is."
    mul = std::ops::Mul::mul, "`input * other`."
    ne "`input != other`."
    remainder "`input % other`, which has the sign of `other`."
    xlogy "input · log(other), and 0 where `input` is."
}

binary! { SPECIAL:
    xlog1py "input · log1p(other), and 0 where `input` is."
}

fn scaled(other: Operand, alpha: Operand, beside: &Tensor) -> Result<Operand> {
    if matches!(alpha, Operand::Int(1) | Operand::Bool(true)) {
        return Ok(other);
    }
    let other = other.beside("alpha", &Operand::Tensor(beside.clone()))?;
    Ok(Operand::Tensor(with!(alpha => other * alpha)))
}

fn is_close(input: &Tensor, other: &Tensor, rtol: f64, atol: f64, equal_nan: bool) -> Tensor {
    let is_close = input.isclose(other, rtol, atol);
    if equal_nan { is_close | (input.isnan() & other.isnan()) } else { is_close }
}

functions! { TENSOR:
    /// `input + alpha * other`.
    fn add(input: Operand, other: Operand; alpha: Operand = 1) -> Tensor {
        let input = input.beside("add", &other)?;
        let other = scaled(other, alpha, &input)?;
        with!(other => input + other)
    }

    /// `input - alpha * other`.
    fn sub(input: Operand, other: Operand; alpha: Operand = 1) -> Tensor {
        let input = input.beside("sub", &other)?;
        let other = scaled(other, alpha, &input)?;
        with!(other => input - other)
    }

    /// `input / other`, rounded down if `rounding_mode` is "floor", and towards zero if it is
    /// "trunc".
    fn div(input: Operand, other: Operand; rounding_mode: Option<String> = None) -> Tensor {
        let input = input.beside("div", &other)?;
        let modes = [("floor", true), ("trunc", false)];
        match rounding_mode.map(|mode| choose("rounding_mode", &mode, &modes)).transpose()? {
            None => with!(other => input / other),
            Some(true) => with!(other => input.floor_divide(other)),
            Some(false) => with!(other => input.trunc_divide(other)),
        }
    }

    /// `input ** exponent`.
    fn pow(input: Operand, exponent: Operand) -> Tensor {
        let input = input.beside("pow", &exponent)?;
        with!(exponent => input.pow(exponent))
    }

    /// `-input`.
    fn neg(input: Tensor) -> Tensor { -input }

    /// `~input`.
    fn bitwise_not(input: Tensor) -> Tensor { !input }

    /// The nearest multiple of 10 to the power of `-decimals`. A tie goes to the even one.
    fn round(input: Tensor; decimals: i32 = 0) -> Tensor {
        let scale = 10f64.powi(decimals.saturating_abs());
        match decimals {
            0 => input.round(),
            1.. => ((&input * scale).round() / scale).to_dtype(input.dtype()),
            _ => ((&input / scale).round() * scale).to_dtype(input.dtype()),
        }
    }

    /// Whether both of each pair are other than zero.
    fn logical_and(input: Tensor, other: Tensor) -> Tensor { input.logical_and(&other) }

    /// Whether either of each pair is other than zero.
    fn logical_or(input: Tensor, other: Tensor) -> Tensor { input.logical_or(&other) }

    /// Whether exactly one of each pair is other than zero.
    fn logical_xor(input: Tensor, other: Tensor) -> Tensor { input.logical_xor(&other) }

    /// Each value raised to `min`, and then lowered to `max`.
    fn clamp(input: Tensor, min: Option<Operand> = None, max: Option<Operand> = None) -> Tensor {
        require(min.is_some() || max.is_some(), "clamp: needs min or max")?;
        match (min, max) {
            (Some(min), Some(max)) => with!(min => with!(max => input.clamp(min, max))),
            (Some(min), None) => with!(min => input.clamp_min(min)),
            (None, Some(max)) => with!(max => input.clamp_max(max)),
            (None, None) => input,
        }
    }

    /// Each value raised to `min`.
    fn clamp_min(input: Tensor, min: Operand) -> Tensor { with!(min => input.clamp_min(min)) }

    /// Each value lowered to `max`.
    fn clamp_max(input: Tensor, max: Operand) -> Tensor { with!(max => input.clamp_max(max)) }

    /// Replaces NaN, ∞ and −∞: by default with 0 and the dtype's extremes.
    fn nan_to_num(
        input: Tensor, nan: Option<f64> = 0.0, posinf: Option<f64> = None,
        neginf: Option<f64> = None,
    ) -> Tensor {
        input.nan_to_num(nan.unwrap_or(0.0), posinf, neginf)
    }

    /// log(p / (1 − p)), where p is `input` kept `eps` away from 0 and 1.
    fn logit(input: Tensor, eps: Option<f64> = None) -> Tensor {
        eps.iter().fold(input, |p, eps| p.clamp(*eps, 1.0 - eps)).logit()
    }

    /// The `n`th derivative of `digamma`.
    fn polygamma(n: usize, input: Tensor) -> Tensor { input.polygamma(n) }

    /// Whether each pair is equal, or finite and within `atol + rtol * abs(other)`.
    fn isclose(
        input: Tensor, other: Tensor, rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = False,
    ) -> Tensor {
        is_close(&input, &other, rtol, atol, equal_nan)
    }

    /// Whether `isclose` holds for every pair. It waits for the device.
    fn allclose(
        input: Tensor, other: Tensor, rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = False,
    ) -> bool {
        interruptibly(|| is_close(&input, &other, rtol, atol, equal_nan).all(..).item())?
    }

    /// Whether each of `elements` is among `test_elements`.
    fn isin(elements: Operand, test_elements: Operand; invert: bool = False) -> Tensor {
        let elements = elements.beside("isin", &test_elements)?;
        let found =
            elements.isin(&test_elements.beside("isin", &Operand::Tensor(elements.clone()))?);
        if invert { !found } else { found }
    }

    /// Complex numbers, from their two parts.
    fn complex(real: Tensor, imag: Tensor) -> Tensor { Tensor::complex(&real, &imag) }

    /// Complex numbers, from their moduli and their arguments.
    fn polar(abs: Tensor, angle: Tensor) -> Tensor { Tensor::polar(&abs, &angle) }

    /// The real part.
    fn real(input: Tensor) -> Tensor as view { input.real() }

    /// The imaginary part.
    fn imag(input: Tensor) -> Tensor as view { input.imag() }

    /// The two parts of complex numbers, along a new last axis.
    fn view_as_real(input: Tensor) -> Tensor as view { input.view_as_real() }

    /// Complex numbers, from their two parts along the last axis.
    fn view_as_complex(input: Tensor) -> Tensor as view { input.view_as_complex() }
}
