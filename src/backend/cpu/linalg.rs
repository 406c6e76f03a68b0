//! Factorisations and triangular solves, through `faer`. Each runs on one thread, so that the bits do not depend
//! on how many there are. Wide panels are declined, and the blocked algorithms then spread their matmuls.

use bytemuck::cast_slice_mut;
use faer::diag::DiagMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::cholesky::llt::factor::{self as llt, LltError};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::matmul::dot::inner_prod;
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::linalg::triangular_solve as triangular;
use faer::traits::RealField;
use faer::{ColRef, Conj, MatMut, MatRef, Par};
use num_traits::Float;

use super::matrix::{Matrix, Window};
use super::scalar::Real;
use super::{Call, for_each_task, split_outputs, try_for_each_task};
use crate::Result;
use crate::backend::{Input, Operand, Support};
use crate::ir::{Linalg, Triangle, Walk};

/// Multiply-adds that are worth a task.
const TASK_WORK: usize = 1 << 18;
const WIDEST_PANEL: usize = 128;
/// Reflections are applied one at a time, so their panels are narrower.
const WIDEST_HOUSEHOLDER_PANEL: usize = 32;
/// The right-hand sides of one task.
const COLUMNS: usize = 64;

pub(super) trait Field: Real + RealField {}

impl<T: Real + RealField> Field for T {}

pub(super) fn support(kernel: Linalg, inputs: &[Operand]) -> Option<Support> {
    let widest = match kernel {
        Linalg::Cholesky | Linalg::Lu => WIDEST_PANEL,
        Linalg::Householder => WIDEST_HOUSEHOLDER_PANEL,
        Linalg::TriangularSolve(_) | Linalg::Eigh { .. } | Linalg::Svd { .. } => usize::MAX,
    };
    (inputs[0].layout.inner_size() <= widest).then_some(Support::PLAIN)
}

/// The matrices of an input.
struct Batch<'a> {
    input: &'a Input<'a>,
    walk: Walk,
}

impl<'a> Batch<'a> {
    fn new(input: &'a Input) -> Self {
        let (layout, axes) = (input.layout, input.layout.shape.len() - 2);
        Self { input, walk: Walk::new(&layout.shape[..axes], [&layout.strides[..axes]]) }
    }

    fn get<T: Real>(&self, index: usize) -> Matrix<'a, T> {
        Matrix::within(self.input, self.walk.distance(0, index))
    }
}

pub(super) fn run<T: Field>(Call { cpu, inputs, outputs }: Call, kernel: Linalg) -> Result<()> {
    let batch = Batch::new(&inputs[0]);
    if let Linalg::TriangularSolve(triangle) = kernel {
        solve_all::<T>(triangle, [batch, Batch::new(&inputs[1])], cast_slice_mut(outputs[0]));
        return Ok(());
    }
    let ([m, n], count) = (batch.get::<T>(0).shape, batch.walk.count());
    let per_task = (TASK_WORK / (m * n).saturating_mul(n)).max(1);
    let need = scratch_for::<T>(kernel, m, n).unaligned_bytes_required();
    try_for_each_task(split_outputs(outputs, count, per_task), |task, mut outputs| {
        let mut scratch = cpu.scratch(need, std::mem::MaybeUninit::uninit())?;
        let (first, stack) = (task * per_task, MemStack::new(&mut scratch));
        for (index, mut own) in
            (first..).zip(split_outputs(&mut outputs, per_task.min(count - first), 1))
        {
            let a = batch.get::<T>(index);
            match (kernel, &mut own[..]) {
                (Linalg::Cholesky, [factor]) => {
                    cholesky(column_major(a, cast_slice_mut(factor)), stack)
                }
                (Linalg::Householder, [packed]) => householder(a, cast_slice_mut(packed)),
                (Linalg::Lu, [packed, order, sign]) => {
                    cast_slice_mut(sign)[0] =
                        factor_lu(a, cast_slice_mut(packed), cast_slice_mut(order), stack);
                }
                (_, outputs) => decompose(kernel, a, outputs, stack),
            }
        }
        Ok(())
    })
}

