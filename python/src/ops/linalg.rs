//! Products of tensors, and `linalg`.

#![allow(non_snake_case, reason = "these are the keywords of PyTorch")]

use tapegrad::linalg::{self, MatrixNorm};
use tapegrad::{DType, Tensor};

use super::reduce::over;
use crate::argument::{Dims, Ints, choose};
use crate::failure::Result;

fn adjoint(a: &Tensor) -> Tensor {
    a.transpose(-1, -2).conj()
}

fn adjoint_if(holds: bool, a: Tensor) -> Tensor {
    if holds { adjoint(&a) } else { a }
}

/// With the triangle that `uplo` names as the lower.
fn lower(a: Tensor, uplo: &str) -> Result<Tensor> {
    Ok(adjoint_if(choose("UPLO", &uplo.to_uppercase(), &[("L", false), ("U", true)])?, a))
}

/// Orthonormal `columns`, and then as many more as make a square. Those are arbitrary, and have no
/// derivative.
fn completed(columns: &Tensor) -> Tensor {
    let (rows, count) = (columns.size(-2), columns.size(-1));
    if rows == count {
        return columns.clone();
    }
    let (square, _) = linalg::qr(&columns.detach().pad([0, rows - count], 0));
    Tensor::cat(&[columns, &square.narrow(-1, count, rows - count)], -1)
}

functions! { TENSOR:
    /// `input @ other`. The axes before the last two broadcast, and a vector counts as a row or a
    /// column.
    fn matmul(input: Tensor, other: Tensor) -> Tensor { input.matmul(&other) }

    /// The product of each value of one vector with each of the other.
    fn outer(input: Tensor, vec2: Tensor) -> Tensor { input.outer(&vec2) }

    /// The Kronecker product.
    fn kron(input: Tensor, other: Tensor) -> Tensor { linalg::kron(&input, &other) }

    /// JAX's contraction. `contracted` and `batch` each pair a list of the axes of `input` with one
    /// of `other`.
    fn dot_general(
        input: Tensor, other: Tensor, contracted: (Ints, Ints), batch: (Ints, Ints) = ((), ()),
    ) -> Tensor {
        input.dot_general(&other, (contracted.0.0, contracted.1.0), (batch.0.0, batch.1.0))
    }

    /// The X with A · X = `input`, where `input2` is the Cholesky factor of A.
    fn cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor {
        linalg::cholesky_solve(&input, &adjoint_if(upper, input2))
    }
}

