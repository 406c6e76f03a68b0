//! Rearranging axes. The results are views, unless a reshape cannot be expressed in strides.

use crate::Tensor;
use crate::autograd::{Form, Mapped, OnComplex, Primitive, Saved, apply};
use crate::ir::{Dims, broadcast_shapes, checked_count};
use crate::ops::arguments::wrapped;
use crate::ops::checks::expect_countable;
use crate::ops::{Axes, Integer, Integers};
use crate::tensor::Array;

impl Tensor {
    /// The size of `axis`, which counts from the end if it is negative.
    #[track_caller]
    pub fn size(&self, axis: impl Integer) -> usize {
        self.shape()[self.existing_axis("size", axis)]
    }

    /// The shape as an array, for a pattern: `let [batch, time, width] = x.dims()`. It must have that many axes.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> [usize; N] {
        let Ok(sizes) = self.shape().try_into() else {
            mistake!(Shape, "dims: needs {N} axes, but the shape is {:?}", self.shape());
        };
        sizes
    }

    /// The same elements, in row-major order, under `shape`. One size may be -1, to be inferred.
    #[track_caller]
    pub fn reshape(&self, shape: impl Integers) -> Self {
        let asked = shape.list();
        let Some(shape) = inferred(&asked, self.numel()) else {
            mistake!(Shape, "reshape: cannot turn shape {:?} into {asked:?}", self.shape())
        };
        self.with_shape(&shape)
    }

    /// Splits `axis` into axes of the given `sizes`. One may be -1, to be inferred.
    #[track_caller]
    pub fn unflatten(&self, axis: impl Integer, sizes: impl Integers) -> Self {
        const OP: &str = "unflatten";
        let (axis, asked, old) = (self.existing_axis(OP, axis), sizes.list(), self.shape());
        let Some(sizes) = inferred(&asked, old[axis]).filter(|sizes| !sizes.is_empty()) else {
            mistake!(Shape, "{OP}: cannot turn axis {axis} of shape {old:?} into {asked:?}")
        };
        let shape = [&old[..axis], &sizes, &old[axis + 1..]].concat();
        expect_countable(OP, &shape);
        self.with_shape(&shape)
    }

    /// Merges the axes from `start` to `end`, both included.
    #[track_caller]
    pub fn flatten(&self, start: impl Integer, end: impl Integer) -> Self {
        let (start, end) = (self.axis("flatten", start), self.axis("flatten", end));
        let (in_order, old) = (start <= end, self.shape());
        check_value!(in_order, "flatten: axis {start} comes after axis {end} of shape {old:?}");
        let mut shape = Dims::from_slice(old);
        let merged = shape.drain(start..self.ndim().min(end + 1)).product();
        shape.insert(start, merged);
        self.with_shape(&shape)
    }

    /// Inserts an axis of size one, which becomes `axis` of the result.
    #[track_caller]
    pub fn unsqueeze(&self, axis: impl Integer) -> Self {
        let (axis, mut shape) = (axis.signed(), Dims::from_slice(self.shape()));
        let Some(place) = wrapped(axis, self.ndim() + 1) else {
            mistake!(Index, "unsqueeze: axis {axis} is out of range for shape {shape:?}");
        };
        shape.insert(place, 1);
        self.with_shape(&shape)
    }

    /// Removes those of `axes` whose size is one.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Axes) -> Self {
        let mut axes = self.axes("squeeze", axes);
        axes.retain(|&mut axis| self.shape()[axis] == 1);
        self.without_axes(&axes)
    }

    /// Broadcasts to `shape`, in which -1 keeps an axis as it is.
    #[track_caller]
    pub fn expand(&self, shape: impl Integers) -> Self {
        let asked = shape.list();
        let resolve = || {
            let added = asked.len().checked_sub(self.ndim())?;
            let size = |(axis, &size): (usize, &isize)| match size {
                -1 => Some(self.shape()[axis.checked_sub(added)?]),
                _ => usize::try_from(size).ok(),
            };
            let shape: Dims = asked.iter().enumerate().map(size).collect::<Option<_>>()?;
            (broadcast_shapes(self.shape(), &shape)? == shape).then_some(shape)
        };
        let Some(shape) = resolve() else {
            mistake!(Shape, "expand: cannot broadcast shape {:?} to {asked:?}", self.shape())
        };
        expect_countable("expand", &shape);
        self.expanded(&shape)
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, order: impl Integers) -> Self {
        let asked = order.list();
        let order: Dims = asked.iter().filter_map(|&axis| wrapped(axis, self.ndim())).collect();
        let (rank, shape) = (self.ndim(), self.shape());
        let is_complete = asked.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        check_value!(is_complete, "permute: {asked:?} must name each axis of shape {shape:?} once");
        self.permuted(order)
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(&self, first: impl Integer, second: impl Integer) -> Self {
        let (first, second) = (self.axis("transpose", first), self.axis("transpose", second));
        let mut order: Dims = (0..self.ndim()).collect();
        if first != second {
            order.swap(first, second);
        }
        self.permuted(order)
    }

    /// The transpose of a matrix. Scalars and vectors stay as they are.
    #[track_caller]
    pub fn t(&self) -> Self {
        let (fits, shape) = (self.ndim() <= 2, self.shape());
        check_shape!(fits, "t: needs at most two axes, but the shape is {shape:?}; use transpose");
        self.transpose(0, -1)
    }

    /// Moves one axis to another place, and keeps the order of the others.
    #[track_caller]
    pub fn movedim(&self, source: impl Integer, destination: impl Integer) -> Self {
        let (source, destination) =
            (self.axis("movedim", source), self.axis("movedim", destination));
        let mut order: Dims = (0..self.ndim()).collect();
        if source != destination {
            order.remove(source);
            order.insert(destination, source);
        }
        self.permuted(order)
    }

    /// The same values, row-major in memory. No op needs it, but a view that is read many times
    /// may be quicker to read once copied.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        apply(Contiguous, &[self])
    }

    /// This shape, with another size along `axis`.
    pub(crate) fn shape_with(&self, axis: usize, size: usize) -> Dims {
        let mut shape = Dims::from_slice(self.shape());
        shape[axis] = size;
        shape
    }

    /// A scalar as a vector of one.
    #[track_caller]
    pub(in crate::ops) fn at_least_1d(&self) -> Self {
        if self.ndim() == 0 { self.with_shape(&[1]) } else { self.clone() }
    }

    /// These values along `axis` of a tensor of the given rank, with size one along the others.
    #[track_caller]
    pub(in crate::ops) fn along(&self, axis: usize, rank: usize) -> Self {
        let mut shape = Dims::from_elem(1, rank);
        shape[axis] = self.numel();
        self.with_shape(&shape)
    }

    /// Undoes [`Self::permuted`].
    #[track_caller]
    pub(in crate::ops) fn unpermuted(&self, order: &[usize]) -> Self {
        let mut inverse: Dims = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        self.permuted(inverse)
    }

    #[track_caller]
    pub(in crate::ops) fn permuted(&self, order: Dims) -> Self {
        if order.is_sorted() { self.unchanged() } else { apply(Permute(order), &[self]) }
    }

    /// A matrix whose rows run along the last axis.
    #[track_caller]
    pub(in crate::ops) fn as_rows(&self) -> Self {
        let (&width, leading) = self.shape().split_last().unwrap_or((&1, &[]));
        self.with_shape(&[leading.iter().product(), width])
    }
}

