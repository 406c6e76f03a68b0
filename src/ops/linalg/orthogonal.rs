//! The factorisations with orthogonal factors (QR, `eigh` and `svd`), on plain tensors: all that surrounds their kernels.
//!
//! A kernel sees values near 1, and never a NaN or an infinity, which could keep an iteration from ending.
//! Orders and signs are fixed here, so they are the same on every device.

use super::blocked::{Reflections, householder, launch_anywhere, output};
use crate::ir::{Func, Linalg};
use crate::tensor::Array;
use crate::{DType, Tensor};

/// Matrices, in exact units that bring their largest values near 1.
struct Scaled {
    values: Tensor,
    unit: Tensor,
    /// For each matrix, 1 if it was finite. If not this is NaN, and zeros have taken its place.
    soundness: Tensor,
}

impl Scaled {
    /// With a unit for all the values along `axes`.
    fn new(a: &Tensor, axes: &[isize]) -> Self {
        let largest = a.abs().largest(axes);
        let is_finite = largest.isfinite().all_keepdim([-2, -1]);
        let unit = Tensor::from(power_of_two_near(largest.whole_batch()));
        let soundness = is_finite.where_(a.zeros_of(&[]) + 1, f64::NAN);
        Self { values: is_finite.where_(a / &unit, 0), unit, soundness }
    }

    /// Eigenvalues or singular values of the original, as a row.
    fn restore(&self, values: &Tensor) -> Tensor {
        values * (&self.unit * &self.soundness).squeeze(-1)
    }
}

/// Within a factor of two, and 1 for zero.
fn power_of_two_near(size: &Array) -> Array {
    let steps = if size.dtype() == DType::F64 { 10 } else { 7 };
    let [unit] = Array::map([size], |[size]| {
        let (mut rest, mut unit) =
            (size.is(Func::Eq, 0).select(size.literal(1), size), size.literal(1));
        for factor in (0..steps).rev().map(|step| f64::from(1 << step).exp2()) {
            let [up, down, same] = [factor, factor.recip(), 1.0].map(|x| size.literal(x));
            let (is_large, is_small) = (up.with(Func::Le, rest), rest.with(Func::Lt, down));
            unit = unit * is_large.select(up, is_small.select(down, same));
            rest = rest * is_large.select(down, is_small.select(up, same));
        }
        [unit]
    });
    unit
}

/// Q and R, reduced, with no negative value on R's diagonal.
pub(super) fn qr(a: &Tensor) -> [Tensor; 2] {
    let (m, n, scaled) = (a.rows(), a.columns(), Scaled::new(a, &[-2]));
    let k = m.min(n);
    let packed = householder(&scaled.values.block(0..m, 0..k));
    let signs =
        packed.main_diagonal().unsqueeze(-2).lt(0).where_(-&scaled.soundness, &scaled.soundness);
    let q = Reflections::new(&packed).basis() * &signs;
    let mut r = packed.block(0..k, 0..k) * signs.mt();
    if n > k {
        r = Tensor::cat(&[r, q.mt().matmul(&scaled.values.block(0..m, k..n))], -1);
    }
    [q, (r * scaled.unit).triu(0)]
}

/// Ascending eigenvalues of the symmetric matrix that has this lower triangle, and perhaps its eigenvectors.
pub(super) fn eigh(a: &Tensor, has_vectors: bool) -> Vec<Tensor> {
    let (n, kernel) = (a.rows(), Linalg::Eigh { has_vectors });
    let scaled = Scaled::new(&(a.tril(0) + a.tril(-1).mt()), &[-2, -1]);
    let [values, vectors] = [&[n][..], &[n, n]].map(|shape| output(a, a.dtype(), shape));
    if !has_vectors {
        let [values] = launch_anywhere(kernel, &scaled.values, [values]);
        return vec![scaled.restore(&sorted(&values, false).0)];
    }
    let [values, vectors] = launch_anywhere(kernel, &scaled.values, [values, vectors]);
    let (values, order) = sorted(&values, false);
    let vectors = vectors.reordered(&order);
    vec![scaled.restore(&values), (&vectors * orientations(&vectors, &scaled)).mt()]
}

/// Descending singular values, and perhaps U and V, reduced.
pub(super) fn svd(a: &Tensor, has_vectors: bool) -> Vec<Tensor> {
    if a.rows() < a.columns() {
        let mut factors = svd(&a.mt(), has_vectors);
        factors[1..].reverse();
        return factors;
    }
    let (n, kernel, scaled) = (a.columns(), Linalg::Svd { has_vectors }, Scaled::new(a, &[-2, -1]));
    let tall = (a.rows() > n).then(|| qr(&scaled.values));
    let square = tall.as_ref().map_or(&scaled.values, |[_, r]| r);
    let [values, vectors] = [&[n][..], &[n, n]].map(|shape| output(a, a.dtype(), shape));
    if !has_vectors {
        let [values] = launch_anywhere(kernel, square, [values]);
        return vec![scaled.restore(&sorted(&values, true).0)];
    }
    let [values, left, right] = launch_anywhere(kernel, square, [values, vectors.clone(), vectors]);
    let (values, order) = sorted(&values, true);
    let signs = orientations(&right.reordered(&order), &scaled);
    let [u, v] = [left, right].map(|vectors| (vectors.reordered(&order) * &signs).mt());
    vec![scaled.restore(&values), tall.map_or(u.clone(), |[q, _]| q.matmul(&u)), v]
}

/// The values in order, and that order as a column of positions.
fn sorted(values: &Tensor, is_descending: bool) -> (Tensor, Tensor) {
    let last = values.ndim() - 1;
    let order = values.sorting_order("linalg", last, is_descending);
    (values.gathered(last, &order), order.unsqueeze(-1))
}

/// For each row, the sign that gives it a positive product with one fixed vector. No vector with a symmetry is
/// orthogonal to that one, so rounding does not decide.
fn orientations(vectors: &Tensor, scaled: &Scaled) -> Tensor {
    let positions = Tensor::positions("linalg", vectors.columns(), vectors.device());
    let weights = (positions.to_dtype(vectors.dtype()) + std::f64::consts::E).rsqrt();
    (vectors * weights).sum_keepdim(-1).lt(0).where_(-&scaled.soundness, &scaled.soundness)
}
