//! Cross-entropy between logits and class labels.

use std::panic::Location;

use crate::Tensor;
use crate::autograd::{Fused, Mapped, Primitive, Residuals, Saved, apply, apply_fused};
use crate::ir::{Kind, RowKernel};
use crate::tensor::Array;

impl Tensor {
    /// The loss of each label. The classes are axis 1 of these logits, or the only axis.
    #[track_caller]
    pub(crate) fn cross_entropies(&self, labels: &Self) -> Self {
        const OP: &str = "cross_entropy";
        self.expect_float(OP);
        self.expect_same_device(OP, labels);
        assert!(
            labels.dtype().kind() == Kind::Int,
            "{OP}: labels must be integers, not {}",
            labels.dtype()
        );
        let class_axis = usize::from(self.ndim() > 1);
        let others: Vec<_> = (0..self.ndim()).filter(|&axis| axis != class_axis).collect();
        let fits =
            self.ndim() > 0 && others.iter().map(|&axis| &self.shape()[axis]).eq(labels.shape());
        assert!(
            fits,
            "{OP}: logits {:?} do not fit labels {:?}; the classes are axis 1",
            self.shape(),
            labels.shape()
        );
        let logits = self.permute([others, vec![class_axis]].concat()).as_rows();
        let check =
            CheckedIndices { op: OP, size: self.shape()[class_axis], location: Location::caller() };
        let column = apply(check, &[labels]).with_shape(&[labels.numel(), 1]);
        apply_fused(CrossEntropy, &[&logits, &column]).with_shape(labels.shape())
    }
}

/// Logits `[rows, classes]` and labels `[rows, 1]` give losses `[rows, 1]`.
struct CrossEntropy;

impl Fused for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (logits, labels) = (&inputs[0], &inputs[1]);
        let classes = Tensor::positions(self.name(), logits.shape()[1], logits.device());
        labels.eq(classes).where_(-logits.log_softmax(1), 0).sum_keepdim(1)
    }

    fn has_kernel(&self, shape: &[usize]) -> bool {
        shape[1] <= RowKernel::MAX_WIDTH
    }

    fn forward(&self, inputs: &[&Array], _: bool) -> (Array, Residuals) {
        let rows = inputs[0].shape()[0];
        let [losses, stats] =
            Array::rows(RowKernel::CrossEntropy, inputs, [&[rows, 1], &[rows, 2]]);
        (losses, vec![stats])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let arguments = [inputs[0], inputs[1], &residuals[0], grad];
        Array::rows(RowKernel::CrossEntropyBackward, &arguments, [inputs[0].shape()]).into()
    }
}

/// Integers as i32 indices below `size`. One out of range faults all that is computed from them.
#[derive(Clone, Copy)]
struct CheckedIndices {
    op: &'static str,
    size: usize,
    location: &'static Location<'static>,
}

impl Primitive for CheckedIndices {
    fn name(&self) -> &'static str {
        self.op
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].checked_indices(self.size, self.op, self.location)
    }

    fn vjp(&self, _: usize, _: &Tensor, _: &Saved) -> Tensor {
        unreachable!("integers are not differentiable")
    }

    fn jvp(&self, _: usize, _: &Tensor, _: &Saved) -> Tensor {
        unreachable!("integers are not differentiable")
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(*self, &[inputs[0].value])
    }
}
