//! The rows of `linalg`. `tests/suite/ops/linalg` has hard matrices, large ones, and those with a NaN or an infinity.

use tapegrad::linalg::{self, MatrixNorm};
use tapegrad::prelude::*;

use super::Trait::*;
use super::samples::{Input, between, real};
use super::{Row, joined, mixing, row, rows_of};

const SQUARES: [Input; 1] = [real(&[2, 4, 4])];
const TALL: [Input; 1] = [real(&[2, 5, 3])];
const WIDE: [Input; 1] = [real(&[2, 3, 5])];
const SYSTEMS: [Input; 2] = [real(&[2, 1, 4, 4]), real(&[3, 4, 5])];
const SMALL: [Input; 1] = [between(-0.7, 0.7, &[2, 4, 4])];

// The table permutes and repeats a sample's values. These give sound matrices for any, in f32 at least, and
// `scripts/fixtures.py` has their twins.

fn wide(x: &Tensor) -> Tensor {
    if x.dtype().size() < 4 && x.dtype().is_float() { x.to_dtype(DType::F32) } else { x.clone() }
}

/// With 9, 18, 27, … added to the diagonal.
fn apart(a: &Tensor) -> Tensor {
    let rows = Tensor::arange(1, a.size(-2) + 1, 1, a.device()).unsqueeze(1);
    let shifts = rows.eq(Tensor::arange(1, a.size(-1) + 1, 1, a.device())) * rows * 9;
    wide(a) + shifts
}

fn definite(a: &Tensor) -> Tensor {
    apart(&(wide(a) + wide(a).transpose(-1, -2))) * 0.5
}

/// A flagged factor is NaN, which its caller must mask.
fn where_sound((factor, info): (Tensor, Tensor)) -> Tensor {
    info.eq(0).unsqueeze(-1).unsqueeze(-1).where_(factor, 0)
}

/// Its rows need pivoting.
fn shuffled(a: &Tensor) -> Tensor {
    apart(a).roll(1, -2)
}

/// Of rank 2.
fn deficient(a: &Tensor) -> Tensor {
    let a = apart(a);
    a.narrow(-1, 0, 2).matmul(&a.narrow(-2, 0, 2))
}

/// The squares of the vectors, whose signs are free.
fn svd(a: &Tensor) -> Tensor {
    let (u, s, vh) = linalg::svd(&apart(a));
    joined(vec![u.square(), s / 9, u.matmul(&vh), vh.square()])
}

fn qr(a: &Tensor) -> Tensor {
    let (q, r) = linalg::qr(&apart(a).flip(-2));
    joined(vec![q, r / 9])
}

