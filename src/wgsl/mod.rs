//! Your own WGSL kernels on tensors. Give one a derivative with
//! [`CustomOp`](crate::autograd::CustomOp).
//!
//! ```
//! use tapegrad::prelude::*;
//! use tapegrad::wgsl::Shader;
//!
//! let shader = Shader::new("scale.wgsl", "
//!     @group(0) @binding(0) var<storage, read> x: array<f32>;
//!     @group(0) @binding(1) var<storage, read_write> y: array<f32>;
//!     @group(0) @binding(2) var<uniform> factor: f32;
//!
//!     @compute @workgroup_size(64)
//!     fn scale(@builtin(global_invocation_id) id: vec3u) {
//!         if id.x < arrayLength(&y) { y[id.x] = factor * x[id.x]; }
//!     }")?;
//! if let Ok(gpu) = Device::gpu() {
//!     let x = Tensor::from_slice(&[1.0f32, 2.0], [2], &gpu);
//!     let launch = shader.kernel("scale").input("x", &x).uniform("factor", 3.0);
//!     let [y] = launch.output("y", x.shape(), DType::F32).run();
//!     assert_eq!(y.to_vec::<f32>()?, [3.0, 6.0]);
//! }
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod launch;

use std::fmt;
use std::sync::Arc;

pub use self::launch::Launch;
use crate::backend::gpu::entry_points;
use crate::ir::EntryPoint;
use crate::{Error, Result};

/// WGSL that has been checked. Cheap to clone. Each device compiles a kernel at its first use.
///
/// A kernel's bindings are in `@group(0)`, under any numbers, and are filled by name:
///
/// | declared as | is |
/// |---|---|
/// | `var<storage, read> x: array<T>` | an input, row-major |
/// | `var<storage, read_write> y: array<T>` | an output, which starts as zeros |
/// | one `var<uniform>`: a number, or a struct of numbers | run-time values |
///
/// `T` is `f32`, `i32` or `u32`, or a `vec2`, a `vec4` or an `atomic` of one. An array of `u32` holds
/// the bits of any dtype. `arrayLength` is the tensor's own.
#[derive(Clone)]
pub struct Shader {
    name: Arc<str>,
    kernels: Arc<[Arc<EntryPoint>]>,
}

impl Shader {
    /// Checks `source`, which needs no device. An error quotes its lines under `name`, such as its path.
    ///
    /// It must be portable WGSL, without extensions such as `f16` or subgroups.
    pub fn new(name: &str, source: &str) -> Result<Self> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let refuse =
            |why: String| Error::Shader { name: name.into(), report: why.trim_end().into() };
        let kernels = entry_points(name, source).map_err(refuse)?;
        Ok(Self { name: name.into(), kernels: kernels.into_iter().map(Arc::new).collect() })
    }

    /// Starts a launch of the `@compute` function of this name.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> Launch {
        let Some(entry) = self.kernels.iter().find(|entry| entry.name == name) else {
            let names = Vec::from_iter(self.kernels.iter().map(|entry| &entry.name));
            mistake!(Value, "{} has no kernel {name:?}, only {names:?}", self.name);
        };
        Launch::new(entry.clone())
    }
}

impl fmt::Debug for Shader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shader").field(&self.name).finish()
    }
}
