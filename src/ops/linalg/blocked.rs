//! Cholesky, LU, QR and triangular solves of plain tensors, at any size.
//!
//! Each asks the back end for its kernel. If the matrix is too large for that, it is cut in two, and a matmul
//! carries the first half's result over to the second. So nearly all the work of a large one is in matmuls.

use std::ops::Range;

use crate::ir::{Kernel, Layout, Linalg, Output, Triangle};
use crate::ops::operand::broadcast;
use crate::tensor::Array;
use crate::{DType, Device, Tensor};

/// The results of `kernel`, unless the back end declines it. Empty inputs give zeros.
pub(super) fn launch<const N: usize>(
    kernel: Linalg,
    inputs: &[&Tensor],
    outputs: [Output; N],
) -> Option<[Tensor; N]> {
    if inputs.iter().any(|input| input.numel() == 0) {
        return Some(
            outputs
                .map(|own| Tensor::constant(0.into(), own.dtype, &own.shape, inputs[0].device())),
        );
    }
    let arrays = Vec::from_iter(inputs.iter().map(|input| input.whole_batch()));
    Some(Array::try_launch(Kernel::Linalg(kernel), &arrays, outputs)?.map(Tensor::from))
}

/// [`launch`], for a matrix that cannot be cut. If its device declines, it goes through the CPU, and so waits.
pub(super) fn launch_anywhere<const N: usize>(
    kernel: Linalg,
    a: &Tensor,
    outputs: [Output; N],
) -> [Tensor; N] {
    launch(kernel, &[a], outputs.clone()).unwrap_or_else(|| {
        let results = launch(kernel, &[&a.to_device(&Device::cpu())], outputs);
        results.expect("the CPU has it").map(|result| result.to_device(a.device()))
    })
}

fn launch_panel<const N: usize>(
    kernel: Linalg,
    panel: &Tensor,
    outputs: [Output; N],
) -> Option<[Tensor; N]> {
    if panel.columns() == 1 {
        Some(launch_anywhere(kernel, panel, outputs))
    } else {
        launch(kernel, &[panel], outputs)
    }
}

/// An output with the batch axes of `a`, and then `shape`.
pub(super) fn output(a: &Tensor, dtype: DType, shape: &[usize]) -> Output {
    Output::new(dtype, &[a.batch_shape(), shape].concat())
}

fn transposed_output(panel: &Tensor) -> Output {
    output(panel, panel.dtype(), &[panel.columns(), panel.rows()])
}

/// Where to cut `size`: at a power of two, so that the blocks are whole tiles and fill their kernels.
fn cut(size: usize) -> usize {
    size.next_power_of_two() / 2
}

/// [`Linalg::Cholesky`] of a panel. The factor is a transposed view.
pub(super) fn cholesky(panel: &Tensor) -> Tensor {
    if let Some([factor]) = launch_panel(Linalg::Cholesky, panel, [transposed_output(panel)]) {
        return factor.mt();
    }
    let (m, n) = (panel.rows(), panel.columns());
    let half = cut(n);
    let left = cholesky(&panel.block(0..m, 0..half));
    // Transposed, so that it is column-major, as the factors are.
    let update = left.block(half..n, 0..half).matmul(&left.block(half..m, 0..half).mt());
    let right = cholesky(&(panel.block(half..m, half..n).mt() - update).mt());
    let (shape, axis) = (transposed_output(panel).shape, panel.ndim() - 2);
    let whole = Layout::dense(&shape);
    let window = |columns: Range<usize>, rows: Range<usize>| {
        whole.slice(axis, columns.start, columns.len(), 1).slice(
            axis + 1,
            rows.start,
            rows.len(),
            1,
        )
    };
    let windows = [window(0..half, 0..m), window(half..n, 0..half), window(half..n, half..m)];
    let parts = [left.mt(), panel.zeros_of(&windows[1].shape), right.mt()];
    Tensor::from(Array::place(&shape, parts.iter().map(Tensor::whole_batch).zip(windows))).mt()
}

