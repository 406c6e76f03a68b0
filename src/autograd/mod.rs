//! Transforms of functions, custom ops, checkpointing, and tools to look inside a computation.
//!
//! A transform takes a function and returns a function, and transforms nest in any order. Arguments
//! and results are [`Tree`]s, so a closure must state the type of its argument.
//!
//! ```
//! use tapegrad::autograd::{grad, vmap};
//! use tapegrad::prelude::*;
//!
//! let batch = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::auto()?);
//! let per_example = vmap(grad(|x: &Tensor| (x * x).sum(..)));
//! assert_eq!(per_example(&batch).to_vec::<f32>()?, [2.0, 4.0, 6.0, 8.0]);
//! # Ok::<(), tapegrad::Error>(())
//! ```

// The folder holds only the engine. These are built on it, and have their public paths here.
pub use crate::module::{Tree, Weights, capture, expose, to_dot, with_weights};
pub use crate::tensor::detect_anomalies;
pub use crate::transforms::{
    BatchAxes, CustomOp, Outcome, Pullback, WithAux, grad, gradcheck, gradcheck_module, hessian,
    hvp, jacobian, jacobian_forward, jvp, value_and_grad, vjp, vmap, vmap_axes,
};

mod apply;
pub(crate) mod backward;
mod backward_pass;
mod checkpoint;
mod custom;
mod custom_batch;
mod dot;
mod fused;
pub(crate) mod gradients;
pub(crate) mod guard;
pub(crate) mod level;
mod multi;
mod node;
mod primitives;
mod recording;
mod saved;
mod sum;
pub(crate) mod tensor;
mod vmap_levels;

pub(crate) use apply::{Mapped, OnComplex, Primitive, REAL_ONLY, apply};
pub(crate) use backward::BackwardOptions;
pub(crate) use backward_pass::{History, Tape};
pub use checkpoint::checkpoint;
pub(crate) use custom::{Custom, Reads, apply_custom, apply_without_rules};
pub(crate) use custom_batch::on_whole_batches;
pub(crate) use dot::describe_tape;
pub(crate) use fused::{Fused, Residuals, apply_fused};
pub(crate) use gradients::{GradientKey, Gradients, Key, ScaleState, unused};
pub(crate) use level::{Mode, Transform, suspend_derivatives};
pub(crate) use multi::{Derivatives, MultiPrimitive, apply_multi};
pub(crate) use node::Leaf;
pub(crate) use recording::Recording;
pub(crate) use saved::{Saved, Saves};
pub(crate) use sum::Form;
pub(crate) use tensor::{Role, Tensor, check_like};
pub(crate) use vmap_levels::VmapLevels;
pub use vmap_levels::{Randomness, with_randomness};
