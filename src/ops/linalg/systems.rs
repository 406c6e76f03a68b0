//! The primitive that solves linear systems, by a triangle or by LU factors. Its rules solve by the same factors.

use super::blocked;
use super::conditioning::is_distinguishable;
use super::factorizations::Lu;
use super::rules::Factorization;
use crate::Tensor;
use crate::autograd::{Derivatives, Mapped, MultiPrimitive, Saved, Saves, apply_multi};
use crate::ir::Triangle;
use crate::ops::operand::broadcast;
use crate::tensor::Array;

/// The X for which that `triangle` of `a`, times X, is `b`.
pub(super) fn solve_triangle(a: &Tensor, b: &Tensor, triangle: Triangle) -> Tensor {
    System::Triangular(triangle).solve(b, &[a])
}

/// `b` · `upper`⁻¹.
pub(super) fn over_upper_triangle(b: &Tensor, upper: &Tensor) -> Tensor {
    solve_triangle(&upper.mt(), &b.mt(), Triangle::LOWER).mt()
}

/// Square matrices and their LU factors. The factors are constants: rules differentiate by the matrix.
#[derive(Clone)]
pub(super) struct Factored {
    pub matrix: Tensor,
    pub packed: Tensor,
    pub order: Tensor,
    /// Of the permutation.
    pub sign: Tensor,
}

impl Factored {
    pub fn new(matrix: &Tensor) -> Self {
        let [packed, order, sign] = Lu.of(&matrix.detach());
        Self { matrix: matrix.clone(), packed, order, sign }
    }

    pub fn solve(&self, b: &Tensor) -> Tensor {
        System::General { is_transposed: false }
            .solve(b, &[&self.matrix, &self.packed, &self.order])
    }

    /// `b` · A⁻¹.
    pub fn solve_from_right(&self, b: &Tensor) -> Tensor {
        System::General { is_transposed: true }
            .solve(&b.mt(), &[&self.matrix, &self.packed, &self.order])
            .mt()
    }

    pub fn inverse(&self) -> Tensor {
        self.solve(&self.matrix.identity_like())
    }

    /// For each matrix, whether each pivot is more than what rounding could have left of its terms, and then whether
    /// the matrix is [distinguishable](is_distinguishable) from a singular one. NaN passes, and goes on into the solution.
    pub fn tests(&self) -> [Tensor; 2] {
        const ROUNDINGS: f64 = 2.0;
        let whole = is_distinguishable(&self.matrix.detach(), Some(&self.packed), &self.packed);
        [!self.pivots_within(ROUNDINGS * self.epsilon()), whole]
    }

    /// Whether each pivot is at most this `share` of its largest term. Scaling rows or columns does not change that.
    pub fn pivots_within(&self, share: f64) -> Tensor {
        self.packed.main_diagonal().abs().le(self.largest_terms() * share)
    }

    /// These factors, with no pivot under the rounding error of its terms. They fit the matrix as well as before.
    pub fn with_floored_pivots(self) -> Self {
        let floors = (self.largest_terms() * self.epsilon()).unsqueeze(-1);
        let is_low = self.packed.diagonal_mask() & self.packed.abs().lt(&floors);
        Self { packed: is_low.where_(floors, &self.packed), ..self }
    }

    /// For each pivot, the largest of the terms that were subtracted to give it.
    fn largest_terms(&self) -> Tensor {
        (&self.packed * self.packed.mt()).tril(-1).abs().largest(&[-1]).squeeze(-1)
    }

    pub fn epsilon(&self) -> f64 {
        self.packed.dtype().epsilon_and_largest().0
    }
}

/// Its inputs are the right-hand sides, the matrix, and for a general one the packed factors and their order.
#[derive(Clone, Copy)]
enum System {
    Triangular(Triangle),
    General { is_transposed: bool },
}

