//! Matrix products.

use super::launch::record_one;
use crate::backend::Support;
use crate::ir::{DType, Dims, Kernel, Output, Program, Scalar, broadcast_shapes};
use crate::tensor::{Array, precision};

impl Array {
    /// `[batch.., m, k]` times `[batch.., k, n]`, with the batch axes broadcast.
    pub fn matmul(&self, other: &Self) -> Self {
        let last = other.shape().len() - 1;
        let product = self.matmul_unrounded(&other.edge_padded(last, self.padded_columns(other)));
        product.cast(self.dtype()).slice(product.shape().len() - 1, 0, other.shape()[last], 1)
    }

    /// The columns that the back end would like a product with `other` to have.
    pub fn padded_columns(&self, other: &Self) -> usize {
        let ((own_batch, [rows, _]), (other_batch, [_, columns])) =
            (self.split_matrix(), other.split_matrix());
        let padded = columns.next_multiple_of(self.matmul_kernel(other).1.width_multiple);
        let fits = || {
            let batch = broadcast_shapes(own_batch, other_batch).into_iter().flatten();
            let sizes = batch.chain([rows, padded]);
            sizes.fold(DType::F32.size(), usize::saturating_mul) <= self.device().max_bytes()
        };
        if padded > columns && fits() { padded } else { columns }
    }

    /// [`Self::matmul`], with the result left in its register type. One operand may be halves and the other f32.
    pub fn matmul_unrounded(&self, other: &Self) -> Self {
        let ((own_batch, own), (other_batch, others)) = (self.split_matrix(), other.split_matrix());
        let batch = broadcast_shapes(own_batch, other_batch).expect("the op checked the shapes");
        let batched = |matrix: [usize; 2]| batch.iter().copied().chain(matrix).collect::<Dims>();
        let shape = batched([own[0], others[1]]);
        if own[1] == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self, other]).widened();
        }
        let (kernel, support) = self.matmul_kernel(other);
        // Converted first, so that a matrix that the whole batch shares is converted once.
        let operands = [(self, own), (other, others)]
            .map(|(operand, matrix)| operand.converted_for(&support).expand(&batched(matrix)));
        let output = Output::new(self.dtype().register(), &shape);
        record_one(self.device(), kernel, operands.map(Self::into_stored).into(), output)
    }

    fn matmul_kernel(&self, other: &Self) -> (Kernel, Support) {
        let epilogue = Program::result(self.dtype().register());
        let kernel = Kernel::Matmul { precision: precision(), epilogue };
        let support = Self::support(&kernel, &[self, other]).expect("every back end has a matmul");
        (kernel, support)
    }

    fn split_matrix(&self) -> (&[usize], [usize; 2]) {
        let (batch, &matrix) = self.shape().split_last_chunk().expect("at least two axes");
        (batch, matrix)
    }
}
