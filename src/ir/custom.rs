//! A user's own WGSL kernel, as its source describes it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::DType;

/// The most workgroups along one dimension that every adapter takes.
pub(crate) const MAX_WORKGROUPS: usize = 65_535;
/// The most bytes of parameters that one dispatch can see.
pub(crate) const MAX_PARAMS_BYTES: usize = 8192;

/// One `@compute` function, and the bindings that it uses.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct EntryPoint {
    /// What the user calls the source, such as its path.
    pub shader: Arc<str>,
    pub source: Arc<str>,
    pub name: String,
    pub workgroup_size: [usize; 3],
    pub inputs: Vec<StorageArray>,
    pub outputs: Vec<StorageArray>,
    pub uniform_binding: Option<u32>,
    pub uniforms: Vec<Uniform>,
}

impl fmt::Display for EntryPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {} of {}", self.name, self.shader)
    }
}

/// Hashing the whole source at each launch would be slow.
impl Hash for EntryPoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.shader, &self.name, self.source.len()).hash(state);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StorageArray {
    pub name: String,
    pub binding: u32,
    pub word: Word,
    /// The bytes of one element, which may be a vector.
    pub stride: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Uniform {
    pub name: String,
    pub word: Word,
    /// Its place in the uniform buffer, in words.
    pub place: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    F32,
    I32,
    U32,
}

impl Word {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::I32 => "i32",
            Self::U32 => "u32",
        }
    }

    /// An array of u32 sees the bits of any dtype that a GPU has.
    pub fn stores(self, dtype: DType) -> bool {
        match self {
            Self::F32 => dtype == DType::F32,
            Self::I32 => dtype == DType::I32,
            Self::U32 => dtype != DType::F64 && !dtype.is_complex(),
        }
    }
}
