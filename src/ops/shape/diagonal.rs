//! Diagonals and triangles of matrices. A positive offset counts diagonals above the main one.

use std::borrow::Borrow;

use super::join::promoted;
use super::view::ViewKind;
use crate::Tensor;
use crate::ops::Integer;
use crate::ops::checks::expect_countable;
use crate::tensor::Site;

impl Tensor {
    /// Zeros above the diagonal at `offset`, in the matrices that the last two axes hold.
    #[track_caller]
    pub fn tril(&self, offset: impl Integer) -> Self {
        let (diagonals, offset) = self.diagonal_numbers("tril", offset.signed());
        diagonals.le(offset).where_(self, self.zeros_of(&[]))
    }

    /// Zeros below the diagonal at `offset`, in the matrices that the last two axes hold.
    #[track_caller]
    pub fn triu(&self, offset: impl Integer) -> Self {
        let (diagonals, offset) = self.diagonal_numbers("triu", offset.signed());
        diagonals.ge(offset).where_(self, self.zeros_of(&[]))
    }

    /// A view of the diagonal at `offset` of two axes. They are removed, and it becomes the last.
    #[track_caller]
    pub fn diagonal(
        &self,
        offset: impl Integer,
        rows: impl Integer,
        columns: impl Integer,
    ) -> Self {
        const OP: &str = "diagonal";
        let (offset, shape) = (offset.signed(), self.shape());
        let (rows, columns) = (self.axis(OP, rows), self.axis(OP, columns));
        check_value!(rows != columns, "{OP}: both axes are axis {rows} of shape {shape:?}");
        let axis = if offset < 0 { rows } else { columns };
        let skipped = offset.unsigned_abs().min(shape[axis]);
        self.narrow(axis, skipped, shape[axis] - skipped).viewed(ViewKind::Diagonal(rows, columns))
    }

    /// The sum of a matrix's main diagonal. For a batch of matrices, sum [`Tensor::diagonal`].
    #[track_caller]
    pub fn trace(&self) -> Self {
        let shape = self.shape();
        check_shape!(shape.len() == 2, "trace: needs a matrix, but the shape is {shape:?}");
        self.diagonal(0, 0, 1).sum(..)
    }

    /// Square matrices with the last axis on their diagonals, and zeros elsewhere.
    #[track_caller]
    pub fn diag_embed(&self) -> Self {
        self.expect_axes("diag_embed", 1);
        let last = self.ndim() - 1;
        let shape = [self.shape(), &self.shape()[last..]].concat();
        expect_countable("diag_embed", &shape);
        self.zeros_of(&shape).assigned(ViewKind::Diagonal(last, last + 1), self)
    }

    /// A matrix with these matrices along its diagonal, and zeros elsewhere. A vector counts as one row.
    #[track_caller]
    pub fn block_diag(blocks: &[impl Borrow<Self>]) -> Self {
        const OP: &str = "block_diag";
        let _site = Site::of(OP).enter();
        let blocks = promoted(OP, blocks);
        if let Some(block) = blocks.iter().find(|block| block.ndim() > 2) {
            mistake!(Shape, "{OP}: needs matrices, not shape {:?}", block.shape());
        }
        let blocks = Vec::from_iter(blocks.iter().map(Self::as_rows));
        let shape = [0, 1]
            .map(|axis| blocks.iter().map(|block| block.size(axis)).fold(0, usize::saturating_add));
        expect_countable(OP, &shape);
        let (mut bands, mut before) = (Vec::new(), 0);
        for block in &blocks {
            let after = shape[1] - before - block.size(1);
            bands.push(block.padded(&[[0, 0], [before, after]], &block.zeros_of(&[])));
            before += block.size(1);
        }
        Self::cat(&bands, 0)
    }

    /// Each element's diagonal, and `offset` clipped to their dtype.
    #[track_caller]
    fn diagonal_numbers(&self, op: &str, offset: isize) -> (Self, i64) {
        self.expect_axes(op, 2);
        let numbers = self.positions_over(op, &[self.ndim() - 1])
            - self.positions_over(op, &[self.ndim() - 2]);
        (numbers, (offset as i64).clamp(i32::MIN.into(), i32::MAX.into()))
    }
}
