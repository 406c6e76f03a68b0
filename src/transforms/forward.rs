//! Forward mode.

use super::outcome::{Outcome, call};
use super::variables;
use crate::autograd::{Mode, Role, Transform};
use crate::module::{Tree, check_match};
use crate::tensor::Site;

/// Forward mode: from a point and a direction to `function`'s value there and its derivative along
/// that direction.
#[track_caller]
pub fn jvp<X, Y>(function: impl Fn(&X) -> Y) -> impl Fn(&X, &X) -> Y::With<(Y::Value, Y::Value)>
where
    X: ToOwned<Owned: Tree> + ?Sized,
    Y: Outcome,
{
    let site = Site::new("jvp");
    move |x, direction| {
        let (value, tangent, aux) =
            push_forward(site, &function, &x.to_owned(), &direction.to_owned());
        Y::join((value, tangent), aux)
    }
}

/// The value, its tangent, and the auxiliary tensors.
pub(super) fn push_forward<X: ToOwned<Owned: Tree> + ?Sized, Y: Outcome>(
    site: Site,
    function: impl Fn(&X) -> Y,
    x: &X::Owned,
    direction: &X::Owned,
) -> (Y::Value, Y::Value, Y::Aux) {
    let variables = variables(site, x);
    let failure = format_args!("{site}: the direction does not match the point");
    check_match(direction, x, |_| true, failure);
    let transform = Transform::begin(Mode::Forward);
    let pairs = variables.iter().zip(direction.leaves());
    let variables = pairs.map(|(x, tangent)| transform.wrap(x, Role::Forward(tangent))).collect();
    let traced = call(site, function, x, variables);
    let tangent = traced.0.map_leaves(|leaf| match transform.unwrap(leaf) {
        (value, Some(Role::Forward(tangent))) => tangent.derived_from(&value),
        (value, _) => value.zeros_like(),
    });
    let (value, aux) = traced.map_leaves(|leaf| transform.unwrap(leaf).0);
    (value, tangent, aux)
}
