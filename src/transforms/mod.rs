//! Transforms of functions. Users find them in `tapegrad::autograd`.

mod gradcheck;

use std::panic::Location;

pub use self::gradcheck::{gradcheck, gradcheck_module};
use crate::Tensor;
use crate::autograd::{Mode, Role, Transform, pull_back};

/// The gradient of `function`, whose result has one element, with respect to its argument.
///
/// The gradient is zero if the argument goes unused. It stays differentiable in any parameters
/// that `function` captures, and their history is not released.
#[track_caller]
pub fn grad(function: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    // A closure cannot track its caller, so its panics name the line that made it.
    let at = Location::caller();
    move |x| {
        assert!(
            x.dtype().is_float(),
            "grad at {at}: only floats have gradients, not {}",
            x.dtype()
        );
        let seed = |y: &Tensor| {
            assert!(
                y.numel() == 1,
                "grad at {at}: the function must return one element, not shape {:?}",
                y.shape()
            );
            y.ones_like()
        };
        let gradients = pull_back(&[x], &[true], |inputs| function(&inputs[0]), seed);
        gradients.into_iter().flatten().next().unwrap_or_else(|| x.zeros_like())
    }
}

/// Forward mode: from a point and a direction to `function`'s value there and its derivative along
/// that direction.
#[track_caller]
pub fn jvp(function: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor, &Tensor) -> (Tensor, Tensor) {
    let at = Location::caller();
    move |x, direction| {
        assert!(
            x.dtype().is_float(),
            "jvp at {at}: only floats have derivatives, not {}",
            x.dtype()
        );
        assert!(
            x.is_like(direction),
            "jvp at {at}: the direction {direction:?} does not match the point {x:?}"
        );
        let transform = Transform::begin(Mode::Forward);
        match transform.unwrap(&function(&transform.wrap(x, Role::Forward(direction.clone())))) {
            (value, Some(Role::Forward(tangent))) => (value, tangent),
            (value, _) => (value.clone(), value.zeros_like()),
        }
    }
}

/// `function` on each example along its argument's first axis, with the results along the first
/// axis. Each op runs once, on the whole batch.
#[track_caller]
pub fn vmap(function: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    let at = Location::caller();
    move |batch| {
        assert!(batch.ndim() > 0, "vmap at {at}: a scalar has no axis to map over");
        let transform = Transform::begin(Mode::Batch);
        match transform.unwrap(&function(&transform.wrap(batch, Role::Batch))) {
            (results, Some(_)) => results,
            (shared, None) => shared.expand([&batch.shape()[..1], shared.shape()].concat()),
        }
    }
}
