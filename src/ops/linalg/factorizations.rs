//! Cholesky, LU and QR.

use super::matrices::Call;
use super::rules::Factorization;
use super::systems::{over_upper_triangle, solve_triangle};
use super::{blocked, orthogonal};
use crate::Tensor;
use crate::autograd::{Derivatives, Saved};
use crate::ir::Triangle;

/// The lower triangular L with L · Lᵀ = `a`. A matrix that is not positive definite is a fault.
///
/// As in PyTorch, it reads only the lower triangle, and its gradient is that of a symmetric matrix.
#[track_caller]
pub fn cholesky(a: &Tensor) -> Tensor {
    let (call, factor, pivots) = attempt_cholesky("cholesky", a);
    call.end(&factor.subject_to(&pivots.verified_by_matrix(
        "is not positive definite; add to its diagonal, or test it with cholesky_ex",
    )))
}

/// [`cholesky`] with no fault, and an i32 `info` for each matrix. That is 0, or else the size of the first leading
/// square that is not positive definite, and then the factor is NaN and sends no gradient back.
///
/// ```
/// use tapegrad::{linalg, prelude::*};
///
/// let device = Device::auto()?;
/// let a = Tensor::ones([2, 2], &device);
/// let (_, info) = linalg::cholesky_ex(&a);
/// let jitter = info.ne(0).where_(1e-4, 0.0) * Tensor::eye(2, &device);
/// assert!(linalg::cholesky(&(a + jitter)).to_vec::<f32>().is_ok());
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn cholesky_ex(a: &Tensor) -> (Tensor, Tensor) {
    let (call, mut factor, pivots) = attempt_cholesky("cholesky_ex", a);
    let is_sound = pivots.all_keepdim(-1).unsqueeze(-1);
    if a.has_history() {
        // Again without the matrices that failed, whose gradient would be NaN even if the caller masks their factors.
        [factor] = Cholesky.of(&is_sound.where_(a.widened(), factor.identity_like()));
    }
    (call.flagged(&is_sound.where_(factor, f64::NAN)), pivots.first_failure())
}

/// The factor, and whether each pivot is sound.
#[track_caller]
fn attempt_cholesky(op: &'static str, a: &Tensor) -> (Call, Tensor, Tensor) {
    let (call, a) = Call::begin(op, a);
    call.expect_square(&a);
    let [factor] = Cholesky.of(&a);
    let pivots = factor.detach().main_diagonal().isfinite();
    (call, factor, pivots)
}

#[derive(Clone, Copy)]
struct Cholesky;

impl Factorization for Cholesky {
    const NAME: &str = "cholesky";

    fn run(self, a: &Tensor) -> Vec<Tensor> {
        vec![blocked::cholesky(a)]
    }

    /// L⁻¹ · dA · L⁻ᵀ is L⁻¹ · dL plus its transpose, and that is lower triangular.
    fn tangents(self, da: &Tensor, saved: &Saved, _: Option<&Derivatives>) -> Vec<Tensor> {
        let l = saved.output();
        let half = solve_triangle(l, &da.symmetric_part(), Triangle::LOWER);
        let whitened = solve_triangle(l, &half.mt(), Triangle::LOWER);
        vec![l.matmul(&whitened.tril(0).with_halved_diagonal()).tril(0)]
    }
}

/// P, L and U with P · L · U = `a`, by partial pivoting. For m × n and k the lesser, P is an m × m permutation, L is
/// m × k with ones on its diagonal, and U is k × n. A singular matrix has them too.
#[track_caller]
pub fn lu(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let (call, a) = Call::begin("lu", a);
    let [packed, order, _] = Lu.of(&a);
    let p = Tensor::positions(call.op, a.rows(), a.device()).unsqueeze(1).eq(order.mt());
    let [l, u] = unpacked(&packed);
    (call.end(&p.to_dtype(a.dtype())), call.end(&l), call.end(&u))
}

fn unpacked(packed: &Tensor) -> [Tensor; 2] {
    let (m, n) = (packed.rows(), packed.columns());
    [packed.block(0..m, 0..m.min(n)).unit_lower(), packed.block(0..m.min(n), 0..n).triu(0)]
}

/// Its results are those of [`blocked::lu`].
#[derive(Clone, Copy)]
pub(super) struct Lu;

impl Factorization for Lu {
    const NAME: &str = "lu";

    fn run(self, a: &Tensor) -> Vec<Tensor> {
        blocked::lu(a).into()
    }

    /// In the leading square, L⁻¹ · dA · U⁻¹ is L⁻¹ · dL below the diagonal, and dU · U⁻¹ elsewhere.
    fn tangents(self, da: &Tensor, saved: &Saved, _: Option<&Derivatives>) -> Vec<Tensor> {
        let (packed, m, n) = (saved.output(), da.rows(), da.columns());
        let (k, da) = (m.min(n), da.reordered(&saved.outputs()[1]));
        let [l, u] = &unpacked(&packed.block(0..k, 0..k));
        let from_left = |b: &Tensor| solve_triangle(l, b, Triangle::UNIT_LOWER);
        let both = over_upper_triangle(&from_left(&da.block(0..k, 0..k)), u);
        let (dl, du) = (l.matmul(&both.tril(-1)), both.triu(0).matmul(u));
        vec![if m > n {
            let rest = da.block(k..m, 0..k) - packed.block(k..m, 0..k).matmul(&du);
            Tensor::cat(&[dl + du, over_upper_triangle(&rest, u)], -2)
        } else {
            let rest = da.block(0..k, k..n) - dl.matmul(&packed.block(0..k, k..n));
            Tensor::cat(&[dl + du, from_left(&rest)], -1)
        }]
    }
}

/// Q and R with Q · R = `a`, reduced: for m × n and k the lesser, Q is m × k with orthonormal columns, and R is
/// k × n and upper triangular.
///
/// R's diagonal is never negative, which makes both unique. They have derivatives where the first k columns are independent.
#[track_caller]
pub fn qr(a: &Tensor) -> (Tensor, Tensor) {
    let (call, a) = Call::begin("qr", a);
    let [q, r] = Qr.of(&a);
    (call.end(&q), call.end(&r))
}

#[derive(Clone, Copy)]
struct Qr;

impl Factorization for Qr {
    const NAME: &str = "qr";

    fn run(self, a: &Tensor) -> Vec<Tensor> {
        orthogonal::qr(a).into()
    }

    /// Qᵀ · dA · R⁻¹ is the skew Qᵀ · dQ, plus a triangle.
    fn tangents(self, da: &Tensor, saved: &Saved, _: Option<&Derivatives>) -> Vec<Tensor> {
        let [q, r] = saved.outputs() else { unreachable!("it has two results") };
        let (m, k) = (q.rows(), q.columns());
        let moved = over_upper_triangle(&da.block(0..m, 0..k), &r.block(0..k, 0..k));
        let within = q.mt().matmul(&moved);
        let skew = within.tril(-1) - within.tril(-1).mt();
        let dr = (q.mt().matmul(da) - skew.matmul(r)).triu(0);
        vec![if m > k { q.matmul(&(skew - within)) + moved } else { q.matmul(&skew) }, dr]
    }
}
