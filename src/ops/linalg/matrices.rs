//! What the functions of `linalg` share: the checks of a call, and small ops on batches of matrices.

use std::ops::Range;

use crate::ops::autocast::without_rounding;
use crate::ops::shape::view::Window;
use crate::tensor::{Override, Site, precision};
use crate::{DType, Precision, Tensor};

/// A user's call, for as long as it runs. Its inner ops and its faults take its name, and its matmuls are not rounded.
pub(super) struct Call {
    pub op: &'static str,
    pub dtype: DType,
    /// That of the mixed precision around the call.
    half: Option<DType>,
    _site: Override<Option<Site>>,
    _precision: Option<Override<Precision>>,
}

impl Call {
    /// Returns the matrices as f32 or f64.
    #[track_caller]
    pub fn begin(op: &'static str, a: &Tensor) -> (Self, Tensor) {
        a.expect_real(op);
        Self::begin_any(op, a)
    }

    /// [`Self::begin`], for an op that takes complex values too.
    #[track_caller]
    pub fn begin_any(op: &'static str, a: &Tensor) -> (Self, Tensor) {
        a.expect_float_or_complex(op);
        a.expect_axes(op, 2);
        let (half, _precision) = (precision().half_dtype(), without_rounding());
        let call = Self { op, dtype: a.dtype(), half, _site: Site::of(op).enter(), _precision };
        (call, a.widened())
    }

    #[track_caller]
    pub fn expect_square(&self, a: &Tensor) {
        let (op, shape) = (self.op, a.shape());
        check_shape!(
            a.rows() == a.columns(),
            "{op}: needs square matrices, but the shape is {shape:?}"
        );
    }

    pub fn mixes(&self, a: &Tensor, b: &Tensor) -> bool {
        self.half.is_some_and(|half| [a, b].iter().all(|x| [half, DType::F32].contains(&x.dtype())))
    }

    /// A result, in the precision of the argument.
    #[track_caller]
    pub fn end(&self, result: &Tensor) -> Tensor {
        result.to_dtype(result.dtype().with_floats_as(self.dtype.to_real()))
    }

    /// [`Self::end`], for a result that comes with a flag. A NaN in it is no anomaly until another op reads it.
    #[track_caller]
    pub fn flagged(&self, result: &Tensor) -> Tensor {
        let result = self.end(result);
        result.whole_batch().note_discarded();
        result
    }
}

impl Tensor {
    pub(super) fn rows(&self) -> usize {
        self.shape()[self.ndim() - 2]
    }

    pub(super) fn columns(&self) -> usize {
        self.shape()[self.ndim() - 1]
    }

    pub(super) fn batch_shape(&self) -> &[usize] {
        &self.shape()[..self.ndim() - 2]
    }

    /// Each matrix, transposed.
    pub(super) fn mt(&self) -> Self {
        self.transpose(-1, -2)
    }

    pub(super) fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let windows = [(self.ndim() - 2, rows), (self.ndim() - 1, columns)];
        self.viewed(
            windows
                .into_iter()
                .map(|(axis, own)| Window::new(axis, own.start, own.len()))
                .collect(),
        )
    }

    pub(super) fn main_diagonal(&self) -> Self {
        self.diagonal(0, -2, -1)
    }

    /// One identity matrix, with the rows, columns, dtype and device of these.
    pub(super) fn identity_like(&self) -> Self {
        Self::identity("linalg", [self.rows(), self.columns()], self.dtype(), self.device())
    }

    /// Whether each entry of a matrix lies on its diagonal.
    pub(super) fn diagonal_mask(&self) -> Self {
        Self::identity("linalg", [self.rows(), self.columns()], DType::Bool, self.device())
    }

    /// What lies below the diagonal, with ones on it.
    pub(super) fn unit_lower(&self) -> Self {
        self.tril(-1) + self.identity_like()
    }

    pub(super) fn with_halved_diagonal(&self) -> Self {
        self.diagonal_mask().where_(self * 0.5, self)
    }

    pub(super) fn symmetric_part(&self) -> Self {
        (self + self.mt()) * 0.5
    }

    /// The rows at the i32 positions `[.., rows, 1]`.
    pub(super) fn reordered(&self, positions: &Self) -> Self {
        self.gathered(self.ndim() - 2, positions)
    }

    /// The largest of these magnitudes along `axes`, which are kept. That of none is 0.
    pub(super) fn largest(&self, axes: &[isize]) -> Self {
        if self.numel() == 0 { self.sum_keepdim(axes) } else { self.max_keepdim(axes) }
    }

    /// From a row of tests to LAPACK's i32 `info`: the number of the first that is false, from 1, or else 0.
    pub(super) fn first_failure(&self) -> Self {
        let sound = self.cumprod(-1).sum(-1);
        sound.eq(self.size(-1)).where_(0, sound + 1).to_dtype(DType::I32)
    }
}