fn lu(a: &Tensor) -> Tensor {
    let (p, l, u) = linalg::lu(&shuffled(a));
    joined(vec![p, l, u / 9])
}

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    mixing("cholesky", SQUARES, "L.cholesky(definite(a))", |[a]| linalg::cholesky(&definite(a)))
        .refuses("needs square matrices, but the shape is [2, 4, 3]", |[a]| linalg::cholesky(&a.narrow(-1, 0, 3)))
        .refuses("needs 2 or more axes", |[a]| linalg::cholesky(&a.flatten(0, -1)))
        .refuses("needs floats, not i32", |[a]| linalg::cholesky(&a.to_dtype(DType::I32)))
        .faults("matrix [0] of the batch is not positive definite", |[a]| linalg::cholesky(&-definite(a))),
    mixing("cholesky_ex", SQUARES, "L.cholesky_ex(definite(a))[0]", |[a]| where_sound(linalg::cholesky_ex(&definite(a)))).is(Unlike("u8")),
    mixing("cholesky_solve", SYSTEMS, "torch.cholesky_solve(b, apart(a).tril())", |[a, b]| linalg::cholesky_solve(&wide(b), &apart(a)))
        .faults("matrix [0, 0] of the batch is singular", |[a, b]| linalg::cholesky_solve(b, &a.tril(-1))),
    mixing("solve_triangular", SYSTEMS, "L.solve_triangular(apart(a), b, upper=False)", |[a, b]| linalg::solve_triangular(&apart(a), &wide(b), false))
        .refuses("shape [3, 5, 4] does not fit matrices of shape [2, 1, 4, 4]", |[a, b]| linalg::solve_triangular(a, &b.transpose(1, 2), false))
        .refuses("the dtypes differ", |[a, b]| linalg::solve_triangular(a, &b.to_dtype(DType::F16), false))
        .faults("is singular: its diagonal has a zero", |[a, b]| linalg::solve_triangular(&a.triu(1), b, true)),
    mixing("solve_triangular: upper", [real(&[4, 4]), real(&[3, 4, 2])], "L.solve_triangular(apart(a), b, upper=True)",
        |[a, b]| linalg::solve_triangular(&apart(a), &wide(b), true)),
    mixing("solve", SYSTEMS, "L.solve(shuffled(a), b)", |[a, b]| linalg::solve(&shuffled(a), &wide(b)))
        .refuses("does not fit matrices", |[a, b]| linalg::solve(&a.squeeze(1), b))
        .faults("matrix [0, 0] of the batch is singular", |[a, b]| linalg::solve(&a.ones_like(), b)),
    mixing("solve: vectors", [real(&[2, 4, 4]), real(&[2, 4])], "L.solve(shuffled(a), b)", |[a, b]| linalg::solve(&shuffled(a), &wide(b))),
    mixing("solve_ex", [real(&[2, 4, 4]), real(&[4])], "L.solve_ex(shuffled(a), b)[0]", |[a, b]| linalg::solve_ex(&shuffled(a), &wide(b)).0),
    mixing("inv", SQUARES, "L.inv(shuffled(a))", |[a]| linalg::inv(&shuffled(a)))
        .faults("the matrix is singular", |[a]| linalg::inv(&a.select(0, 1).triu(1))),
    mixing("inv_ex", SQUARES, "L.inv_ex(shuffled(a))[0]", |[a]| linalg::inv_ex(&shuffled(a)).0),
    mixing("lu", SQUARES, "lu(a)", |[a]| lu(a)),
    mixing("lu: tall", TALL, "lu(a)", |[a]| lu(a)),
    mixing("lu: wide", WIDE, "lu(a)", |[a]| lu(a)),
    mixing("det", SQUARES, "L.det(shuffled(a) / 16)", |[a]| linalg::det(&(shuffled(a) / 16))),
    mixing("det: 3 by 3", [real(&[2, 3, 3])], "L.det(shuffled(a) / 16)", |[a]| linalg::det(&(shuffled(a) / 16))),
    mixing("det: 2 by 2", [real(&[3, 2, 2])], "L.det(shuffled(a) / 16)", |[a]| linalg::det(&(shuffled(a) / 16))),
    mixing("slogdet", SQUARES, "joined(L.slogdet(shuffled(a)))", |[a]| joined(<[_; 2]>::from(linalg::slogdet(&shuffled(a))).into())),
    mixing("qr", TALL, "qr(a)", |[a]| qr(a)),
    mixing("qr: square", SQUARES, "qr(a)", |[a]| qr(a)),
    mixing("qr: wide", WIDE, "qr(a)", |[a]| qr(a)),
    mixing("lstsq", [real(&[2, 5, 3]), real(&[2, 5, 4])], "L.lstsq(apart(a), b).solution", |[a, b]| linalg::lstsq(&apart(a), &wide(b)))
        .faults("matrix [0] of the batch does not have full rank", |[a, b]| linalg::lstsq(&a.ones_like(), b)),
    mixing("lstsq: wide", [real(&[3, 5]), real(&[3])], "L.lstsq(apart(a), b).solution", |[a, b]| linalg::lstsq(&apart(a), &wide(b))),
    mixing("eigh", SQUARES, "(lambda w, v: joined([w / 9, v.square(), v * v[..., :1, :]]))(*L.eigh(definite(a)))", |[a]| {
        let (values, v) = linalg::eigh(&definite(a));
        joined(vec![values / 9, v.square(), &v * v.slice(s![.., ..1])])
    }).refuses("needs square matrices", |[a]| linalg::eigh(&a.narrow(-1, 0, 3)).0),
    mixing("eigvalsh", [real(&[2, 5, 5])], "L.eigvalsh(definite(a))", |[a]| linalg::eigvalsh(&definite(a))),
    mixing("svd", TALL, "svd(a)", |[a]| svd(a)),
    mixing("svd: square", SQUARES, "svd(a)", |[a]| svd(a)),
    mixing("svd: wide", WIDE, "svd(a)", |[a]| svd(a)),
    mixing("svdvals", WIDE, "L.svdvals(apart(a))", |[a]| linalg::svdvals(&apart(a))),
    mixing("pinv", TALL, "L.pinv(apart(a))", |[a]| linalg::pinv(&apart(a))),
    mixing("pinv: wide", WIDE, "L.pinv(apart(a))", |[a]| linalg::pinv(&apart(a))),
    mixing("pinv_with", TALL, "L.pinv(deficient(a), rtol=1e-4)", |[a]| linalg::pinv_with(&deficient(a), 1e-4))
        .refuses("rtol must not be negative", |[a]| linalg::pinv_with(a, -1.0)),
    mixing("matrix_rank", TALL, "L.matrix_rank(deficient(a))", |[a]| linalg::matrix_rank(&deficient(a)))
        .faults("matrix [0] of the batch has a NaN or an infinity", |[a]| linalg::matrix_rank(&(a / 0))),
    mixing("matrix_rank_with", TALL, "L.matrix_rank(apart(a), rtol=0.5)", |[a]| linalg::matrix_rank_with(&apart(a), 0.5)),
    row("matrix_norm", TALL, "L.matrix_norm(a)", |[a]| linalg::matrix_norm(a, MatrixNorm::Frobenius))
        .refuses("the order must be ±1, ±2 or ±∞, not 3", |[a]| linalg::matrix_norm(a, 3.0)),
    row("matrix_norm: sums", TALL, "joined([L.matrix_norm(a, p) for p in (1, -1, np.inf, -np.inf)])",
        |[a]| joined([1.0, -1.0, f64::INFINITY, -f64::INFINITY].map(|order| linalg::matrix_norm(a, order)).into())),
    mixing("matrix_norm: singular values", TALL, "joined([L.matrix_norm(apart(a), p) for p in ('nuc', 2, -2)])",
        |[a]| joined([MatrixNorm::Nuclear, 2.0.into(), (-2.0).into()].map(|norm| linalg::matrix_norm(&apart(a), norm)).into())),
    row("matrix_power", SMALL, "L.matrix_power(a, 5)", |[a]| linalg::matrix_power(a, 5)).is(FloatsOnly).is(Unlike("inf")),
    row("matrix_power: none", SMALL, "L.matrix_power(a, 0)", |[a]| linalg::matrix_power(a, 0)).is(FloatsOnly),
    mixing("matrix_power: negative", SQUARES, "L.matrix_power(shuffled(a), -2)", |[a]| linalg::matrix_power(&shuffled(a), -2))
        .faults("is singular", |[a]| linalg::matrix_power(&a.zeros_like(), -1)),
    row("matrix_exp", SQUARES, "L.matrix_exp(a)", |[a]| linalg::matrix_exp(a)).is(Unlike("nan")).is(Unlike("inf")),
    row("cross", [real(&[2, 3, 1]), real(&[1, 3, 5])], "L.cross(a, b, dim=1)", |[a, b]| linalg::cross(a, b, 1))
        .refuses("must have one rank, and size 3 along axis 0", |[a, b]| linalg::cross(a, b, 0)),
    row("kron", [real(&[2, 3]), real(&[2, 4, 5])], "torch.kron(a, b)", |[a, b]| linalg::kron(a, b)),
]}
