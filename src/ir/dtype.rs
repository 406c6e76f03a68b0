//! Element types, and the precision of products.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;

use super::{Reducer, Scalar};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats: the default.
    F32,
    /// 64-bit floats, on the CPU only.
    F64,
    /// 16-bit IEEE floats, which end at 65,504. Each op computes in f32 and rounds its result.
    F16,
    /// 16-bit floats with the range of f32. Each op computes in f32 and rounds its result.
    BF16,
    /// 32-bit signed integers.
    I32,
    /// 64-bit signed integers: the default for counts and positions.
    I64,
    /// Bytes.
    U8,
    /// What comparisons return.
    Bool,
    /// Complex numbers whose parts are f32.
    C64,
    /// Complex numbers whose parts are f64, on the CPU only.
    C128,
}

/// The limits of a float type, from [`DType::finfo`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FloatInfo {
    /// The gap between 1 and the next value.
    pub eps: f64,
    /// The least finite value.
    pub min: f64,
    /// The greatest finite value.
    pub max: f64,
    /// The least positive value that is not subnormal.
    pub tiny: f64,
}

/// The limits of an integer type, from [`DType::iinfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntInfo {
    /// The least value.
    pub min: i64,
    /// The greatest value.
    pub max: i64,
}

/// The families of dtypes, in the order of promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Complex,
}

impl DType {
    /// Bytes an element.
    pub const fn size(self) -> usize {
        match self {
            Self::C128 => 16,
            Self::F64 | Self::I64 | Self::C64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether it is a type of real floats.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    /// Whether it is [`C64`](Self::C64) or [`C128`](Self::C128).
    pub const fn is_complex(self) -> bool {
        matches!(self.kind(), Kind::Complex)
    }

    /// The limits of a float type, or of a complex type's parts. It panics for any other.
    #[track_caller]
    pub fn finfo(self) -> FloatInfo {
        check_dtype!(self.is_inexact(), "finfo: needs a float dtype, not {self}; use iinfo");
        let (eps, max) = self.epsilon_and_largest();
        let tiny = match self.to_real() {
            Self::F64 => f64::MIN_POSITIVE,
            Self::F16 => f16::MIN_POSITIVE.into(),
            _ => f32::MIN_POSITIVE.into(),
        };
        FloatInfo { eps, min: -max, max, tiny }
    }

    /// The limits of an integer type. It panics for any other.
    #[track_caller]
    pub fn iinfo(self) -> IntInfo {
        check_dtype!(self.kind() == Kind::Int, "iinfo: needs an integer dtype, not {self}");
        let [min, max] =
            [Reducer::Max, Reducer::Min].map(|extreme| extreme.identity(self).to_i64());
        IntInfo { min, max }
    }

    /// Whether each of its values is also one of `wider`.
    pub(crate) fn fits_in(self, wider: Self) -> bool {
        let has_room = match (self.kind(), wider.kind()) {
            (Kind::Bool, _) => true,
            (_, Kind::Bool)
            | (Kind::Float, Kind::Int)
            | (Kind::Complex, Kind::Int | Kind::Float) => false,
            (Kind::Float, Kind::Complex) => self.size() <= wider.to_real().size(),
            _ => self.to_real().size() < wider.to_real().size(),
        };
        self == wider || has_room
    }

    /// Whether it is a float or a complex type, which are those that have gradients.
    pub(crate) const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The type of a complex number's parts. Any other type is its own.
    #[must_use]
    pub const fn to_real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }

    /// [`C128`](Self::C128) for itself and f64, and [`C64`](Self::C64) for any other type.
    #[must_use]
    pub const fn to_complex(self) -> Self {
        if matches!(self.to_real(), Self::F64) { Self::C128 } else { Self::C64 }
    }

    /// What values of this type become where floats become `floats`.
    pub(crate) const fn with_floats_as(self, floats: Self) -> Self {
        match self.kind() {
            Kind::Float => floats,
            Kind::Complex => floats.to_complex(),
            Kind::Bool | Kind::Int => self,
        }
    }

    pub(crate) const fn kind(self) -> Kind {
        match self {
            Self::F32 | Self::F64 | Self::F16 | Self::BF16 => Kind::Float,
            Self::I32 | Self::I64 | Self::U8 => Kind::Int,
            Self::Bool => Kind::Bool,
            Self::C64 | Self::C128 => Kind::Complex,
        }
    }

    /// The type that kernels compute in. Each result is then narrowed to its own dtype.
    pub(crate) const fn register(self) -> Self {
        match self {
            Self::U8 | Self::Bool => Self::I32,
            Self::F16 | Self::BF16 => Self::F32,
            wide => wide,
        }
    }

    pub(crate) const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The smallest type that holds both.
    pub(crate) fn promote(self, other: Self) -> Self {
        if self.is_complex() || other.is_complex() {
            return self.to_real().promote(other.to_real()).to_complex();
        }
        if self != other && self.is_half() && other.is_half() {
            return Self::F32;
        }
        std::cmp::max_by_key(self, other, |dtype| (dtype.kind(), dtype.size()))
    }

    /// Whether `value` converts without wrapping around or becoming infinite. It may be rounded.
    pub(crate) fn holds(self, value: Scalar) -> bool {
        match (value.cast(self), value) {
            (Scalar::Float(held), _) => held.is_finite() == value.to_f64().is_finite(),
            (Scalar::Int(held), Scalar::Int(given)) => held == given,
            (Scalar::Int(held), Scalar::Float(given)) => {
                !given.is_nan() && i128::from(held) == given as i128
            }
        }
    }

    /// The gap between 1 and the next value, and the largest finite value, of a float type.
    pub(crate) fn epsilon_and_largest(self) -> (f64, f64) {
        match self.to_real() {
            Self::F64 => (f64::EPSILON, f64::MAX),
            Self::F16 => (f16::EPSILON.into(), f16::MAX.into()),
            Self::BF16 => (bf16::EPSILON.into(), bf16::MAX.into()),
            _ => (f32::EPSILON.into(), f32::MAX.into()),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::Bool => "bool",
            Self::C64 => "c64",
            Self::C128 => "c128",
        })
    }
}

