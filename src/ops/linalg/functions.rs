//! Norms, powers and exponentials of matrices.

use super::matrices::Call;
use super::solve::General;
use super::{inv, svdvals};
use crate::ops::Integer;
use crate::{DType, Tensor};

/// A norm for [`matrix_norm`]. An `f64` converts to an [`Order`](Self::Order).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of squares.
    #[default]
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// 1 is the largest sum of a column's magnitudes, ∞ that of a row's, and 2 the largest singular value. The
    /// negative of each is the smallest.
    Order(f64),
}

impl From<f64> for MatrixNorm {
    fn from(order: f64) -> Self {
        Self::Order(order)
    }
}

/// A norm of each matrix. Those that need no singular values take complex matrices too.
#[track_caller]
pub fn matrix_norm(a: &Tensor, norm: impl Into<MatrixNorm>) -> Tensor {
    const OP: &str = "matrix_norm";
    let (call, a) = Call::begin_any(OP, a);
    let order = match norm.into() {
        MatrixNorm::Frobenius => return call.end(&a.norm(2.0, [-2, -1])),
        MatrixNorm::Nuclear => {
            a.expect_real(OP);
            return call.end(&svdvals(&a).sum(-1));
        }
        MatrixNorm::Order(order) => order,
    };
    let sizes = match order.abs() {
        1.0 => a.abs().sum(-2),
        f64::INFINITY => a.abs().sum(-1),
        2.0 => {
            a.expect_real(OP);
            svdvals(&a)
        }
        _ => mistake!(Value, "{OP}: the order must be ±1, ±2 or ±∞, not {order}"),
    };
    if order > 0.0 {
        return call.end(&sizes.largest(&[-1]).squeeze(-1));
    }
    check_shape!(sizes.size(-1) > 0, "{OP}: shape {:?} has no smallest sum or value", a.shape());
    call.end(&sizes.min(-1))
}

/// The product of `exponent` copies of each matrix, which may be complex. A negative exponent takes the [`inv`] first.
#[track_caller]
pub fn matrix_power(a: &Tensor, exponent: impl Integer) -> Tensor {
    let (call, a) = Call::begin_any("matrix_power", a);
    call.expect_square(&a);
    let (exponent, mut product) = (exponent.signed(), None::<Tensor>);
    let base = if exponent < 0 { inv(&a) } else { a.clone() };
    for bit in (0..usize::BITS).rev() {
        product = product.map(|own| own.matmul(&own));
        if exponent.unsigned_abs() >> bit & 1 == 1 {
            product = Some(product.map_or_else(|| base.clone(), |own| own.matmul(&base)));
        }
    }
    call.end(&product.unwrap_or_else(|| a.identity_like() + a.zeros_like()))
}

/// The exponential of each matrix, which may be complex, by scaling and squaring a Padé approximant.
///
/// The number of squarings depends on the norm, so the call waits for that.
#[track_caller]
pub fn matrix_exp(a: &Tensor) -> Tensor {
    let (call, a) = Call::begin_any("matrix_exp", a);
    call.expect_square(&a);
    // Higham's degrees, and the 1-norms up to which they are exact to rounding.
    let (degree, reach) = if a.dtype().to_real() == DType::F64 { (13, 5.37) } else { (7, 3.92) };
    let halvings = (matrix_norm(&a.detach(), 1.0) / reach).log2().ceil().clamp_min(0);
    let halvings = halvings.isfinite().where_(halvings, 0).unsqueeze(-1).unsqueeze(-1);
    let mut result = pade(&(&a * halvings.full_like(0.5).pow(&halvings)), degree);
    for done in 0..most_of(&halvings) {
        result = halvings.gt(done).where_(result.matmul(&result), &result);
    }
    call.end(&result)
}

/// The largest of these counts, over any `vmap` too. Where nothing may wait, it is the most that a norm can need.
fn most_of(halvings: &Tensor) -> usize {
    let counts = halvings.whole_batch().cast(DType::I32).read_blocking::<i32>("matrix_exp");
    match counts {
        Ok(counts) => counts.into_iter().max().unwrap_or(0) as usize,
        Err(crate::Error::WouldBlock { .. }) => f32::MAX_EXP as usize,
        // The result has the same fault.
        Err(_) => 0,
    }
}

/// p(A) / p(−A), where p has an odd `degree`.
fn pade(a: &Tensor, degree: usize) -> Tensor {
    let (square, mut power, mut coefficient) = (a.matmul(a), a.identity_like(), 1.0);
    let mut sums = [a.zeros_like(), a.zeros_like()];
    for k in 0..=degree {
        if k >= 2 && k.is_multiple_of(2) {
            power = if k == 2 { square.clone() } else { power.matmul(&square) };
        }
        sums[k % 2] += &power * coefficient;
        coefficient *= (degree - k) as f64 / ((k + 1) * (2 * degree - k)) as f64;
    }
    let (even, odd) = (&sums[0], a.matmul(&sums[1]));
    // Within its reach, p(−A) is far from singular.
    General::new(&(even - &odd)).solution(&(even + &odd))
}
