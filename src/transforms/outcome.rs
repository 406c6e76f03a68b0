//! What a transformed function returns.

use std::borrow::Borrow;

use crate::autograd::Tensor;
use crate::module::{Parts, Substitutes, Tree, with_leaves};
use crate::tensor::Site;

/// A function's result, and auxiliary tensors beside it that no derivative is taken of.
///
/// If a function returns this, each transform returns `WithAux(its usual result, aux)`.
///
/// ```
/// use tapegrad::autograd::{WithAux, grad};
/// use tapegrad::prelude::*;
///
/// let x = Tensor::from_slice(&[1.0f32, 3.0], [2], &Device::auto()?);
/// let loss = |x: &Tensor| WithAux(x.square().sum(..), x.argmax(0));
/// let WithAux(gradient, largest) = grad(loss)(&x);
/// assert_eq!((gradient.to_vec::<f32>()?, largest.item::<i64>()?), (vec![2.0, 6.0], 1));
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WithAux<T, A>(pub T, pub A);

/// What a transformed function may return: a [`Tree`], or one [`WithAux`] another.
pub trait Outcome: sealed::Sealed + Sized {
    /// What is differentiated.
    type Value: Tree;
    /// What passes through: `()` for a plain tree.
    type Aux: Tree;
    /// A transform's result `R`, with any auxiliary tensors beside it.
    type With<R>;

    #[doc(hidden)]
    const HAS_AUX: bool;

    #[doc(hidden)]
    fn split(self) -> (Self::Value, Self::Aux);

    #[doc(hidden)]
    fn join<R>(result: R, aux: Self::Aux) -> Self::With<R>;
}

mod sealed {
    pub trait Sealed {}
}

impl<T: Tree> sealed::Sealed for T {}
impl<T: Tree, A: Tree> sealed::Sealed for WithAux<T, A> {}

impl<T: Tree> Outcome for T {
    type Value = T;
    type Aux = ();
    type With<R> = R;

    const HAS_AUX: bool = false;

    fn split(self) -> (T, ()) {
        (self, ())
    }

    fn join<R>(result: R, (): ()) -> R {
        result
    }
}

impl<T: Tree, A: Tree> Outcome for WithAux<T, A> {
    type Value = T;
    type Aux = A;
    type With<R> = WithAux<R, A>;

    const HAS_AUX: bool = true;

    fn split(self) -> (T, A) {
        (self.0, self.1)
    }

    fn join<R>(result: R, aux: A) -> WithAux<R, A> {
        WithAux(result, aux)
    }
}

/// `function` of a tree like `argument` with these `leaves`.
pub(super) fn call<X: ToOwned<Owned: Tree> + ?Sized, Y: Outcome>(
    site: Site,
    function: impl Fn(&X) -> Y,
    argument: &X::Owned,
    leaves: Vec<Tensor>,
) -> (Y::Value, Y::Aux) {
    let mut argument = with_leaves(argument, leaves.iter().cloned());
    let (results, uses_weights) = Substitutes::used_by(|| function(argument.borrow()).split());
    // Zero gradients would be correct, but the model has almost surely run on its own weights by mistake.
    check_usage!(
        uses_weights
            || results.leaves().iter().any(|result| result.varies_with(&leaves))
            || !argument.has_weights(),
        "{site}: the function does not use its Weights; call their module inside with_weights"
    );
    results
}
