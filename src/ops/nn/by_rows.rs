//! What the fused ops on the rows of a matrix share.

use smallvec::SmallVec;

use crate::Tensor;
use crate::autograd::{Form, Fused, Residuals, Saved, Saves, apply_fused};
use crate::ir::{DType, Dims, Kernel, Output, RowKernel, copied};
use crate::tensor::Array;

/// Applies `op` to the rows of `inputs[0]`, which has axes. The output keeps its leading ones.
#[track_caller]
pub(super) fn apply_by_rows(op: impl Fused, inputs: &[&Tensor]) -> Tensor {
    let x = inputs[0];
    // Reshaping within the op spares the tape two nodes. But a copy must be on the tape, or the
    // backward pass would make it again.
    if x.ndim() != 2 && x.whole_batch().layout().is_contiguous() {
        return apply_fused(ByRows(op), inputs);
    }
    let output = apply_fused(op, &with_first(inputs, &x.as_rows()));
    output.with_shape(&with_width(x.shape(), output.shape()[1]))
}

/// [`Array::try_launch`], with outputs in f32. The planner folds a cast that follows into the kernel, if
/// the back end can do it there.
pub(super) fn launch_rows<const OUTPUTS: usize>(
    kernel: RowKernel,
    inputs: &[&Array],
    shapes: [&[usize]; OUTPUTS],
) -> Option<[Array; OUTPUTS]> {
    let outputs = shapes.map(|shape| Output::new(DType::F32, shape));
    Array::try_launch(Kernel::Rows(kernel), inputs, outputs)
}

struct ByRows<Op>(Op);

impl<Op: Fused> Fused for ByRows<Op> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let output = self.0.define(&[&[inputs[0].as_rows()], &inputs[1..]].concat());
        output.with_shape(&with_width(inputs[0].shape(), output.shape()[1]))
    }

    fn saves(&self, input: usize) -> Saves {
        self.0.saves(input)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let (output, residuals) = self.0.forward(&with_first(inputs, &rows_of(inputs[0])))?;
        Some((output.reshape(&with_width(inputs[0].shape(), output.shape()[1])), residuals))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (rows, grad) = (rows_of(inputs[0]), rows_of(grad));
        let mut gradients = self.0.backward(&with_first(inputs, &rows), residuals, &grad)?;
        gradients[0] = gradients[0].reshape(inputs[0].shape());
        Some(gradients)
    }

    fn form(&self, input: usize, grad: &Array, saved: &Saved) -> Option<Form> {
        (input > 0).then(|| self.0.form(input, grad, saved))?
    }
}

fn with_first<'a, T>(inputs: &[&'a T], first: &'a T) -> SmallVec<[&'a T; 4]> {
    let mut changed = SmallVec::from_slice(inputs);
    changed[0] = first;
    changed
}

pub(super) fn rows_of(x: &Array) -> Array {
    let (&width, leading) = x.shape().split_last().expect("it has axes");
    x.reshape(&[leading.iter().product(), width])
}

fn with_width(shape: &[usize], width: usize) -> Dims {
    let mut changed = copied(shape);
    changed[shape.len() - 1] = width;
    changed
}