impl System {
    fn solve(self, b: &Tensor, matrix: &[&Tensor]) -> Tensor {
        if b.ndim() == 2 || matrix.iter().any(|own| own.ndim() > 2) {
            return apply_multi(self, &[&[b], matrix].concat()).swap_remove(0);
        }
        // With one matrix, a batch is just more columns, and the matrix gets one gradient.
        let spread = b.movedim(-2, 0);
        self.solve(&spread.flatten(1, -1), matrix).with_shape(spread.shape()).movedim(0, -2)
    }

    fn matrix(self, saved: &Saved) -> Vec<&Tensor> {
        let count = if matches!(self, Self::Triangular(_)) { 1 } else { 3 };
        (1..=count).map(|input| saved.input(input)).collect()
    }

    /// The part of the matrix, or of a derivative by it, that the system uses, as it uses it.
    fn used(self, a: &Tensor) -> Tensor {
        match self {
            Self::Triangular(Triangle { is_upper: true, is_unit }) => a.triu(i32::from(is_unit)),
            Self::Triangular(Triangle { is_upper: false, is_unit }) => a.tril(-i32::from(is_unit)),
            Self::General { is_transposed: true } => a.mt(),
            Self::General { is_transposed: false } => a.clone(),
        }
    }
}

impl MultiPrimitive for System {
    fn name(&self) -> &'static str {
        "solve"
    }

    fn run(&self, inputs: &[&Array]) -> Vec<Array> {
        let inputs = Vec::from_iter(inputs.iter().map(|&input| Tensor::from(input.clone())));
        let x = match *self {
            Self::Triangular(triangle) => {
                blocked::solve_triangular(&inputs[1], &inputs[0], triangle)
            }
            Self::General { is_transposed } => {
                solve_by_factors(&inputs[0], &inputs[2], &inputs[3], is_transposed)
            }
        };
        vec![x.whole_batch().clone()]
    }

    fn saves(&self, input: usize) -> Saves {
        let matrix = Saves::input(1).and(Saves::input(2)).and(Saves::input(3));
        if input == 0 { matrix } else { matrix.and(Saves::OUTPUT) }
    }

    fn vjp(&self, grads: &Derivatives, saved: &Saved, wanted: &[bool]) -> Vec<Option<Tensor>> {
        let grad = grads[0].as_ref().expect("its one output has a gradient");
        let by_b = match *self {
            Self::Triangular(triangle) => {
                solve_triangle(&saved.input(1).mt(), grad, triangle.transposed())
            }
            Self::General { is_transposed } => {
                Self::General { is_transposed: !is_transposed }.solve(grad, &self.matrix(saved))
            }
        };
        let by_a = wanted[1].then(|| self.used(&-by_b.matmul(&saved.output().mt())));
        vec![Some(by_b), by_a]
    }

    fn jvp(&self, tangents: &Derivatives, saved: &Saved) -> Vec<Option<Tensor>> {
        let by_a = tangents[1].as_ref().map(|da| -self.used(da).matmul(saved.output()));
        let change = tangents[0].iter().cloned().chain(by_a).reduce(|db, by_a| db + by_a);
        vec![change.map(|change| self.solve(&change, &self.matrix(saved)))]
    }

    fn batch(&self, inputs: &[Mapped]) -> Vec<Tensor> {
        let aligned = Mapped::aligned(inputs);
        vec![self.solve(&aligned[0], &Vec::from_iter(&aligned[1..]))]
    }
}

fn solve_by_factors(b: &Tensor, packed: &Tensor, order: &Tensor, is_transposed: bool) -> Tensor {
    let batch = broadcast("solve", b.batch_shape(), packed.batch_shape());
    let [b, order] =
        [b, order].map(|x| x.expanded(&[&batch[..], &[x.rows(), x.columns()]].concat()));
    if !is_transposed {
        let half = blocked::solve_triangular(packed, &b.reordered(&order), Triangle::UNIT_LOWER);
        return blocked::solve_triangular(packed, &half, Triangle::UPPER);
    }
    let half = blocked::solve_triangular(&packed.mt(), &b, Triangle::LOWER);
    let permuted =
        blocked::solve_triangular(&packed.mt(), &half, Triangle::UNIT_LOWER.transposed());
    permuted.reordered(&order.sorting_order("solve", batch.len(), false))
}
