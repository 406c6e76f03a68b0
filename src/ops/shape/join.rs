//! Joining tensors along an axis, and cutting them apart.

use std::borrow::Borrow;

use crate::autograd::{
    Derivatives, Mapped, MultiPrimitive, OnComplex, Primitive, Saved, apply, apply_multi,
};
use crate::ir::Dims;
use crate::ops::arguments::wrapped;
use crate::ops::checks::expect_countable;
use crate::ops::{Integer, Shape};
use crate::tensor::{Array, Site};
use crate::{DType, Tensor};

impl Tensor {
    /// The `parts` side by side along `axis`. Their dtypes are promoted, and an empty vector
    /// fits any shape.
    #[track_caller]
    pub fn cat(parts: &[impl Borrow<Self>], axis: impl Integer) -> Self {
        let mut parts = promoted("cat", parts);
        if parts.iter().any(|part| part.ndim() > 1) {
            parts.retain(|part| part.shape() != [0]);
        }
        let first = &parts[0];
        let (axis, mut size) = (first.existing_axis("cat", axis), 0usize);
        for part in &parts {
            let (a, b) = (first.shape(), part.shape());
            let fits = a.len() == b.len() && part.shape_with(axis, 0) == first.shape_with(axis, 0);
            check_shape!(fits, "cat: shapes {a:?} and {b:?} differ outside axis {axis}");
            size = size.saturating_add(part.shape()[axis]);
        }
        expect_countable("cat", &first.shape_with(axis, size));
        concatenated(&parts, axis)
    }

    /// The `parts`, which have one shape, along a new axis, which becomes `axis` of the result.
    #[track_caller]
    pub fn stack(parts: &[impl Borrow<Self>], axis: impl Integer) -> Self {
        let (mut parts, asked) = (promoted("stack", parts), axis.signed());
        let shape = parts[0].shape().to_vec();
        let Some(axis) = wrapped(asked, shape.len() + 1) else {
            mistake!(Index, "stack: axis {asked} is out of range for shape {shape:?}");
        };
        for part in &mut parts {
            let own = part.shape();
            check_shape!(own == shape, "stack: shapes {shape:?} and {own:?} differ");
            *part = part.unsqueeze(axis);
        }
        Self::cat(&parts, axis)
    }

    /// Views of `size` positions of `axis` each. The last may have fewer.
    #[track_caller]
    pub fn split(&self, size: usize, axis: impl Integer) -> Vec<Self> {
        let axis = self.existing_axis("split", axis);
        let whole = self.shape()[axis];
        let (is_valid, shape) = (size > 0 || whole == 0, self.shape());
        check_value!(is_valid, "split: cannot cut shape {shape:?} into parts of size 0");
        let starts = (0..whole.max(1)).step_by(size.max(1));
        self.cut(&starts.map(|start| size.min(whole - start)).collect::<Vec<_>>(), axis)
    }

    /// Views with the given `sizes` along `axis`, which must add up to its size.
    #[track_caller]
    pub fn split_with_sizes<Form>(&self, sizes: impl Shape<Form>, axis: impl Integer) -> Vec<Self> {
        const OP: &str = "split_with_sizes";
        let (sizes, axis) = (&sizes.sizes(), self.existing_axis(OP, axis));
        let total = sizes.iter().try_fold(0, |sum: usize, &size| sum.checked_add(size));
        let (fits, shape) = (total == Some(self.shape()[axis]), self.shape());
        check_shape!(fits, "{OP}: sizes {sizes:?} do not add up to axis {axis} of shape {shape:?}");
        self.cut(sizes, axis)
    }

    /// At most `count` views along `axis`, of equal size but for the last.
    #[track_caller]
    pub fn chunk(&self, count: usize, axis: impl Integer) -> Vec<Self> {
        self.expect_axes("chunk", 1);
        check_value!(count > 0, "chunk: cannot cut shape {:?} into 0 parts", self.shape());
        let axis = self.axis("chunk", axis);
        match self.shape()[axis] {
            0 => vec![self.unchanged(); count],
            size => self.split(size.div_ceil(count), axis),
        }
    }

    /// Exactly `sections` views along `axis`, whose sizes differ by at most one. The larger come first.
    #[track_caller]
    pub fn tensor_split(&self, sections: usize, axis: impl Integer) -> Vec<Self> {
        const OP: &str = "tensor_split";
        let axis = self.existing_axis(OP, axis);
        check_value!(sections > 0, "{OP}: cannot cut shape {:?} into 0 parts", self.shape());
        let size = self.shape()[axis];
        self.cut(
            &Vec::from_iter(
                (0..sections).map(|part| size / sections + usize::from(part < size % sections)),
            ),
            axis,
        )
    }

