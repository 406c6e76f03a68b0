//! The types of a file's values, and converting them to a tensor's. Every format names real ones as safetensors does.

use std::fmt;

use bytemuck::{NoUninit, cast_slice, pod_collect_to_vec};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;

use crate::DType;

/// The type of a file's values. Safetensors has no name for complex numbers of f64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ElementType {
    /// That of the value, or of each of its parts.
    pub part: Dtype,
    is_complex: bool,
}

impl ElementType {
    pub const C64: Self = Self { part: Dtype::F32, is_complex: true };
    pub const C128: Self = Self { part: Dtype::F64, is_complex: true };

    pub const fn named(name: Dtype) -> Self {
        if matches!(name, Dtype::C64) { Self::C64 } else { Self { part: name, is_complex: false } }
    }

    pub fn of(dtype: DType) -> Self {
        Self { part: element_for(dtype.to_real()), is_complex: dtype.is_complex() }
    }

    /// The one that holds these elements exactly.
    pub fn dtype(self) -> Option<DType> {
        dtype_for(self.part).map(|part| if self.is_complex { part.to_complex() } else { part })
    }

    /// In bytes, if it has a dtype.
    pub fn size(self) -> usize {
        self.part_size() * if self.is_complex { 2 } else { 1 }
    }

    pub fn part_size(self) -> usize {
        self.part.bitsize() / 8
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_complex { write!(f, "C{}", 8 * self.size()) } else { self.part.fmt(f) }
    }
}

fn dtype_for(element: Dtype) -> Option<DType> {
    Some(match element {
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::U8,
        Dtype::I8 | Dtype::I16 | Dtype::U16 | Dtype::I32 => DType::I32,
        Dtype::U32 | Dtype::U64 | Dtype::I64 => DType::I64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        _ => return float8(element, 0).map(|_| DType::F32),
    })
}

/// c128 is stored as pairs of f64.
pub(super) fn element_for(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 | DType::C128 => Dtype::F64,
        DType::C64 => Dtype::C64,
    }
}

/// Turns `bytes` into values of `to`, which is their own dtype or, for floats, any float. The error
/// is the first value that `to` cannot hold.
pub(super) fn convert(bytes: &mut Vec<u8>, from: Dtype, to: DType) -> Result<(), f64> {
    *bytes = match from {
        Dtype::BOOL => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
        _ if from == element_for(to) => return Ok(()),
        Dtype::I8 => mapped::<i8, _>(bytes, i32::from),
        Dtype::I16 => mapped::<i16, _>(bytes, i32::from),
        Dtype::U16 => mapped::<u16, _>(bytes, i32::from),
        Dtype::U32 => mapped::<u32, _>(bytes, i64::from),
        Dtype::U64 => {
            let values = pod_collect_to_vec::<_, u64>(bytes);
            let too_large = values.into_iter().find(|&value| i64::try_from(value).is_err());
            return too_large.map_or(Ok(()), |value| Err(value as f64));
        }
        _ => convert_floats(bytes, from, to)?,
    };
    Ok(())
}

fn mapped<A: bytemuck::Pod, B: NoUninit>(bytes: &[u8], map: fn(A) -> B) -> Vec<u8> {
    cast_slice(&Vec::from_iter(pod_collect_to_vec(bytes).into_iter().map(map))).into()
}

fn convert_floats(bytes: &[u8], from: Dtype, to: DType) -> Result<Vec<u8>, f64> {
    let singles = match from {
        Dtype::F16 => pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
        Dtype::BF16 => pod_collect_to_vec::<_, bf16>(bytes).to_f32_vec(),
        Dtype::F32 => pod_collect_to_vec(bytes),
        Dtype::F64 => narrowed(&pod_collect_to_vec::<_, f64>(bytes), |x| x as f32)?,
        _ => {
            let table = Vec::from_iter((0..=u8::MAX).filter_map(|byte| float8(from, byte)));
            bytes.iter().map(|&byte| table[usize::from(byte)]).collect()
        }
    };
    Ok(match to {
        DType::F16 => cast_slice(&narrowed(&singles, f16::from_f32)?).into(),
        DType::BF16 => cast_slice(&narrowed(&singles, bf16::from_f32)?).into(),
        DType::F32 => cast_slice(&singles).into(),
        _ => singles.iter().flat_map(|&x| f64::from(x).to_le_bytes()).collect(),
    })
}

fn narrowed<Wide: Copy + Into<f64>, Narrow: Copy + Into<f64>>(
    values: &[Wide],
    narrow: impl Fn(Wide) -> Narrow,
) -> Result<Vec<Narrow>, f64> {
    let held = |&value: &Wide| match narrow(value) {
        held if held.into().is_finite() == value.into().is_finite() => Ok(held),
        _ => Err(value.into()),
    };
    values.iter().map(held).collect()
}

/// The value of `byte`, if `element` is a float of eight bits.
fn float8(element: Dtype, byte: u8) -> Option<f32> {
    let (fraction_bits, bias, is_nan) = match element {
        Dtype::F8_E5M2 => return Some(f16::from_bits(u16::from(byte) << 8).to_f32()),
        Dtype::F8_E8M0 if byte == u8::MAX => return Some(f32::NAN),
        Dtype::F8_E8M0 => return Some(libm::ldexpf(1.0, i32::from(byte) - 127)),
        Dtype::F8_E4M3 => (3, 7, byte & 0x7f == 0x7f),
        Dtype::F8_E4M3FNUZ => (3, 8, byte == 0x80),
        Dtype::F8_E5M2FNUZ => (2, 16, byte == 0x80),
        _ => return None,
    };
    let (exponent, one) = (i32::from(byte & 0x7f) >> fraction_bits, 1 << fraction_bits);
    let significand = byte % one + if exponent > 0 { one } else { 0 };
    let size = libm::ldexpf(significand.into(), exponent.max(1) - bias - fraction_bits);
    Some(if is_nan { f32::NAN } else { size.copysign(byte.cast_signed().into()) })
}
