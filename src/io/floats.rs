//! Converting the floats of a file to another width.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::DType;

/// Appends `bytes`, which are floats of the dtype `from`, to `converted`. The error is the first
/// value that `to` cannot hold.
pub(super) fn convert(
    bytes: &[u8],
    from: DType,
    to: DType,
    converted: &mut Vec<u8>,
) -> Result<(), f64> {
    use bytemuck::{cast_slice, pod_collect_to_vec};
    let singles = match from {
        DType::F16 => pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
        DType::BF16 => pod_collect_to_vec::<_, bf16>(bytes).to_f32_vec(),
        DType::F32 => pod_collect_to_vec(bytes),
        _ => narrowed(&pod_collect_to_vec::<_, f64>(bytes), |x| x as f32)?,
    };
    match to {
        DType::F16 => converted.extend(cast_slice(&narrowed(&singles, f16::from_f32)?)),
        DType::BF16 => converted.extend(cast_slice(&narrowed(&singles, bf16::from_f32)?)),
        DType::F32 => converted.extend(cast_slice(&singles)),
        _ => converted.extend(singles.iter().flat_map(|&x| f64::from(x).to_le_bytes())),
    }
    Ok(())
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
