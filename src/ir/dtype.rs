//! Element types.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats: the default.
    F32,
    /// 64-bit floats, on the CPU only.
    F64,
    /// 32-bit signed integers.
    I32,
    /// Bytes.
    U8,
    /// What comparisons return.
    Bool,
}

/// The families of dtypes, in the order of promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Int,
    Float,
}

impl DType {
    /// Bytes an element.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether tensors of this type can have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    pub(crate) const fn kind(self) -> Kind {
        match self {
            Self::F32 | Self::F64 => Kind::Float,
            Self::I32 | Self::U8 => Kind::Int,
            Self::Bool => Kind::Bool,
        }
    }

    /// The type that kernels compute in. Each result is then narrowed to its own dtype.
    pub(crate) const fn register(self) -> Self {
        match self {
            Self::U8 | Self::Bool => Self::I32,
            wide => wide,
        }
    }

    /// The smallest type that holds both.
    pub(crate) fn promote(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |dtype| (dtype.kind(), dtype.size()))
    }

    /// Whether `value` converts without wrapping around. Floats only round.
    pub(crate) fn holds(self, value: Scalar) -> bool {
        self.is_float() || value.cast(self).to_f64() == value.to_f64().trunc()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::U8 => "u8",
            Self::Bool => "bool",
        })
    }
}

/// One number of any dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Float(f64),
    Int(i64),
}

impl Scalar {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
        }
    }

    pub fn to_i32(self) -> i32 {
        match self {
            Self::Float(value) => value as i32,
            Self::Int(value) => value as i32,
        }
    }

    /// The value that a kernel's cast to `dtype` gives.
    pub fn cast(self, dtype: DType) -> Self {
        match dtype {
            DType::F64 => Self::Float(self.to_f64()),
            DType::F32 => Self::Float(f64::from(self.to_f64() as f32)),
            DType::I32 => Self::Int(self.to_i32().into()),
            DType::U8 => Self::Int((self.to_i32() as u8).into()),
            DType::Bool => Self::Int((self.to_f64() != 0.0).into()),
        }
    }
}

/// A Rust type that a tensor can be made from and read into: `f32`, `f64`, `i32`, `u8` or `bool`.
pub trait Element: sealed::Bytes {
    /// The dtype of tensors that hold this type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bytes: bytemuck::NoUninit + Send + Sync {
        fn collect_from(bytes: &[u8]) -> Vec<Self>;
    }
}

macro_rules! plain_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $rust {
            fn collect_from(bytes: &[u8]) -> Vec<Self> {
                bytemuck::pod_collect_to_vec(bytes)
            }
        }
    )*};
}

plain_elements!(f32 => F32, f64 => F64, i32 => I32, u8 => U8);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn collect_from(bytes: &[u8]) -> Vec<Self> {
        bytes.iter().map(|&byte| byte != 0).collect()
    }
}
