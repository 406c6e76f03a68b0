//! Reverse mode.

use super::outcome::{Outcome, call};
use super::variables;
use crate::autograd::{History, Tape, Tensor};
use crate::module::{Tree, check_match, with_leaves, zeroed};
use crate::tensor::Site;

/// The gradient of `function`, whose result has one element, with respect to its argument.
///
/// The argument is a tensor, a slice of them or any other [`Tree`], and the gradient has its
/// structure. It is zero for what goes unused. It stays differentiable in any parameters that
/// `function` captures, and their history is not released.
///
/// ```
/// use tapegrad::autograd::grad;
/// use tapegrad::prelude::*;
///
/// let [a, b] = [2.0, 5.0].map(|x| Tensor::full([], x, &Device::cpu()));
/// let (by_a, by_b) = grad(|(a, b): &(Tensor, Tensor)| a * b.square())(&(a, b));
/// assert_eq!((by_a.item::<f32>()?, by_b.item::<f32>()?), (25.0, 20.0));
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn grad<X, Y>(function: impl Fn(&X) -> Y) -> impl Fn(&X) -> Y::With<X::Owned>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome<Value = Tensor>,
{
    let site = Site::new("grad");
    move |x| {
        let (_, gradient, aux) = gradient(site, &function, x);
        Y::join(gradient, aux)
    }
}

/// `function`'s value and its [`grad`], from one run.
#[track_caller]
pub fn value_and_grad<X, Y>(
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> Y::With<(Tensor, X::Owned)>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome<Value = Tensor>,
{
    let site = Site::new("value_and_grad");
    move |x| {
        let (value, gradient, aux) = gradient(site, &function, x);
        Y::join((value, gradient), aux)
    }
}

/// From the gradient of a function's result `Y` to that of its argument `X`. It may be called any
/// number of times, and holds the values that the function's ops saved.
pub type Pullback<Y, X> = Box<dyn Fn(&Y) -> X + Send + Sync>;

/// Reverse mode: from a point to `function`'s value there, of any shape, and its [`Pullback`].
#[track_caller]
#[allow(clippy::type_complexity, reason = "an alias would hide what it returns")]
pub fn vjp<X, Y>(
    function: impl Fn(&X) -> Y,
) -> impl Fn(&X) -> Y::With<(Y::Value, Pullback<Y::Value, X::Owned>)>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome,
{
    let site = Site::new("vjp");
    move |x| {
        let (value, aux, tape) = record(site, &function, x);
        let expected = zeroed(&value);
        let pullback = move |upstream: &Y::Value| {
            let failure = format_args!("{site}: the upstream gradient does not match the result");
            check_match(upstream, &expected, |leaf| leaf.dtype().is_inexact(), failure);
            tape.pull(upstream.leaves(), History::Retain)
        };
        Y::join((value, Box::new(pullback) as Pullback<_, _>), aux)
    }
}

pub(super) fn gradient<X: ToOwned<Owned: Tree> + ?Sized, Y: Outcome<Value = Tensor>>(
    site: Site,
    function: impl Fn(&X) -> Y,
    x: &X,
) -> (Tensor, X::Owned, Y::Aux) {
    let (value, aux, tape) = record(site, function, x);
    check_shape!(
        value.numel() == 1,
        "{site}: the function must return one element, not shape {:?}; sum it, or use jacobian",
        value.shape()
    );
    let dtype = value.dtype();
    check_dtype!(dtype.is_float(), "{site}: the function must return a float, not {dtype}");
    let gradient = tape.pull(vec![value.ones_like()], History::Release);
    (value, gradient, aux)
}

/// A tape, and zeros like the argument that it starts from.
pub(super) struct TreeTape<X> {
    site: Site,
    tape: Tape,
    zeros: X,
}

impl<X: Tree> TreeTape<X> {
    pub fn pull(&self, upstream: Vec<Tensor>, history: History) -> X {
        let gradients = self.tape.pull(self.site, upstream.clone(), history).into_iter();
        // A gradient belongs to the examples of both ends, even where it is a constant.
        let or_zeros = |(gradient, zeros): (Option<Tensor>, Tensor)| {
            let gradient = gradient.unwrap_or_else(|| zeros.clone()).derived_from(&zeros);
            upstream.iter().fold(gradient, Tensor::derived_from)
        };
        with_leaves(&self.zeros, gradients.zip(self.zeros.leaves()).map(or_zeros))
    }
}

pub(super) fn record<X: ToOwned<Owned: Tree> + ?Sized, Y: Outcome>(
    site: Site,
    function: impl Fn(&X) -> Y,
    x: &X,
) -> (Y::Value, Y::Aux, TreeTape<X::Owned>) {
    let (x, mut traced) = (x.to_owned(), None);
    let run = |leaves| traced.insert(call(site, function, &x, leaves)).leaves();
    let (leaves, tape) = Tape::record(&variables(site, &x), |_| true, run);
    let (value, aux) = with_leaves(&traced.expect("the function has run"), leaves);
    (value, aux, TreeTape { site, tape, zeros: x.map_leaves(Tensor::zeros_like) })
}
