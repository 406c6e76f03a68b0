//! Telling a singular matrix from its factors. Rounding seldom leaves one a pivot of exactly zero.

use super::systems::solve_triangle;
use crate::Tensor;
use crate::ir::{Distribution, Triangle};
use crate::tensor::Array;

/// A singular value counts as noise up to this many epsilons. So no condition number under 2e6 does in f32.
const ROUNDINGS: f64 = 4.0;

/// A bool `[.., 1]` for each matrix: whether its smallest singular value is more than the rounding error of its factors.
/// Those are the triangle of `upper` and, unless `a` is that times an orthogonal matrix, the unit one of `lower`.
///
/// One step of inverse iteration finds that value and its vectors. It is noise only if it is so both beside the
/// matrix's norm, and beside the terms that the vectors add up, which no scaling of rows or columns changes.
pub(super) fn is_distinguishable(a: &Tensor, lower: Option<&Tensor>, upper: &Tensor) -> Tensor {
    let length = |x: &Tensor| x.norm_keepdim(2.0, -2);
    let right = solve_triangle(upper, &fixed_draws(0, [upper.rows(), 1], upper), Triangle::UPPER);
    let right = &right / length(&right);
    let mut left = solve_triangle(&upper.mt(), &right, Triangle::LOWER);
    let mut terms = (upper.triu(0) * right.mt()).norm_keepdim(2.0, -1);
    if let Some(lower) = lower {
        left = solve_triangle(&lower.mt(), &left, Triangle::UNIT_LOWER.transposed());
        terms *= length(&(lower.unit_lower() * (&left / length(&left)))).mt();
    }
    let noise = length(&terms).minimum(length(a).largest(&[-1]))
        * (ROUNDINGS * a.dtype().epsilon_and_largest().0);
    !(noise * length(&left)).ge(1).squeeze(-1)
}

/// Normal values that are the same in every call, and that no structure in a matrix is orthogonal to.
pub(super) fn fixed_draws(seed: i64, shape: [usize; 2], like: &Tensor) -> Tensor {
    let draws =
        Array::random(Distribution::Normal, &[seed.into(), 0.into()], &shape, like.device());
    Tensor::from(draws).to_dtype(like.dtype())
}
