//! The scan of any associative function.

use crate::Tensor;
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, apply};
use crate::ir::Layout;
use crate::module::{Tree, check_match, with_leaves};
use crate::ops::Integer;
use crate::ops::shape::view::Window;
use crate::tensor::Array;

const OP: &str = "associative_scan";

/// Combines all the elements up to each position of `axis`, in a number of steps that grows as the logarithm of its size.
///
/// `elements` is a tensor or a [`Tree`] of them, which all have one size along `axis`. `combine` takes the earlier
/// elements and the later ones, many positions at once, and returns a tree like them. It must be associative, and need not
/// commute. Its calls add up to under two passes over the elements. To scan from the end, flip before and after.
///
/// ```
/// use tapegrad::{associative_scan, prelude::*};
///
/// // The states h[t] = a[t] · h[t − 1] + b[t] of a state-space model.
/// let device = Device::auto()?;
/// let (a, b) = (Tensor::full([4], 0.5, &device), Tensor::ones([4], &device));
/// let (_, h) = associative_scan(|(a1, b1), (a2, b2)| (a1 * a2, a2 * b1 + b2), &(a, b), 0);
/// assert_eq!(h.to_vec::<f32>()?, [1.0, 1.5, 1.75, 1.875]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn associative_scan<T: Tree>(
    mut combine: impl FnMut(&T, &T) -> T,
    elements: &T,
    axis: impl Integer,
) -> T {
    let (leaves, mut axes) = (elements.leaves(), Vec::new());
    check_value!(!leaves.is_empty(), "{OP}: there are no tensors");
    for leaf in &leaves {
        let own = leaf.existing_axis(OP, axis);
        let (first, other) = (leaves[0].shape(), leaf.shape());
        let fits = other[own] == leaves[0].size(axis);
        check_shape!(
            fits,
            "{OP}: shapes {first:?} and {other:?} differ along axis {}",
            axis.signed()
        );
        axes.push(own);
    }
    // Pairs are combined on the way down, and the positions between them on the way back.
    let size = |level: &[Tensor]| level[0].shape()[axes[0]];
    let (mut levels, mut scanned) = (Vec::new(), leaves);
    let leaves = Leaves { like: elements, axes: &axes };
    while let pairs @ 1.. = size(&scanned) / 2 {
        let (even, odd) =
            (leaves.stepped(&scanned, 0, pairs, 2), leaves.stepped(&scanned, 1, pairs, 2));
        let totals = checked(&mut combine, &even, &odd);
        levels.push(std::mem::replace(&mut scanned, totals));
    }
    for level in levels.into_iter().rev() {
        let count = (size(&level) - 1) / 2;
        let before = leaves.stepped(&scanned, 0, count, 1);
        let between = if count == 0 {
            before.leaves()
        } else {
            checked(&mut combine, &before, &leaves.stepped(&level, 2, count, 2))
        };
        for (index, (odd, &axis)) in scanned.iter_mut().zip(&axes).enumerate() {
            *odd = apply(
                Interleave { axis },
                &[&level[index].narrow(axis, 0, 1), odd, &between[index]],
            );
        }
    }
    with_leaves(elements, scanned.iter().map(Tensor::unchanged))
}

/// How tensors make up a tree `like` the elements, and the axis of each that is scanned.
struct Leaves<'a, T> {
    like: &'a T,
    axes: &'a [usize],
}

impl<T: Tree> Leaves<'_, T> {
    #[track_caller]
    fn stepped(&self, tensors: &[Tensor], start: usize, len: usize, step: usize) -> T {
        let mut views = Vec::new();
        for (tensor, &axis) in tensors.iter().zip(self.axes) {
            views.push(tensor.stepped(axis, start, len, step));
        }
        with_leaves(self.like, views)
    }
}

#[track_caller]
fn checked<T: Tree>(combine: &mut impl FnMut(&T, &T) -> T, earlier: &T, later: &T) -> Vec<Tensor> {
    let combined = combine(earlier, later);
    check_match(
        &combined,
        later,
        |_| true,
        format_args!("{OP}: the function must return what it takes"),
    );
    combined.leaves()
}

/// `h[i] = gains[i] · h[i − 1] + inflows[i]` along `axis`.
pub(super) fn linear_recurrence(gains: &Tensor, inflows: &Tensor, axis: usize) -> Tensor {
    associative_scan(
        |(a1, b1), (a2, b2)| (a1 * a2, a2 * b1 + b2),
        &(gains.clone(), inflows.clone()),
        axis,
    )
    .1
}

impl Tensor {
    #[track_caller]
    fn stepped(&self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        self.viewed([Window { axis, start, len, step }].into_iter().collect())
    }
}

/// Joins the first position along `axis`, the odd ones, and the other even ones.
#[derive(Clone, Copy)]
struct Interleave {
    axis: usize,
}

impl Primitive for Interleave {
    fn name(&self) -> &'static str {
        OP
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let mut shape = inputs[0].shape().to_vec();
        shape[self.axis] = inputs.iter().map(|part| part.shape()[self.axis]).sum();
        let window = |start, part: &Array| {
            Layout::dense(&shape).slice(self.axis, start, part.shape()[self.axis], 2)
        };
        Array::place(&shape, (0..).zip(inputs).map(|(start, &part)| (part, window(start, part))))
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad.stepped(self.axis, input, saved.input_shape(input)[self.axis], 2)
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.joint_jvp(&[0, 1, 2].map(|part| (part == input).then_some(tangent)), saved)
    }

    fn joint_jvp(&self, tangents: &[Option<&Tensor>], saved: &Saved) -> Tensor {
        let parts = [0, 1, 2]
            .map(|part| tangents[part].cloned().unwrap_or_else(|| saved.input(part).zeros_like()));
        apply(*self, &parts.each_ref())
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(Self { axis: self.axis + 1 }, &Vec::from_iter(&Mapped::all_batched(inputs)))
    }
}
