//! Linear systems, inverses and least squares.

use super::matrices::Call;
use super::qr;
use super::systems::{Factored, solve_triangle};
use crate::Tensor;
use crate::ir::{Triangle, broadcast_shapes};

/// The X with `a` · X = `b`, by LU with partial pivoting. `b` is a batch of vectors if it has one axis, or the shape
/// of `a` less its last axis, and otherwise of matrices. Both may be complex.
///
/// A matrix is a fault if it is singular to working precision: a pivot is no more than its own rounding error.
#[track_caller]
pub fn solve(a: &Tensor, b: &Tensor) -> Tensor {
    let (_call, x, pivots) = attempt("solve", a, Some(b));
    x.subject_to(&pivots.verified_pivots("is singular; use pinv, or test it with solve_ex"))
}

/// [`solve`] with no fault, and an i32 `info` for each matrix. That is 0, or else the number, from 1, of the first
/// pivot that vanished, and then the solution is huge or not finite.
#[track_caller]
pub fn solve_ex(a: &Tensor, b: &Tensor) -> (Tensor, Tensor) {
    let (_call, x, pivots) = attempt("solve_ex", a, Some(b));
    (x, pivots.first_failure())
}

/// The inverse, which may be complex. A singular matrix is a fault, as for [`solve`].
#[track_caller]
pub fn inv(a: &Tensor) -> Tensor {
    let (_call, x, pivots) = attempt("inv", a, None);
    x.subject_to(&pivots.verified_pivots("is singular; use pinv, or test it with inv_ex"))
}

/// [`inv`] with no fault, and the `info` of [`solve_ex`].
#[track_caller]
pub fn inv_ex(a: &Tensor) -> (Tensor, Tensor) {
    let (_call, x, pivots) = attempt("inv_ex", a, None);
    (x, pivots.first_failure())
}

/// The solution for `b` or else for the identity, and whether each pivot is sound.
#[track_caller]
fn attempt(op: &'static str, a: &Tensor, b: Option<&Tensor>) -> (Call, Tensor, Tensor) {
    let (call, wide) = Call::begin_any(op, a);
    call.expect_square(a);
    let right = match b {
        Some(b) => RightSide::new(&call, a, b, holds_vectors(a, b)),
        None => RightSide { columns: wide.identity_like(), is_vector: false },
    };
    let (x, pivots) = solve_general(&wide, &right.columns);
    let x = right.end(&call, &x);
    (call, x, pivots)
}

/// A complex system is a real one of twice the size, with the parts of each unknown side by side.
pub(super) fn solve_general(a: &Tensor, b: &Tensor) -> (Tensor, Tensor) {
    if !a.dtype().is_complex() {
        let factored = Factored::new(a);
        return (factored.solve(b), factored.sound_pivots());
    }
    let interleaved =
        |parts: [Tensor; 2], axis: isize| Tensor::stack(&parts, axis).flatten(axis - 1, axis);
    let rows = [[a.real(), -a.imag()], [a.imag(), a.real()]].map(|parts| interleaved(parts, -1));
    let (x, pivots) = solve_general(&interleaved(rows, -2), &interleaved([b.real(), b.imag()], -2));
    let x = x.unflatten(-2, [a.rows(), 2]).mt().view_as_complex();
    (x, pivots.unflatten(-1, [a.rows(), 2]).all(-1))
}

/// The X with `a` · X = `b`, where only the `upper` or else the lower triangle of `a` is read. `b` is a batch of
/// matrices, or one vector. A zero on the diagonal is a fault.
#[track_caller]
pub fn solve_triangular(a: &Tensor, b: &Tensor, upper: bool) -> Tensor {
    substitute("solve_triangular", a, b, |a, b| {
        solve_triangle(a, b, Triangle { is_upper: upper, is_unit: false })
    })
}

/// The X with A · X = `b`, where `lower` is the [`cholesky`](super::cholesky) factor of A. `b` is a batch of matrices,
/// or one vector.
#[track_caller]
pub fn cholesky_solve(b: &Tensor, lower: &Tensor) -> Tensor {
    substitute("cholesky_solve", lower, b, |lower, b| {
        solve_triangle(&lower.mt(), &solve_triangle(lower, b, Triangle::LOWER), Triangle::UPPER)
    })
}

#[track_caller]
fn substitute(
    op: &'static str,
    a: &Tensor,
    b: &Tensor,
    solve: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> Tensor {
    let (call, wide) = Call::begin(op, a);
    call.expect_square(a);
    let right = RightSide::new(&call, a, b, b.ndim() == 1);
    let pivots =
        wide.detach().main_diagonal().ne(0).verified_pivots("is singular: its diagonal has a zero");
    right.end(&call, &solve(&wide, &right.columns).subject_to(&pivots))
}

/// The X that brings `a` · X closest to `b`, by QR. For a wide matrix it is the solution with the least norm. `b` is
/// read as by [`solve`].
///
/// A matrix without full rank is a fault. For those, multiply `b` by [`pinv`](super::pinv).
#[track_caller]
pub fn lstsq(a: &Tensor, b: &Tensor) -> Tensor {
    const ROUNDINGS: f64 = 4.0;
    let (call, wide) = Call::begin("lstsq", a);
    let (right, is_tall) =
        (RightSide::new(&call, a, b, holds_vectors(a, b)), a.rows() >= a.columns());
    let (q, r) = qr(&if is_tall { wide } else { wide.mt() });
    let x = match is_tall {
        true => solve_triangle(&r, &q.mt().matmul(&right.columns), Triangle::UPPER),
        false => q.matmul(&solve_triangle(&r.mt(), &right.columns, Triangle::LOWER)),
    };
    let noise = r.detach().norm(2.0, -2) * (ROUNDINGS * r.dtype().epsilon_and_largest().0);
    let pivots = (!r.detach().main_diagonal().le(noise))
        .verified_pivots("does not have full rank; use pinv");
    right.end(&call, &x.subject_to(&pivots))
}

/// PyTorch's rule for when `b` holds vectors.
fn holds_vectors(a: &Tensor, b: &Tensor) -> bool {
    b.ndim() == 1 || *b.shape() == a.shape()[..a.ndim() - 1]
}

/// The right-hand sides of a system, as matrices.
struct RightSide {
    columns: Tensor,
    is_vector: bool,
}

impl RightSide {
    #[track_caller]
    fn new(call: &Call, a: &Tensor, b: &Tensor, is_vector: bool) -> Self {
        a.expect_same_dtype(call.op, b);
        let columns = if is_vector { b.widened().unsqueeze(-1) } else { b.widened() };
        let fits = columns.ndim() >= 2
            && columns.rows() == a.rows()
            && broadcast_shapes(a.batch_shape(), columns.batch_shape()).is_some();
        check_shape!(
            fits,
            "{}: a right-hand side of shape {:?} does not fit matrices of shape {:?}",
            call.op,
            b.shape(),
            a.shape()
        );
        Self { columns, is_vector }
    }

    #[track_caller]
    fn end(&self, call: &Call, x: &Tensor) -> Tensor {
        call.end(&if self.is_vector { x.squeeze(-1) } else { x.clone() })
    }
}
