//! Determinants, whose derivatives stay right at singular matrices.

use super::conditioning::fixed_draws;
use super::cross;
use super::matrices::Call;
use super::systems::Factored;
use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::tensor::Array;

/// The largest size whose cofactors are written out, and so the most that bordering can add to a matrix's rank.
const SMALL: usize = 3;

/// The determinant. Its derivatives are finite at a singular matrix too.
#[track_caller]
pub fn det(a: &Tensor) -> Tensor {
    let (call, a) = Call::begin("det", a);
    call.expect_square(&a);
    call.end(&Determinant::Plain.of(&Factored::new(&a)))
}

/// The determinant's sign, and the logarithm of its magnitude, which does not overflow. A zero pivot gives 0 and −∞.
#[track_caller]
pub fn slogdet(a: &Tensor) -> (Tensor, Tensor) {
    let (call, a) = Call::begin("slogdet", a);
    call.expect_square(&a);
    let factored = Factored::new(&a);
    let sign = factored.packed.main_diagonal().sign().prod(-1) * &factored.sign;
    (call.end(&sign), call.end(&Determinant::Logarithm.of(&factored)))
}

/// Its inputs are the fields of [`Factored`].
#[derive(Clone, Copy)]
enum Determinant {
    Plain,
    Logarithm,
}

impl Determinant {
    fn of(self, Factored { matrix, packed, order, sign }: &Factored) -> Tensor {
        apply(self, &[matrix, packed, order, sign])
    }

    /// By each entry.
    fn derivatives(self, saved: &Saved) -> Tensor {
        let [matrix, packed, order, sign] = [0, 1, 2, 3].map(|input| saved.input(input).clone());
        let factored = Factored { matrix, packed, order, sign };
        match self {
            Self::Logarithm => factored.inverse().mt(),
            Self::Plain if factored.matrix.rows() <= SMALL => small_cofactors(&factored.matrix),
            Self::Plain => adjugate(&factored).mt(),
        }
    }
}

impl Primitive for Determinant {
    fn name(&self) -> &'static str {
        "det"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let pivots = Tensor::from(inputs[1].clone()).main_diagonal();
        let result = match self {
            Self::Plain => pivots.prod(-1) * Tensor::from(inputs[3].clone()),
            Self::Logarithm => pivots.abs().log().sum(-1),
        };
        result.whole_batch().clone()
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::INPUTS
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        for_each_entry(grad) * self.derivatives(saved)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        (tangent * self.derivatives(saved)).sum([-2, -1])
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(*self, &Vec::from_iter(&Mapped::all_batched(inputs)))
    }
}

/// A number for each matrix, shaped to broadcast over its entries.
fn for_each_entry(x: &Tensor) -> Tensor {
    x.unsqueeze(-1).unsqueeze(-1)
}

/// They are polynomials, so every derivative is right at any rank.
fn small_cofactors(a: &Tensor) -> Tensor {
    match a.rows() {
        0 | 1 => a.ones_like(),
        2 => a.diagonal_mask().where_(a.flip([-2, -1]), -a.flip([-2, -1])),
        _ => cross(&a.roll(-1, -2), &a.roll(-2, -2), -1),
    }
}

/// det(A) · A⁻¹, which exists where A⁻¹ does not.
///
/// An A that is nearly singular is bordered: B = A + X · Yᵀ, for constant X and Y with [`SMALL`] columns, and
/// S = I − Yᵀ · B⁻¹ · X. Then adj(A) = det(B) · (det(S) · B⁻¹ + B⁻¹ · X · adj(S) · Yᵀ · B⁻¹) for every A nearby, so its
/// derivatives are right too. If even B is singular, S and det(B) are both rounding errors, and so is the result.
fn adjugate(a: &Factored) -> Tensor {
    let is_nearly_singular = a.pivots_within(a.epsilon().sqrt()).any_keepdim(-1).unsqueeze(-1);
    let [x, y] = border(&a.matrix.detach());
    let x = is_nearly_singular.where_(x, 0);
    let b = Factored::new(&(&a.matrix + x.matmul(&y.mt()))).with_floored_pivots();
    // By solves: products with the inverse would lose S if B is singular.
    let (left, right) = (b.solve(&x), b.solve_from_right(&y.mt()));
    let coupling = y.mt().matmul(&left);
    let s = coupling.identity_like() - coupling;
    let cofactors = small_cofactors(&s);
    let det_s = (&s * &cofactors).block(0..1, 0..SMALL).sum_keepdim(-1);
    for_each_entry(&Determinant::Plain.of(&b))
        * (det_s * b.inverse() + left.matmul(&cofactors.mt()).matmul(&right))
}

/// X and Y. They follow the sizes of its rows and columns.
fn border(a: &Tensor) -> [Tensor; 2] {
    // A row of zeros takes the smallest size, so that the border's rounding is small beside every cofactor.
    let sizes = a.abs().max_keepdim(-1);
    let smallest = sizes.gt(0).where_(&sizes, f64::INFINITY).min_keepdim(-2);
    let rows = sizes.gt(0).where_(&sizes, smallest).as_unit();
    let columns = (a / &rows).abs().max_keepdim(-2).as_unit().mt();
    [(0, rows), (1, columns)].map(|(seed, sizes)| fixed_draws(seed, [a.rows(), SMALL], a) * sizes)
}
