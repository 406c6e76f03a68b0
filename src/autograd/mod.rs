//! Transforms of functions, and a check of gradients.
//!
//! A transform takes a function and returns a function, and transforms nest in any order.
//!
//! ```
//! use tapegrad::autograd::{grad, vmap};
//! use tapegrad::prelude::*;
//!
//! let batch = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::auto()?);
//! let per_example = vmap(grad(|x| (x * x).sum(..)));
//! assert_eq!(per_example(&batch).to_vec::<f32>()?, [2.0, 4.0, 6.0, 8.0]);
//! # Ok::<(), tapegrad::Error>(())
//! ```

// The folder holds the engine. Users know the name for the transforms that are built on it.
pub use crate::transforms::{grad, gradcheck, gradcheck_module, jvp, vmap};

mod apply;
pub(crate) mod backward;
mod fused;
pub(crate) mod level;
pub(crate) mod module;
mod node;
pub(crate) mod param;
mod primitives;
mod recording;
pub(crate) mod tensor;

pub(crate) use apply::{Mapped, Primitive, apply};
pub(crate) use backward::pull_back;
pub(crate) use fused::{Fused, Residuals, apply_fused};
pub(crate) use level::{Mode, Transform, with_grad};
pub(crate) use module::parameter_names;
pub(crate) use node::{Saved, Saves};
pub(crate) use param::Param;
pub(crate) use recording::Recording;
pub(crate) use tensor::{Role, Tensor};
