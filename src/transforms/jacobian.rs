//! Whole matrices of derivatives, each from one pass over a batch of basis vectors.

use super::forward::push_forward;
use super::outcome::{Outcome, WithAux};
use super::reverse::{gradient, record};
use super::vmap::Batch;
use super::{floats, variables};
use crate::autograd::{History, Tensor};
use crate::module::{Tree, with_leaves};
use crate::tensor::Site;

/// The derivative of each element of `function`'s result by each element of its argument, in reverse
/// mode, which suits a small result.
///
/// Its shape is the result's and then the argument's. For [`Tree`]s, it is the result's structure
/// with the argument's in place of each tensor.
#[track_caller]
pub fn jacobian<X, Y>(
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> Y::With<<Y::Value as Tree>::Of<X::Owned>>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome,
{
    let site = Site::new("jacobian");
    move |x| {
        let (value, aux, tape) = record(site, &function, x);
        let outputs = results(site, &value);
        let batch = basis(site, &outputs);
        let gradients = tape.pull(batch.examples.clone(), History::Release);
        gradients.leaves().iter().for_each(|gradient| expect_real(site, gradient));
        let rows = gradients.map_leaves(|gradient| batch.collect(gradient, Some(0)));
        let mut start = 0;
        let mut blocks = outputs.iter().map(|output| {
            start += output.numel();
            rows.map_leaves(|rows| block(site, rows, 0, start - output.numel(), output.shape()))
        });
        Y::join(value.nest(&mut || blocks.next().expect("one for each output")), aux)
    }
}

/// [`jacobian`] in forward mode, which suits a small argument.
#[track_caller]
pub fn jacobian_forward<X, Y>(
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> Y::With<<Y::Value as Tree>::Of<X::Owned>>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome,
{
    let site = Site::new("jacobian_forward");
    move |x| {
        let (jacobian, aux) = by_columns(site, &function, x);
        Y::join(jacobian, aux)
    }
}

/// The second derivatives of `function`, whose result has one element: the [`jacobian_forward`] of its
/// [`grad`](super::grad). `jacobian(grad(function))` needs no forward mode.
#[track_caller]
pub fn hessian<X, Y>(
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> Y::With<<X::Owned as Tree>::Of<X::Owned>>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome<Value = Tensor>,
{
    let site = Site::new("hessian");
    move |x| {
        let (hessian, aux) = by_columns(site, gradient_function(site, &function), x);
        Y::join(hessian, aux)
    }
}

/// From a point and a vector to the product of `function`'s [`hessian`] there with that vector, at a
/// small multiple of a gradient's cost.
#[track_caller]
pub fn hvp<X, Y>(function: impl Fn(&X) -> Y) -> impl Fn(&X, &X) -> Y::With<X::Owned>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome<Value = Tensor>,
{
    let site = Site::new("hvp");
    move |x, vector| {
        let gradient = gradient_function(site, &function);
        let (_, product, aux) = push_forward(site, gradient, &x.to_owned(), &vector.to_owned());
        Y::join(product, aux)
    }
}

fn gradient_function<X: ToOwned<Owned: Tree> + ?Sized, Y: Outcome<Value = Tensor>>(
    site: Site,
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> WithAux<X::Owned, Y::Aux> {
    move |x| {
        let (_, gradient, aux) = gradient(site, &function, x);
        WithAux(gradient, aux)
    }
}

fn by_columns<X: ToOwned<Owned: Tree> + ?Sized, Y: Outcome>(
    site: Site,
    function: impl Fn(&X) -> Y,
    x: &X,
) -> (<Y::Value as Tree>::Of<X::Owned>, Y::Aux) {
    let x = x.to_owned();
    let batch = basis(site, &variables(site, &x));
    let (_, tangent, aux) =
        push_forward(site, function, &x, &with_leaves(&x, batch.examples.clone()));
    let mut blocks = results(site, &tangent).into_iter().map(|tangent| {
        let (columns, mut start) = (batch.collect(&tangent, Some(-1)), 0);
        x.map_leaves(|input| {
            start += input.numel();
            block(site, &columns, tangent.ndim(), start - input.numel(), input.shape())
        })
    });
    (tangent.nest(&mut || blocks.next().expect("one for each output")), aux)
}

fn results(site: Site, value: &impl Tree) -> Vec<Tensor> {
    let results = floats(site, value, "return that tensor in WithAux");
    results.iter().for_each(|tensor| expect_real(site, tensor));
    results
}

/// One complex number cannot hold the four derivatives of a complex result by a complex argument.
fn expect_real(site: Site, tensor: &Tensor) {
    check_dtype!(
        !tensor.dtype().is_complex(),
        "{site}: does not take complex values; use view_as_real"
    );
}

/// An example for each element of all these tensors: zeros like them, but for a one there.
fn basis(site: Site, tensors: &[Tensor]) -> Batch {
    check_value!(!tensors.is_empty(), "{site}: there is no tensor to take derivatives of");
    tensors.iter().for_each(|tensor| expect_real(site, tensor));
    let _site = site.enter();
    let (count, mut start) = (tensors.iter().map(Tensor::numel).sum(), 0);
    let units = |tensor: &Tensor| {
        let examples = Tensor::positions(site.op, count, tensor.device());
        let own = examples.narrow(0, start, tensor.numel());
        start += tensor.numel();
        let units = examples.unsqueeze(1).eq(own).to_dtype(tensor.dtype());
        units.with_shape(&[&[count], tensor.shape()].concat())
    };
    Batch::begin(site, &Vec::from_iter(tensors.iter().map(units)), &vec![Some(0); tensors.len()])
}

/// The positions of `axis` from `start`, unfolded into `shape`.
fn block(site: Site, matrix: &Tensor, axis: usize, start: usize, shape: &[usize]) -> Tensor {
    let (_site, (before, after)) = (site.enter(), matrix.shape().split_at(axis));
    let part = matrix.narrow(axis, start, shape.iter().product());
    part.with_shape(&[before, shape, &after[1..]].concat())
}
