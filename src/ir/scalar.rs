//! Single numbers, as constants and literals hold them.

use std::fmt;
use std::hash::{Hash, Hasher};

use half::{bf16, f16};

use super::DType;

/// One number of any dtype. Two are equal if their bits are.
#[derive(Clone, Copy, Debug)]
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

    pub fn to_f32(self) -> f32 {
        match self {
            Self::Float(value) => value as f32,
            Self::Int(value) => value as f32,
        }
    }

    pub fn to_i64(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::Int(value) => value,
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
            DType::F64 | DType::C128 => Self::Float(self.to_f64()),
            DType::F32 | DType::C64 => Self::Float(self.to_f32().into()),
            DType::F16 => Self::Float(f16::from_f32(self.to_f32()).into()),
            DType::BF16 => Self::Float(bf16::from_f32(self.to_f32()).into()),
            DType::I64 => Self::Int(self.to_i64()),
            DType::I32 => Self::Int(self.to_i32().into()),
            DType::U8 => Self::Int((self.to_i32() as u8).into()),
            DType::Bool => Self::Int((self.to_f64() != 0.0).into()),
        }
    }

    fn bits(self) -> (bool, u64) {
        match self {
            Self::Float(value) => (true, value.to_bits()),
            Self::Int(value) => (false, value as u64),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Int(value) => write!(f, "{value}"),
        }
    }
}