functions! { LINALG:
    /// The triangular L with L · Lᵀ = `A`, or its transpose. A matrix that is not positive definite
    /// is a fault.
    fn cholesky(A: Tensor; upper: bool = False) -> Tensor {
        adjoint_if(upper, linalg::cholesky(&adjoint_if(upper, A)))
    }

    /// `cholesky`, with a status in place of the fault: 0 where it succeeded.
    fn cholesky_ex(A: Tensor; upper: bool = False) -> (Tensor, Tensor) as ResultInfo {
        let (factor, info) = linalg::cholesky_ex(&adjoint_if(upper, A));
        (adjoint_if(upper, factor), info)
    }

    /// The X with `A` · X = `B`, or unless `left` with X · `A` = `B`. A singular matrix is a fault.
    fn solve(A: Tensor, B: Tensor; left: bool = True) -> Tensor {
        adjoint_if(!left, linalg::solve(&adjoint_if(!left, A), &adjoint_if(!left, B)))
    }

    /// `solve`, with a status in place of the fault: 0 where it succeeded.
    fn solve_ex(A: Tensor, B: Tensor) -> (Tensor, Tensor) as ResultInfo { linalg::solve_ex(&A, &B) }

    /// `solve`, which reads only one triangle of `A`, and with `unitriangular` takes its diagonal
    /// for ones.
    fn solve_triangular(
        A: Tensor, B: Tensor; upper: bool, left: bool = True, unitriangular: bool = False,
    ) -> Tensor {
        let A = match unitriangular {
            true => A.masked_fill(&Tensor::eye_as(A.size(-1), DType::Bool, A.device()), 1),
            false => A,
        };
        adjoint_if(
            !left,
            linalg::solve_triangular(&adjoint_if(!left, A), &adjoint_if(!left, B), upper == left),
        )
    }

    /// The inverse. A singular matrix is a fault.
    fn inv(A: Tensor) -> Tensor { linalg::inv(&A) }

    /// `inv`, with a status in place of the fault: 0 where it succeeded.
    fn inv_ex(A: Tensor) -> (Tensor, Tensor) as ResultInfo { linalg::inv_ex(&A) }

    /// P, L and U with P · L · U = `A`, by partial pivoting.
    fn lu(A: Tensor) -> (Tensor, Tensor, Tensor) as LU { linalg::lu(&A) }

    /// The determinant.
    fn det(A: Tensor) -> Tensor { linalg::det(&A) }

    /// The determinant's sign, and the logarithm of its size.
    fn slogdet(A: Tensor) -> (Tensor, Tensor) as SignLogDet { linalg::slogdet(&A) }

    /// The QR factorisation, which is "reduced" or "complete". The diagonal of R is never negative.
    fn qr(A: Tensor, mode: String = "reduced") -> (Tensor, Tensor) as QR {
        let (q, r) = linalg::qr(&A);
        match choose("mode", &mode, &[("reduced", false), ("complete", true)])? {
            true => (completed(&q), r.pad([0, 0, 0, q.size(-2) - q.size(-1)], 0)),
            false => (q, r),
        }
    }

    /// The X that brings `A` · X closest to `B`, as the result's `solution`. A matrix without full
    /// rank is a fault.
    fn lstsq(A: Tensor, B: Tensor) -> (Tensor,) as LeastSquares { (linalg::lstsq(&A, &B),) }

    /// The eigenvalues of a symmetric matrix in ascending order, and its eigenvectors as columns.
    fn eigh(A: Tensor, UPLO: String = "L") -> (Tensor, Tensor) as Eigen {
        linalg::eigh(&lower(A, &UPLO)?)
    }

    /// The eigenvalues of `eigh`.
    fn eigvalsh(A: Tensor, UPLO: String = "L") -> Tensor { linalg::eigvalsh(&lower(A, &UPLO)?) }

    /// U, S and Vh with U · diag(S) · Vh = `A`. With `full_matrices`, further vectors make U and Vh
    /// square.
    fn svd(A: Tensor, full_matrices: bool = True) -> (Tensor, Tensor, Tensor) as SVD {
        let (u, s, vh) = linalg::svd(&A);
        if full_matrices {
            (completed(&u), s, adjoint(&completed(&adjoint(&vh))))
        } else {
            (u, s, vh)
        }
    }

    /// The singular values, in descending order.
    fn svdvals(A: Tensor) -> Tensor { linalg::svdvals(&A) }

    /// The pseudoinverse. Singular values up to `rtol` times the largest count as zero.
    fn pinv(A: Tensor, rtol: Option<f64> = None) -> Tensor {
        rtol.map_or_else(|| linalg::pinv(&A), |rtol| linalg::pinv_with(&A, rtol))
    }

    /// The power `n` of a square matrix, which may be negative.
    fn matrix_power(A: Tensor, n: isize) -> Tensor { linalg::matrix_power(&A, n) }

    /// The matrix exponential.
    fn matrix_exp(A: Tensor) -> Tensor { linalg::matrix_exp(&A) }

    /// The cross product of the vectors along `dim`.
    fn cross(input: Tensor, other: Tensor; dim: isize = -1) -> Tensor {
        linalg::cross(&input, &other, dim)
    }

    /// The norm of order `ord` over `dim`, taken as one vector.
    fn vector_norm(x: Tensor, ord: f64 = 2, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&x, &dim, keepdim, |x, axes| x.norm(ord, axes))
    }
}

functions! { PRIMITIVES:
    fn einsum(equation: String, operands: Vec<Tensor>) -> Tensor {
        Tensor::einsum(&equation, &operands)
    }
    fn tensordot(a: Tensor, b: Tensor, dims: (Ints, Ints)) -> Tensor {
        a.tensordot(&b, (dims.0.0, dims.1.0))
    }
    fn matrix_norm(A: Tensor, ord: f64) -> Tensor { linalg::matrix_norm(&A, ord) }

    fn matrix_rank(A: Tensor, rtol: Option<f64>) -> Tensor {
        rtol.map_or_else(|| linalg::matrix_rank(&A), |rtol| linalg::matrix_rank_with(&A, rtol))
    }

    fn named_matrix_norm(A: Tensor, ord: String) -> Tensor {
        linalg::matrix_norm(
            &A,
            choose("ord", &ord, &[("fro", MatrixNorm::Frobenius), ("nuc", MatrixNorm::Nuclear)])?,
        )
    }
}