    /// `N` views of equal size along `axis`, as an array: `let [q, k, v] = x.chunk_exact(-1)`.
    #[track_caller]
    pub fn chunk_exact<const N: usize>(&self, axis: impl Integer) -> [Self; N] {
        const OP: &str = "chunk_exact";
        let axis = self.existing_axis(OP, axis);
        let (size, shape) = (self.shape()[axis], self.shape());
        let fits = N > 0 && size.is_multiple_of(N);
        check_shape!(fits, "{OP}: axis {axis} of shape {shape:?} does not divide into {N} parts");
        self.cut(&[size / N; N], axis).try_into().expect("a part for each size")
    }

    /// A view of each position of `axis`, which is removed.
    #[track_caller]
    pub fn unbind(&self, axis: impl Integer) -> Vec<Self> {
        let _site = Site::of("unbind").enter();
        let axis = self.existing_axis("unbind", axis);
        let parts = self.cut(&vec![1; self.shape()[axis]], axis);
        parts.iter().map(|part| part.without_axes(&[axis])).collect()
    }

    #[track_caller]
    fn cut(&self, sizes: &[usize], axis: usize) -> Vec<Self> {
        if sizes.len() <= 1 {
            return vec![self.unchanged(); sizes.len()];
        }
        apply_multi(Cut { axis, sizes: sizes.into() }, &[self])
    }
}

/// One op for all the views, so that their gradients are joined once, not each padded and added.
struct Cut {
    axis: usize,
    sizes: Dims,
}

impl MultiPrimitive for Cut {
    fn name(&self) -> &'static str {
        "split"
    }

    fn run(&self, inputs: &[&Array]) -> Vec<Array> {
        let mut end = 0;
        let view = |&size: &usize| {
            end += size;
            inputs[0].slice(self.axis, end - size, size, 1)
        };
        self.sizes.iter().map(view).collect()
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, grads: &Derivatives, saved: &Saved, _: &[bool]) -> Vec<Option<Tensor>> {
        let any = grads.iter().flatten().next().expect("some view has a gradient");
        let (mut parts, mut shape) = (Vec::new(), Dims::from_slice(saved.input_shape(0)));
        let views = Vec::from_iter(grads.iter().zip(&self.sizes));
        for run in views.chunk_by(|a, b| a.0.is_none() && b.0.is_none()) {
            shape[self.axis] = run.iter().map(|&(_, size)| size).sum();
            parts.push(run[0].0.clone().unwrap_or_else(|| any.zeros_of(&shape)));
        }
        vec![Some(concatenated(&parts, self.axis))]
    }

    fn jvp(&self, tangents: &Derivatives, _: &Saved) -> Vec<Option<Tensor>> {
        let tangent = tangents[0].as_ref().expect("its one input has a tangent");
        tangent.cut(&self.sizes, self.axis).into_iter().map(Some).collect()
    }

    fn batch(&self, inputs: &[Mapped]) -> Vec<Tensor> {
        inputs[0].value.cut(&self.sizes, self.axis + 1)
    }
}

#[track_caller]
pub(in crate::ops) fn promoted(op: &str, parts: &[impl Borrow<Tensor>]) -> Vec<Tensor> {
    let dtypes = parts.iter().map(|part| part.borrow().dtype());
    let Some(dtype) = dtypes.reduce(|a, b| a.promote(b)) else {
        mistake!(Value, "{op}: there are no tensors")
    };
    converted(op, parts, dtype)
}

/// Tensors on one device, as `dtype`.
#[track_caller]
pub(crate) fn converted(op: &str, parts: &[impl Borrow<Tensor>], dtype: DType) -> Vec<Tensor> {
    let mut converted = Vec::with_capacity(parts.len());
    for part in parts {
        parts[0].borrow().expect_same_device(op, part.borrow());
        converted.push(part.borrow().to_operand(dtype));
    }
    converted
}

#[track_caller]
fn concatenated(parts: &[Tensor], axis: usize) -> Tensor {
    if let [only] = parts {
        return only.unchanged();
    }
    let starts =
        parts.iter().scan(0, |end, part| Some(std::mem::replace(end, *end + part.shape()[axis])));
    apply(Concatenate { axis, starts: starts.collect() }, &parts.iter().collect::<Vec<_>>())
}

struct Concatenate {
    axis: usize,
    starts: Vec<usize>,
}

impl Primitive for Concatenate {
    fn name(&self) -> &'static str {
        "cat"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        Array::concatenate(inputs, self.axis)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad.narrow(self.axis, self.starts[input], saved.input_shape(input)[self.axis])
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        let tangents = (0..self.starts.len()).map(|part| (part == input).then_some(tangent));
        self.joint_jvp(&tangents.collect::<Vec<_>>(), saved)
    }

    fn joint_jvp(&self, tangents: &[Option<&Tensor>], saved: &Saved) -> Tensor {
        let or_zeros = |(input, tangent): (usize, &Option<&Tensor>)| {
            tangent.cloned().unwrap_or_else(|| saved.input(input).zeros_like())
        };
        concatenated(&tangents.iter().enumerate().map(or_zeros).collect::<Vec<_>>(), self.axis)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        concatenated(&Mapped::all_batched(inputs), self.axis + 1)
    }
}
