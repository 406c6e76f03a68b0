//! The pseudoinverse and the rank, which count small singular values as zero.

use super::matrices::Call;
use super::rules::Factorization;
use super::{svd, svdvals};
use crate::Tensor;
use crate::autograd::{Derivatives, Saved, Saves};

/// The Moore–Penrose inverse. Singular values up to `max(m, n)` epsilons of the largest count as zero. For
/// halves those are epsilons of f32, or else one of their own.
///
/// Its derivatives are those among matrices of the same rank, and are finite at repeated singular values.
#[track_caller]
pub fn pinv(a: &Tensor) -> Tensor {
    pseudoinverse("pinv", a, None)
}

/// [`pinv`], where singular values up to `rtol` times the largest count as zero.
#[track_caller]
pub fn pinv_with(a: &Tensor, rtol: f64) -> Tensor {
    pseudoinverse("pinv_with", a, Some(rtol))
}

/// The i64 number of singular values that [`pinv`] keeps. A matrix with a NaN or an infinity is a fault.
#[track_caller]
pub fn matrix_rank(a: &Tensor) -> Tensor {
    rank("matrix_rank", a, None)
}

/// [`matrix_rank`], with the `rtol` of [`pinv_with`].
#[track_caller]
pub fn matrix_rank_with(a: &Tensor, rtol: f64) -> Tensor {
    rank("matrix_rank_with", a, Some(rtol))
}

#[track_caller]
fn pseudoinverse(op: &'static str, a: &Tensor, rtol: Option<f64>) -> Tensor {
    let (call, a) = Call::begin(op, a);
    let [inverse] = Cutoff::new(&call, &a, rtol).of(&a);
    call.end(&inverse)
}

#[track_caller]
fn rank(op: &'static str, a: &Tensor, rtol: Option<f64>) -> Tensor {
    let (call, a) = Call::begin(op, a);
    let (cutoff, values) = (Cutoff::new(&call, &a, rtol), svdvals(&a.detach()));
    let are_known = (!values.isnan()).verified_by_matrix("has a NaN or an infinity");
    (!cutoff.drops(&values) & are_known).sum(-1)
}

/// As a factorisation, it gives the pseudoinverse.
#[derive(Clone, Copy)]
struct Cutoff {
    rtol: f64,
}

impl Cutoff {
    #[track_caller]
    fn new(&Call { op, dtype, .. }: &Call, a: &Tensor, rtol: Option<f64>) -> Self {
        let [given, computed] = [dtype, a.dtype()].map(|dtype| dtype.epsilon_and_largest().0);
        let rtol = rtol.unwrap_or(given.max(a.rows().max(a.columns()) as f64 * computed));
        check_value!(rtol >= 0.0, "{op}: rtol must not be negative, but is {rtol}");
        Self { rtol }
    }

    fn drops(self, values: &Tensor) -> Tensor {
        values.le(values.largest(&[-1]) * self.rtol)
    }
}

impl Factorization for Cutoff {
    const NAME: &str = "pinv";
    const SAVES: Saves = Saves::EVERYTHING;

    fn run(self, a: &Tensor) -> Vec<Tensor> {
        let (u, s, vh) = svd(a);
        let reciprocals = self.drops(&s).where_(0, s.reciprocal());
        vec![(vh.mt() * reciprocals.unsqueeze(-2)).matmul(&u.mt())]
    }

    /// Golub and Pereyra's formula, arranged so that no product is larger than the matrix.
    fn tangents(self, da: &Tensor, saved: &Saved, _: Option<&Derivatives>) -> Vec<Tensor> {
        let of_tall = |a: &Tensor, p: &Tensor, da: &Tensor| {
            let (within, projector) = (p.matmul(da), p.matmul(a));
            let beyond_range = da.mt() - da.mt().matmul(a).matmul(p);
            let in_null_space = within.mt() - projector.matmul(&within.mt());
            // It cancels, and keeps the square of `p` in range.
            let unit = p.detach().abs().largest(&[-2, -1]).as_unit();
            (in_null_space - within).matmul(p)
                + p.matmul(&(p.mt() / &unit)).matmul(&(beyond_range * unit))
        };
        let (a, p) = (saved.input(0), saved.output());
        vec![if a.rows() >= a.columns() {
            of_tall(a, p, da)
        } else {
            of_tall(&a.mt(), &p.mt(), &da.mt()).mt()
        }]
    }
}