/// The X for which that `triangle` of `a`, times X, is `b`. Their batch axes broadcast.
pub(super) fn solve_triangular(a: &Tensor, b: &Tensor, triangle: Triangle) -> Tensor {
    let (batch, n, k) =
        (broadcast("linalg", a.batch_shape(), b.batch_shape()), b.rows(), b.columns());
    let inputs =
        [(a, n), (b, k)].map(|(x, columns)| x.expanded(&[&batch[..], &[n, columns]].concat()));
    let solution = Output::new(b.dtype(), inputs[1].shape());
    if let Some([x]) = launch(Linalg::TriangularSolve(triangle), &inputs.each_ref(), [solution]) {
        return x;
    }
    let (top, bottom) = (0..cut(n), cut(n)..n);
    let (first, second) = if triangle.is_upper { (bottom, top) } else { (top, bottom) };
    let solve = |part: &Range<usize>, b: &Tensor| {
        solve_triangular(&a.block(part.clone(), part.clone()), b, triangle)
    };
    let known = solve(&first, &b.block(first.clone(), 0..k));
    let rest = solve(
        &second,
        &(b.block(second.clone(), 0..k) - a.block(second.clone(), first).matmul(&known)),
    );
    Tensor::cat(&if triangle.is_upper { [rest, known] } else { [known, rest] }, -2)
}

/// The outputs of [`Linalg::Lu`] for matrices of any shape, with the factors not transposed.
pub(super) fn lu(a: &Tensor) -> [Tensor; 3] {
    let (m, n) = (a.rows(), a.columns());
    let outputs = [transposed_output(a), output(a, DType::I32, &[m, 1]), output(a, a.dtype(), &[])];
    if a.numel() == 0 {
        let order = Tensor::positions("lu", m, a.device()).unsqueeze(1).expanded(&outputs[1].shape);
        return [a.clone(), order, a.zeros_of(a.batch_shape()) + 1];
    }
    if let Some([packed, order, sign]) =
        (m >= n).then(|| launch_panel(Linalg::Lu, a, outputs)).flatten()
    {
        return [packed.mt(), order, sign];
    }
    let half = if m < n { m } else { cut(n) };
    let [left, order, sign] = lu(&a.block(0..m, 0..half));
    let (right, rest) = (a.block(0..m, half..n).reordered(&order), n - half);
    let [square, below] = [0..half, half..m].map(|rows| left.block(rows, 0..half));
    let upper = solve_triangular(&square, &right.block(0..half, 0..rest), Triangle::UNIT_LOWER);
    let top = Tensor::cat(&[&square, &upper], -1);
    if half == m {
        return [top, order, sign];
    }
    let [corner, later_order, later_sign] =
        lu(&(right.block(half..m, 0..rest) - below.matmul(&upper)));
    let bottom = Tensor::cat(&[below.reordered(&later_order), corner], -1);
    let order = [order.block(0..half, 0..1), order.block(half..m, 0..1).reordered(&later_order)];
    [Tensor::cat(&[top, bottom], -2), Tensor::cat(&order, -2), sign * later_sign]
}

/// [`Linalg::Householder`] of a panel, not transposed.
pub(super) fn householder(panel: &Tensor) -> Tensor {
    if let Some([packed]) = launch_panel(Linalg::Householder, panel, [transposed_output(panel)]) {
        return packed.mt();
    }
    let (m, n) = (panel.rows(), panel.columns());
    let (half, rest) = (cut(n), n - cut(n));
    let left = householder(&panel.block(0..m, 0..half));
    let right = Reflections::new(&left).undo(&panel.block(0..m, half..n));
    let right = [right.block(0..half, 0..rest), householder(&right.block(half..m, 0..rest))];
    Tensor::cat(&[left, Tensor::cat(&right, -2)], -1)
}

/// A product of Householder reflections, as I − V · T⁻¹ · Vᵀ. T is the upper triangle of VᵀV, with its diagonal halved.
pub(super) struct Reflections {
    v: Tensor,
    t: Tensor,
}

impl Reflections {
    pub fn new(packed: &Tensor) -> Self {
        let v = packed.unit_lower();
        Self { t: v.mt().matmul(&v).with_halved_diagonal(), v }
    }

    /// Qᵀ · `b`.
    fn undo(&self, b: &Tensor) -> Tensor {
        b - self.v.matmul(&solve_triangular(&self.t.mt(), &self.v.mt().matmul(b), Triangle::LOWER))
    }

    /// The first columns of Q, one for each reflection.
    pub fn basis(&self) -> Tensor {
        let n = self.v.columns();
        let weights = solve_triangular(&self.t, &self.v.block(0..n, 0..n).mt(), Triangle::UPPER);
        self.v.identity_like() - self.v.matmul(&weights)
    }
}
