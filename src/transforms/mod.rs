//! Transforms of functions. Users find them in `tapegrad::autograd`.
//!
//! A closure cannot track its caller, so each transform names the line that made it.

mod custom_op;
mod forward;
mod gradcheck;
mod hook;
mod jacobian;
mod outcome;
mod reverse;
mod vmap;

pub use self::custom_op::CustomOp;
pub use self::forward::jvp;
pub use self::gradcheck::{gradcheck, gradcheck_module};
pub use self::jacobian::{hessian, hvp, jacobian, jacobian_forward};
pub use self::outcome::{Outcome, WithAux};
pub use self::reverse::{Pullback, grad, value_and_grad, vjp};
pub use self::vmap::{BatchAxes, vmap, vmap_axes};
use crate::autograd::Tensor;
use crate::module::Tree;
use crate::tensor::Site;

/// The tensors that a derivative is taken with respect to.
fn variables(site: Site, argument: &impl Tree) -> Vec<Tensor> {
    floats(site, argument, "let the function capture that tensor")
}

fn floats(site: Site, tree: &impl Tree, advice: &str) -> Vec<Tensor> {
    let leaves = tree.leaves();
    if let Some(leaf) = leaves.iter().find(|leaf| !leaf.dtype().is_inexact()) {
        mistake!(DType, "{site}: only floats have derivatives, not {}; {advice}", leaf.dtype());
    }
    leaves
}
