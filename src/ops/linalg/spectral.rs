//! Eigenvalues of symmetric matrices, and singular values, with their vectors.

use super::matrices::Call;
use super::orthogonal;
use super::rules::Factorization;
use crate::Tensor;
use crate::autograd::{Derivatives, Saved};

/// The eigenvalues of a symmetric matrix in ascending order, and its orthonormal eigenvectors as columns. It reads
/// only the lower triangle. A matrix with a NaN or an infinity gives NaN.
///
/// A vector has no derivative where its eigenvalue is repeated, so a gradient that passes through one is NaN.
/// On a GPU, a matrix too large for a workgroup goes through the CPU, and the call then waits.
#[track_caller]
pub fn eigh(a: &Tensor) -> (Tensor, Tensor) {
    let (call, a) = Call::begin("eigh", a);
    call.expect_square(&a);
    let [values, vectors] = Eigh { has_vectors: true }.of(&a);
    (call.end(&values), call.end(&vectors))
}

/// The eigenvalues of [`eigh`] alone. Their gradient is finite at repeated ones too.
#[track_caller]
pub fn eigvalsh(a: &Tensor) -> Tensor {
    let (call, a) = Call::begin("eigvalsh", a);
    call.expect_square(&a);
    // A derivative needs the vectors.
    let [values] = if a.has_history() { [eigh(&a).0] } else { Eigh { has_vectors: false }.of(&a) };
    call.end(&values)
}

/// U, S and Vᵀ with U · diag(S) · Vᵀ = `a`, reduced: for m × n and k the lesser, they are m × k, k and k × n. S
/// descends.
///
/// Repeated values, NaN and large matrices are as for [`eigh`], where the size is k.
#[track_caller]
pub fn svd(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let (call, a) = Call::begin("svd", a);
    let [s, u, v] = Svd { has_vectors: true }.of(&a);
    (call.end(&u), call.end(&s), call.end(&v.mt()))
}

/// The singular values of [`svd`] alone. Their gradient is finite at repeated ones too.
#[track_caller]
pub fn svdvals(a: &Tensor) -> Tensor {
    let (call, a) = Call::begin("svdvals", a);
    let [values] = if a.has_history() { [svd(&a).1] } else { Svd { has_vectors: false }.of(&a) };
    call.end(&values)
}

#[derive(Clone, Copy)]
struct Eigh {
    has_vectors: bool,
}

impl Factorization for Eigh {
    const NAME: &str = "eigh";

    fn run(self, a: &Tensor) -> Vec<Tensor> {
        orthogonal::eigh(a, self.has_vectors)
    }

    fn tangents(self, da: &Tensor, saved: &Saved, grads: Option<&Derivatives>) -> Vec<Tensor> {
        let [values, v] = saved.outputs() else { unreachable!("a traced call keeps the vectors") };
        let moved = da.symmetric_part().matmul(v);
        let mixing = Unused::of(values, grads).over_pairs(&v.mt().matmul(&moved), &gaps(values));
        vec![(v * &moved).sum(-2), v.matmul(&mixing)]
    }
}

/// Its results are S, U and V.
#[derive(Clone, Copy)]
struct Svd {
    has_vectors: bool,
}

impl Factorization for Svd {
    const NAME: &str = "svd";

    fn run(self, a: &Tensor) -> Vec<Tensor> {
        orthogonal::svd(a, self.has_vectors)
    }

    /// The symmetric part of Uᵀ · dA · V turns both bases alike, and its skew part turns them apart.
    fn tangents(self, da: &Tensor, saved: &Saved, grads: Option<&Derivatives>) -> Vec<Tensor> {
        let [s, u, v] = saved.outputs() else { unreachable!("a traced call keeps the vectors") };
        let (unused, moved) = (Unused::of(s, grads), da.matmul(v));
        let (within, row, column) = (u.mt().matmul(&moved), s.unsqueeze(-2), s.unsqueeze(-1));
        let alike = unused.over_pairs(&within.symmetric_part(), &gaps(s));
        let apart = unused.over_pairs(&((&within - within.mt()) * 0.5), &(&row + &column));
        let (mut du, mut dv) = (u.matmul(&(&alike + &apart)), v.matmul(&(alike - apart)));
        // The longer vectors can also leave their span.
        if da.rows() > da.columns() {
            du += quotient(&(&moved - u.matmul(&within)), &row, &unused.0);
        } else if da.rows() < da.columns() {
            dv += quotient(&(da.mt().matmul(u) - v.matmul(&within.mt())), &row, &unused.0);
        }
        vec![(u * moved).sum(-2), du, dv]
    }
}

/// Each value less each other. Within rounding they are tied, since dividing by such a gap gives numbers with no right digit.
fn gaps(values: &Tensor) -> Tensor {
    const ROUNDINGS: f64 = 16.0;
    let (row, column) = (values.unsqueeze(-2), values.unsqueeze(-1));
    let noise = row.detach().abs().maximum(column.detach().abs())
        * (ROUNDINGS * values.dtype().epsilon_and_largest().0);
    let gaps = row - column;
    gaps.detach().abs().le(noise).where_(0, gaps)
}

/// A row that says of each value whether no gradient reaches it or its vectors. Ties among those do no harm, as when
/// only the leading vectors are used.
struct Unused(Tensor);

impl Unused {
    fn of(values: &Tensor, grads: Option<&Derivatives>) -> Self {
        let all = values.detach().unsqueeze(-2).zeros_like().eq(0);
        let Some(grads) = grads else { return Self(!all) };
        let of_values = grads[0].as_ref().map(|grad| grad.unsqueeze(-2));
        let matrices = of_values.iter().chain(grads[1..].iter().flatten());
        Self(matrices.fold(all, |so_far, grad| so_far & grad.detach().eq(0).all_keepdim(-2)))
    }

    /// `coupling / gaps` off the diagonal.
    fn over_pairs(&self, coupling: &Tensor, gaps: &Tensor) -> Tensor {
        let on_diagonal = gaps.diagonal_mask();
        let gaps = on_diagonal.where_(0, gaps);
        quotient(coupling, &gaps, &(on_diagonal | &self.0 & self.0.mt()))
    }
}

/// 0 where the divisor is 0 and that is harmless.
fn quotient(dividend: &Tensor, divisor: &Tensor, is_harmless: &Tensor) -> Tensor {
    dividend.div_unless(divisor, &(divisor.eq(0) & is_harmless))
}
