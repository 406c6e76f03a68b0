//! Batching.

use super::outcome::{Outcome, call};
use crate::autograd::{Mode, Role, Tensor, Transform, VmapLevels};
use crate::module::{Tree, part_sizes, with_leaves};
use crate::ops::{Integer, wrapped};
use crate::tensor::Site;

/// `function` on each example along the first axis of its argument's tensors, with the results along
/// their first axis. Each op runs once, on the whole batch. What `function` captures is shared.
/// [`Randomness`](crate::autograd::Randomness) says which random draws are.
#[track_caller]
pub fn vmap<X, Y>(function: impl Fn(&X) -> Y) -> impl Fn(&X) -> Y::With<Y::Value>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome,
{
    vmap_axes(0, 0, function)
}

/// [`vmap`] along the axes `inputs` of the argument, with the batch at the axes `outputs` of the
/// result. A [`WithAux`](super::WithAux) has two parts.
///
/// ```
/// use tapegrad::autograd::vmap_axes;
/// use tapegrad::prelude::*;
///
/// let [columns, shared] = [&[3, 8][..], &[3]].map(|shape| Tensor::ones(shape, &Device::cpu()));
/// let outers = vmap_axes([Some(1), None], -1, |(a, b): &(Tensor, Tensor)| a.outer(b));
/// assert_eq!(outers(&(columns, shared)).shape(), [3, 3, 8]);
/// ```
#[track_caller]
pub fn vmap_axes<X, Y>(
    inputs: impl BatchAxes,
    outputs: impl BatchAxes,
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> Y::With<Y::Value>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome,
{
    let site = Site::new("vmap");
    move |x| {
        let x = x.to_owned();
        let batch = Batch::begin(site, &x.leaves(), &by_leaf(site, &inputs, &part_sizes(&x)));
        let running = VmapLevels::running().with(&batch.transform, batch.size).enter();
        let results = call(site, &function, &x, batch.examples.clone());
        drop(running);
        let parts = if Y::HAS_AUX { part_sizes(&results) } else { part_sizes(&results.0) };
        let leaves = results.leaves().into_iter().zip(by_leaf(site, &outputs, &parts));
        let (value, aux) =
            with_leaves(&results, leaves.map(|(leaf, axis)| batch.collect(&leaf, axis)));
        Y::join(value, aux)
    }
}

/// One running `vmap`.
pub(super) struct Batch {
    site: Site,
    transform: Transform,
    size: usize,
    /// The inputs, with their batch axes hidden.
    pub examples: Vec<Tensor>,
}

impl Batch {
    pub fn begin(site: Site, inputs: &[Tensor], axes: &[Option<isize>]) -> Self {
        let (_site, transform) = (site.enter(), Transform::begin(Mode::Batch));
        let mut sizes = Vec::new();
        let hide_axis = |(input, axis): (&Tensor, &Option<isize>)| {
            let Some(axis) = *axis else { return input.clone() };
            let shape = input.shape();
            let Some(axis) = wrapped(axis, shape.len()) else {
                mistake!(
                    Index,
                    "{site}: an input of shape {shape:?} has no axis {axis} to map over"
                );
            };
            sizes.push(shape[axis]);
            transform.wrap(&input.movedim(axis, 0), Role::Batch)
        };
        let examples = inputs.iter().zip(axes).map(hide_axis).collect();
        check_value!(!sizes.is_empty(), "{site}: no input has an axis to map over");
        check_shape!(
            sizes.iter().all(|&size| size == sizes[0]),
            "{site}: the axes to map over differ in size: {sizes:?}"
        );
        Self { site, transform, size: sizes[0], examples }
    }

    /// `result` with the batch at `axis`, or with none.
    pub fn collect(&self, result: &Tensor, axis: Option<isize>) -> Tensor {
        let (site, _site) = (self.site, self.site.enter());
        let Some(axis) = axis else {
            let (shared, role) = self.transform.unwrap(result);
            check_value!(
                role.is_none(),
                "{site}: a result with no batch axis differs between examples"
            );
            return shared;
        };
        let shape = result.shape();
        let Some(axis) = wrapped(axis, shape.len() + 1) else {
            mistake!(
                Index,
                "{site}: a result of shape {shape:?} cannot have its batch at axis {axis}"
            );
        };
        self.transform.stacked(result, self.size).movedim(0, axis)
    }
}

/// Where the batch is in the tensors of a [`Tree`]: one axis for all of them, or an array with one for
/// each direct part of the tree. An axis is an [`Integer`], or an `Option` of one, where `None` says
/// that all examples share that part.
pub trait BatchAxes: sealed::Axes {}

mod sealed {
    pub trait Axis: Copy {
        fn axis(self) -> Option<isize>;
    }

    pub trait Axes {
        fn by_part(&self, parts: usize) -> Vec<Option<isize>>;
    }
}

impl<I: Integer> sealed::Axis for I {
    fn axis(self) -> Option<isize> {
        Some(self.signed())
    }
}

impl<I: Integer> sealed::Axis for Option<I> {
    fn axis(self) -> Option<isize> {
        self.map(I::signed)
    }
}

impl<A: sealed::Axis> BatchAxes for A {}
impl<A: sealed::Axis, const N: usize> BatchAxes for [A; N] {}

impl<A: sealed::Axis> sealed::Axes for A {
    fn by_part(&self, parts: usize) -> Vec<Option<isize>> {
        vec![self.axis(); parts]
    }
}

impl<A: sealed::Axis, const N: usize> sealed::Axes for [A; N] {
    fn by_part(&self, _: usize) -> Vec<Option<isize>> {
        self.map(A::axis).into()
    }
}

fn by_leaf(site: Site, axes: &impl BatchAxes, part_sizes: &[usize]) -> Vec<Option<isize>> {
    let (axes, parts) = (axes.by_part(part_sizes.len()), part_sizes.len());
    check_value!(axes.len() == parts, "{site}: {} axes were given for {parts} parts", axes.len());
    axes.into_iter().zip(part_sizes).flat_map(|(axis, &size)| vec![axis; size]).collect()
}