/// The sizes `asked`, with a -1 filled in, if they hold `count` elements.
fn inferred(asked: &[isize], count: usize) -> Option<Dims> {
    let open = asked.iter().position(|&size| size == -1);
    let size =
        |(axis, &size)| if Some(axis) == open { Some(1) } else { usize::try_from(size).ok() };
    let mut shape: Dims = asked.iter().enumerate().map(size).collect::<Option<_>>()?;
    if let Some(axis) = open {
        shape[axis] = count.checked_div(checked_count(&shape)?)?;
    }
    (checked_count(&shape)? == count).then_some(shape)
}

struct Permute(Dims);

impl Primitive for Permute {
    fn name(&self) -> &'static str {
        "permute"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].permute(&self.0)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        grad.unpermuted(&self.0)
    }

    /// For a weight that is transposed anew at every step.
    fn form(&self, _: usize, (_, form): (&Array, Option<&Form>), _: &Saved) -> Option<Form> {
        let Form::Product { factors: [left, right], precision } = form?.clone() else {
            return None;
        };
        Some(Form::Product { factors: [right, left], precision })
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.permuted(self.0.clone())
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let order = std::iter::once(0).chain(self.0.iter().map(|axis| axis + 1));
        inputs[0].value.permuted(order.collect())
    }
}

struct Contiguous;

impl Primitive for Contiguous {
    fn name(&self) -> &'static str {
        "contiguous"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].contiguous()
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        grad.clone()
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.clone()
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.contiguous()
    }
}
