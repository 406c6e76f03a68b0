//! Autograd-first deep learning on any GPU, through wgpu.
//!
//! ```
//! use tapegrad::prelude::*;
//!
//! let device = Device::auto()?;
//! let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], [3], &device).requires_grad();
//! let grads = (&x * &x).sum(..).backward();
//! assert_eq!(grads[&x].to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), tapegrad::Error>(())
//! ```
//!
//! An op checks its arguments and records work, which runs when a value is read or an optimizer
//! steps. A mistake in the program (a shape, an axis, a dtype, a device) panics at the caller's
//! line. What the world can do wrong (files, memory, the device, values in data) is an [`Error`]
//! from reads, loads and saves.

// In the order of the layers: each uses only those before it.
#[macro_use]
mod mistake;

mod platform;

mod error;
mod warning;

mod atomic_file;

mod ir;

mod backend;

mod tensor;

pub mod autograd;

mod module;

mod ops;

mod transforms;

pub mod solvers;

#[cfg(feature = "wgpu-31")]
pub mod wgpu_31;
pub mod wgsl;

pub mod io;

pub mod data;
pub mod nn;
pub mod optim;

pub mod distributions;

pub mod distributed;

pub mod models;

#[cfg(feature = "hub")]
pub mod hub;

pub use autograd::backward::BackwardOptions;
pub use autograd::gradients::{GradientKey, Gradients};
pub use autograd::guard::ContextGuard;
pub use autograd::level::no_grad;
pub use autograd::tensor::Tensor;
pub use backend::Stats;
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use ir::{DType, Element, FloatInfo, GridPadding, IntInfo, Precision};
pub use mistake::PanicKind;
pub use module::{Buffer, Module, ModuleExt, Param, TrainingMode, Visitor};
pub use num_complex::Complex;
pub use ops::{
    Activation, AttentionOptions, Axes, AxisIndex, ConvOptions, Generator, GridSampleOptions,
    Integer, Integers, InterpolateOptions, Interpolation, Number, Operand, PadMode, PoolOptions,
    ScatterReduction, Shape, Sizes, Slice, Unique, associative_scan, fft, linalg,
};
pub use tapegrad_derive::Module;
pub use tensor::{Device, GpuOptions, Profile, with_fusion, with_precision};

/// The names that most programs need.
pub mod prelude {
    pub use crate::io::Safetensors;
    pub use crate::module::Tree;
    pub use crate::optim::Optimizer;
    pub use crate::{
        Activation, DType, Device, Generator, Gradients, Module, ModuleExt, Param, Precision,
        Tensor, no_grad, s, with_precision,
    };
}

// Lets the derive macro's `::tapegrad::` paths resolve in this crate too.
extern crate self as tapegrad;

/// The manual's code, so that the tests compile and run it.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/architecture.md")]
#[doc = include_str!("../docs/autograd.md")]
#[doc = include_str!("../docs/browser.md")]
#[doc = include_str!("../docs/complex.md")]
#[doc = include_str!("../docs/custom-ops.md")]
#[doc = include_str!("../docs/debugging.md")]
#[doc = include_str!("../docs/distributed.md")]
#[doc = include_str!("../docs/distributions.md")]
#[doc = include_str!("../docs/execution.md")]
#[doc = include_str!("../docs/faults.md")]
#[doc = include_str!("../docs/fusion.md")]
#[doc = include_str!("../docs/first-model.md")]
#[doc = include_str!("../docs/linalg.md")]
#[doc = include_str!("../docs/mixed-precision.md")]
#[doc = include_str!("../docs/modules.md")]
#[doc = include_str!("../docs/pytorch.md")]
#[doc = include_str!("../docs/solvers.md")]
#[doc = include_str!("../docs/training.md")]
#[doc = include_str!("../docs/transformers.md")]
#[doc = include_str!("../docs/weights.md")]
#[cfg_attr(feature = "hub", doc = include_str!("../docs/hub.md"))]
#[cfg_attr(feature = "hub", doc = include_str!("../docs/models.md"))]
#[cfg_attr(feature = "wgpu-31", doc = include_str!("../docs/application.md"))]
struct Manual;