/// The arithmetic that matmuls, convolutions and attention may use. Set it with [`with_precision`](crate::with_precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// f32 multiply-adds only: the reference.
    Strict,
    /// Any route whose error is that of f32. Large products use tensor cores, on values split into two f16.
    #[default]
    F32,
    /// Operands are scaled into range and rounded to f16, and summed in f32, where the device has
    /// tensor cores and the matmul is large enough to gain. About as accurate as TF32.
    Fast,
    /// As under PyTorch's `autocast`: matmuls, convolutions and attention round f32 to f16, sum in f32
    /// and give f16, while norms, softmax and losses give f32. Weights and their gradients stay f32,
    /// and f64 and bf16 are left alone. Train with a [`LossScaler`](crate::optim::LossScaler).
    Mixed,
    /// [`Mixed`](Self::Mixed) with bf16 in the place of f16, which is left alone. bf16 has three bits
    /// fewer, but f32's range, so training needs no loss scaler.
    MixedBf16,
}

impl Precision {
    /// What its products round f32 to, and give.
    pub(crate) fn half_dtype(self) -> Option<DType> {
        match self {
            Self::Mixed => Some(DType::F16),
            Self::MixedBf16 => Some(DType::BF16),
            Self::Strict | Self::F32 | Self::Fast => None,
        }
    }

    /// Whether a kernel may round f32 operands to f16's bits.
    pub(crate) fn may_round(self) -> bool {
        !matches!(self, Self::Strict | Self::F32)
    }
}

/// A Rust type that a tensor can be made from and read into: `f32`, `f64`, [`f16`](struct@f16),
/// [`bf16`], `i32`, `i64`, `u8`, `bool`, or a [`Complex`] of `f32` or `f64`.
pub trait Element: sealed::Bytes {
    /// The dtype of tensors that hold this type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bytes: Copy + Send + Sync + 'static {
        fn bytes_of(values: &[Self]) -> &[u8];

        /// `None` if the host has no memory for them.
        fn collect_from(bytes: &[u8]) -> Option<Vec<Self>>;
    }
}

macro_rules! plain_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $rust {
            fn bytes_of(values: &[Self]) -> &[u8] {
                bytemuck::cast_slice(values)
            }

            fn collect_from(bytes: &[u8]) -> Option<Vec<Self>> {
                let mut values = bytemuck::try_zeroed_vec(bytes.len() / size_of::<Self>()).ok()?;
                bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
                Some(values)
            }
        }
    )*};
}

plain_elements!(f32 => F32, f64 => F64, f16 => F16, bf16 => BF16, i32 => I32, i64 => I64, u8 => U8);
plain_elements!(Complex<f32> => C64, Complex<f64> => C128);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn bytes_of(values: &[Self]) -> &[u8] {
        bytemuck::cast_slice(values)
    }

    fn collect_from(bytes: &[u8]) -> Option<Vec<Self>> {
        let mut values = bytemuck::try_zeroed_vec(bytes.len()).ok()?;
        values.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = byte != 0);
        Some(values)
    }
}
