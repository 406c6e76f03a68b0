//! Derivatives through solvers: roots, fixed points, linear systems given as functions, and differential equations.
//!
//! Those that do not record their iterations take what they depend on as `params`, a [`Tree`] of tensors. For a
//! model, pass its [`Weights`](crate::autograd::Weights) and call it inside
//! [`with_weights`](crate::autograd::with_weights). A function that captures a tensor with history instead panics.
//!
//! They wait for the device, to see when to stop. If one fails, its result is a fault that says why. Their
//! matmuls are not rounded, whatever the precision.

mod adjoint;
mod implicit;
mod krylov;
mod ode;
mod unit;

pub use adjoint::odeint_adjoint;
pub use implicit::{conjugate_gradient, fixed_point, root};
pub use krylov::KrylovOptions;
pub use ode::{OdeOptions, odeint};

use crate::autograd::Tree;
use crate::tensor::Site;
use crate::{Device, Error, Result, Tensor};

/// The tensors of a state or of parameters.
#[track_caller]
fn leaves_of(op: &str, tree: &impl Tree) -> Vec<Tensor> {
    let leaves = tree.leaves();
    for dtype in leaves.iter().map(Tensor::dtype) {
        check_dtype!(
            dtype.is_inexact(),
            "{op}: only floats have derivatives, not {dtype}; let the function capture that tensor"
        );
    }
    leaves
}

#[track_caller]
fn expect_precise(site: Site, state: &Tensor) {
    let dtype = state.dtype();
    check_dtype!(
        dtype.is_inexact() && !dtype.is_half(),
        "{site}: solves for f32, f64 or complex values, not {dtype}"
    );
}

/// For the result of a user's function on arguments without history.
#[track_caller]
fn expect_nothing_captured(site: Site, results: &[Tensor]) {
    check_usage!(
        !results.iter().any(Tensor::has_history),
        "{site}: the function captures a parameter or another tensor with history, whose gradient would be lost; \
         pass it in params, or detach it"
    );
}

fn detached(tensors: &[Tensor]) -> Vec<Tensor> {
    tensors.iter().map(Tensor::detach).collect()
}

/// That of no values is 0.
fn root_mean_square(x: &Tensor) -> Tensor {
    x.norm(2.0, ..) / (x.numel().max(1) as f64).sqrt()
}

/// Waits for the largest of these values, over the examples of any `vmap` too. It is NaN if one is, and 0 for none.
fn read_largest(site: Site, values: &Tensor) -> Result<f64> {
    let on_host = values.whole_batch().to_device(&Device::cpu()).cast(crate::DType::F64);
    let values = on_host.read_blocking::<f64>(site.op)?;
    Ok(values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0))
}

fn failure(site: Site, reason: String) -> Error {
    Error::InvalidValue { op: site.op, location: site.location.to_string(), reason }
}