fn scratch_for<T: Field>(kernel: Linalg, m: usize, n: usize) -> StackReq {
    let wide = || StackReq::new::<f64>(wide_len(kernel, n));
    match kernel {
        Linalg::Cholesky => llt::cholesky_in_place_scratch::<T>(n, Par::Seq, Default::default()),
        Linalg::Lu => lu::lu_in_place_scratch::<u32, T>(m, n, Par::Seq, Default::default())
            .and(StackReq::new::<u32>(m)),
        Linalg::Eigh { has_vectors } => {
            let vectors =
                if has_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
            wide().and(evd::self_adjoint_evd_scratch::<f64>(
                n,
                vectors,
                Par::Seq,
                Default::default(),
            ))
        }
        Linalg::Svd { has_vectors } => {
            let vectors = if has_vectors { ComputeSvdVectors::Thin } else { ComputeSvdVectors::No };
            wide().and(svd::svd_scratch::<f64>(
                n,
                n,
                vectors,
                vectors,
                Par::Seq,
                Default::default(),
            ))
        }
        Linalg::Householder | Linalg::TriangularSolve(_) => StackReq::EMPTY,
    }
}

/// A copy of `a` in `memory`.
fn column_major<'a, T: Field>(a: Matrix<T>, memory: &'a mut [T]) -> MatMut<'a, T> {
    a.t().copy_into(memory);
    MatMut::from_column_major_slice_mut(memory, a.shape[0], a.shape[1])
}

fn cholesky<T: Field>(panel: MatMut<T>, stack: &mut MemStack) {
    let n = panel.ncols();
    let (mut top, rest) = panel.split_at_row_mut(n);
    let mut rest = Some(rest);
    let outcome = llt::cholesky_in_place(
        top.as_mut(),
        Default::default(),
        Par::Seq,
        stack,
        Default::default(),
    );
    (1..n).for_each(|column| top.as_mut().col_mut(column).subrows_mut(0, column).fill(T::of(0.0)));
    match outcome {
        Ok(_) => {
            let shares = std::iter::from_fn(|| {
                let all = rest.take().filter(|all| all.nrows() > 0)?;
                let rows = all.nrows().min(COLUMNS);
                let (share, later) = all.split_at_row_mut(rows);
                rest = Some(later);
                Some(share.transpose_mut())
            });
            for_each_task(shares, |_, share| {
                triangular::solve_lower_triangular_in_place(top.as_ref(), share, Par::Seq)
            });
        }
        Err(LltError::NonPositivePivot { index }) => {
            // faer leaves the pivots before it unspecified.
            (0..n)
                .for_each(|at| top[(at, at)] = if at < index { T::of(1.0) } else { Float::nan() });
        }
    }
}

/// Returns the sign of the permutation.
fn factor_lu<T: Field>(
    a: Matrix<T>,
    packed: &mut [T],
    order: &mut [u32],
    stack: &mut MemStack,
) -> T {
    let (mut inverse, stack) = stack.make_with(order.len(), |_| 0);
    let panel = column_major(a, packed);
    let (info, _) =
        lu::lu_in_place(panel, order, &mut inverse, Par::Seq, stack, Default::default());
    // faer multiplies by each pivot's reciprocal, even that of zero.
    let swaps = match packed.iter().all(|&x| Float::is_finite(x)) {
        true => info.transposition_count,
        false => eliminate(column_major(a, packed), order),
    };
    T::of(if swaps.is_multiple_of(2) { 1.0 } else { -1.0 })
}

/// Gaussian elimination that passes over zero pivots. Returns the number of swaps.
fn eliminate<T: Field>(mut a: MatMut<T>, order: &mut [u32]) -> usize {
    let ((m, n), mut swaps) = (a.shape(), 0);
    (0..).zip(&mut *order).for_each(|(row, place)| *place = row);
    for j in 0..n {
        let size = |row: usize| Into::<f64>::into(a[(row, j)]).abs();
        let pivot = (j..m).rev().max_by(|&a, &b| size(a).total_cmp(&size(b))).unwrap_or(j);
        faer::perm::swap_rows_idx(a.as_mut(), j, pivot);
        order.swap(j, pivot);
        swaps += usize::from(pivot != j);
        if a[(j, j)] != T::of(0.0) {
            (j + 1..m).for_each(|i| a[(i, j)] = a[(i, j)] / a[(j, j)]);
        }
        for k in j + 1..n {
            (j + 1..m).for_each(|i| a[(i, k)] = a[(i, k)] - a[(i, j)] * a[(j, k)]);
        }
    }
    swaps
}

