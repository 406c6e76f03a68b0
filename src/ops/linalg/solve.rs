//! Linear systems, inverses and least squares.

use super::conditioning::is_distinguishable;
use super::matrices::Call;
use super::qr;
use super::systems::{Factored, solve_triangle};
use crate::Tensor;
use crate::ir::{Triangle, broadcast_shapes};

/// The X with `a` · X = `b`, by LU with partial pivoting. `b` is a batch of vectors if it has one axis, or the shape
/// of `a` less its last axis, and otherwise of matrices. Both may be complex.
///
/// A matrix is a fault if it is singular to working precision: a pivot, or its smallest singular value, is no more than
/// the rounding error of its factors.
#[track_caller]
pub fn solve(a: &Tensor, b: &Tensor) -> Tensor {
    let (_call, x, tests) = attempt("solve", a, Some(b), false);
    x.subject_to(&tests.verified_by_matrix("is singular; use pinv, or test it with solve_ex"))
}

/// [`solve`] with no fault, and an i32 `info` for each matrix of size n. That is 0, or the number from 1 of the first
/// pivot that vanished, or n + 1 if only the smallest singular value did. Such a solution is huge or not finite, and
/// sends no gradient back.
#[track_caller]
pub fn solve_ex(a: &Tensor, b: &Tensor) -> (Tensor, Tensor) {
    let (call, x, tests) = attempt("solve_ex", a, Some(b), true);
    (call.flagged(&x), tests.first_failure())
}

/// The inverse, which may be complex. A singular matrix is a fault, as for [`solve`].
#[track_caller]
pub fn inv(a: &Tensor) -> Tensor {
    let (_call, x, tests) = attempt("inv", a, None, false);
    x.subject_to(&tests.verified_by_matrix("is singular; use pinv, or test it with inv_ex"))
}

/// [`inv`] with no fault, and the `info` of [`solve_ex`].
#[track_caller]
pub fn inv_ex(a: &Tensor) -> (Tensor, Tensor) {
    let (call, x, tests) = attempt("inv_ex", a, None, true);
    (call.flagged(&x), tests.first_failure())
}

/// The solution for `b` or else for the identity, and each matrix's tests.
#[track_caller]
fn attempt(
    op: &'static str,
    a: &Tensor,
    b: Option<&Tensor>,
    is_gated: bool,
) -> (Call, Tensor, Tensor) {
    let (call, wide) = Call::begin_any(op, a);
    call.expect_square(a);
    let right = match b {
        Some(b) => RightSide::new(&call, a, b, holds_vectors(a, b)),
        None => RightSide { columns: wide.identity_like(), is_vector: false },
    };
    let system = General::new(&wide);
    let tests = system.tests();
    let x = if is_gated {
        system.gated_solution(&right.columns, &tests)
    } else {
        system.solution(&right.columns)
    };
    let x = right.end(&call, &x);
    (call, x, tests)
}

/// Factored matrices that may be complex. A complex system is a real one of twice the size, with the parts of each
/// unknown side by side.
pub(super) struct General {
    factored: Factored,
    is_complex: bool,
}

fn interleaved(parts: [Tensor; 2], axis: isize) -> Tensor {
    Tensor::stack(&parts, axis).flatten(axis - 1, axis)
}

impl General {
    pub fn new(a: &Tensor) -> Self {
        if !a.dtype().is_complex() {
            return Self { factored: Factored::new(a), is_complex: false };
        }
        let rows =
            [[a.real(), -a.imag()], [a.imag(), a.real()]].map(|parts| interleaved(parts, -1));
        Self { factored: Factored::new(&interleaved(rows, -2)), is_complex: true }
    }

    pub fn solution(&self, b: &Tensor) -> Tensor {
        if !self.is_complex {
            return self.factored.solve(b);
        }
        let x = self.factored.solve(&interleaved([b.real(), b.imag()], -2));
        x.unflatten(-2, [b.rows(), 2]).mt().view_as_complex()
    }

    /// With no gradient from a matrix that fails its `tests`, which would be NaN even if the caller masks the solution.
    fn gated_solution(mut self, b: &Tensor, tests: &Tensor) -> Tensor {
        let is_sound = tests.all_keepdim(-1).unsqueeze(-1);
        let gated =
            |x: &Tensor| if x.has_history() { is_sound.where_(x, x.detach()) } else { x.clone() };
        self.factored.matrix = gated(&self.factored.matrix);
        self.solution(&gated(b))
    }

    /// [`Factored::tests`] in one row, with one for each complex pivot.
    fn tests(&self) -> Tensor {
        let [mut pivots, whole] = self.factored.tests();
        if self.is_complex {
            pivots = pivots.unflatten(-1, [pivots.size(-1) / 2, 2]).all(-1);
        }
        Tensor::cat(&[pivots, whole], -1)
    }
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
    let pivots = wide
        .detach()
        .main_diagonal()
        .ne(0)
        .verified_by_matrix("is singular: its diagonal has a zero");
    right.end(&call, &solve(&wide, &right.columns).subject_to(&pivots))
}

/// The X that brings `a` · X closest to `b`, by QR. For a wide matrix it is the solution with the least norm. `b` is
/// read as by [`solve`].
///
/// A matrix without full rank is a fault. For those, multiply `b` by [`pinv`](super::pinv).
#[track_caller]
pub fn lstsq(a: &Tensor, b: &Tensor) -> Tensor {
    let (call, wide) = Call::begin("lstsq", a);
    let (right, is_tall) =
        (RightSide::new(&call, a, b, holds_vectors(a, b)), a.rows() >= a.columns());
    let (q, r) = qr(&if is_tall { wide } else { wide.mt() });
    let x = match is_tall {
        true => solve_triangle(&r, &q.mt().matmul(&right.columns), Triangle::UPPER),
        false => q.matmul(&solve_triangle(&r.mt(), &right.columns, Triangle::LOWER)),
    };
    let r = r.detach();
    let tests = r.main_diagonal().ne(0) & is_distinguishable(&r, None, &r);
    let pivots = tests.verified_by_matrix("does not have full rank; use pinv");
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
        // Under mixed precision, the result of a matmul may meet f32.
        match call.mixes(a, b) {
            true => a.expect_same_device(call.op, b),
            false => a.expect_same_dtype(call.op, b),
        }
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