/// faer's own QR drops a column that is within 16 · m epsilons of those before it, which in f32 is a
/// backward error of 1e-3 for 500 rows.
fn householder<T: Field>(a: Matrix<T>, packed: &mut [T]) {
    let [m, n] = a.shape;
    a.t().copy_into(packed);
    let dot = |a: &[T], b: &[T]| {
        inner_prod(ColRef::from_slice(a).transpose(), Conj::No, ColRef::from_slice(b), Conj::No)
    };
    let negligible = <T as Float>::min_positive_value() / <T as Float>::epsilon();
    for j in 0..n {
        let (own, later) = packed[j * m..].split_at_mut(m);
        let (head, tail) = own[j..].split_first_mut().expect("a panel is not wide");
        let square = dot(tail, tail);
        let (beta, tau, shrink) = if square > negligible {
            let beta = -Float::copysign(Float::sqrt(*head * *head + square), *head);
            (beta, (beta - *head) / beta, Float::recip(*head - beta))
        } else {
            (-*head, T::of(2.0), T::of(0.0))
        };
        tail.iter_mut().for_each(|x| *x *= shrink);
        *head = beta;
        for column in later.chunks_exact_mut(m) {
            let (top, rest) = column[j..].split_first_mut().expect("a panel is not wide");
            let weight = tau * (*top + dot(tail, rest));
            *top -= weight;
            rest.iter_mut().zip(&*tail).for_each(|(x, &v)| *x -= weight * v);
        }
    }
}

/// `Eigh` or `Svd`. The values are NaN if the iteration did not converge.
///
/// It works in f64, because in f32 faer's residuals reach ten times LAPACK's.
fn decompose<T: Field>(
    kernel: Linalg,
    a: Matrix<T>,
    outputs: &mut [&mut [u8]],
    stack: &mut MemStack,
) {
    let n = a.shape[0];
    let (mut memory, stack) = stack.make_with(wide_len(kernel, n), |_| 0.0);
    let (wide, results) = memory.split_at_mut(n * n);
    (0..).zip(&mut *wide).for_each(|(at, slot)| *slot = a.at(at % n, at / n).into());
    let (a, (values, vectors)) =
        (MatRef::from_column_major_slice(wide, n, n), results.split_at_mut(n));
    let mut vectors =
        vectors.chunks_mut(n * n).map(|own| MatMut::from_column_major_slice_mut(own, n, n));
    let (diagonal, u, v) = (DiagMut::from_slice_mut(values), vectors.next(), vectors.next());
    let has_converged = match kernel {
        Linalg::Eigh { .. } => {
            evd::self_adjoint_evd(a, diagonal, u, Par::Seq, stack, Default::default()).is_ok()
        }
        _ => svd::svd(a, diagonal, u, v, Par::Seq, stack, Default::default()).is_ok(),
    };
    if !has_converged {
        values.fill(f64::NAN);
    }
    let slots = outputs.iter_mut().flat_map(|output| cast_slice_mut::<_, T>(output));
    slots.zip(results).for_each(|(slot, result)| *slot = T::of(*result));
}

/// The values of the matrix and of all the results.
fn wide_len(kernel: Linalg, n: usize) -> usize {
    n + (1 + kernel.bases()) * n * n
}

fn solve_all<T: Field>(triangle: Triangle, [a, b]: [Batch; 2], solutions: &mut [T]) {
    let [n, k] = b.get::<T>(0).shape;
    let solve = |index: usize, columns, mut x: Window<T>| {
        let (a, mut x) = (a.get::<T>(index).as_faer(), x.as_faer());
        x.copy_from(b.get::<T>(index).columns(columns).as_faer());
        match (triangle.is_upper, triangle.is_unit) {
            (false, false) => triangular::solve_lower_triangular_in_place(a, x, Par::Seq),
            (false, true) => triangular::solve_unit_lower_triangular_in_place(a, x, Par::Seq),
            (true, false) => triangular::solve_upper_triangular_in_place(a, x, Par::Seq),
            (true, true) => triangular::solve_unit_upper_triangular_in_place(a, x, Par::Seq),
        }
    };
    let per_task = TASK_WORK / (n * k).saturating_mul(n);
    if per_task > 0 {
        return for_each_task(solutions.chunks_mut(per_task * n * k), |task, solutions| {
            for (index, x) in (task * per_task..).zip(solutions.chunks_mut(n * k)) {
                solve(index, 0..k, Window::new(x, [n, k], k));
            }
        });
    }
    let tiles = solutions.chunks_mut(n * k).enumerate().flat_map(|(index, x)| {
        Window::new(x, [n, k], k).tiles([n, COLUMNS]).map(move |tile| (index, tile))
    });
    for_each_task(tiles, |_, (index, ([_, columns], x))| solve(index, columns, x));
}
