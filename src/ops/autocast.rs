//! The dtypes that ops take and give under [`Precision::Mixed`] and [`Precision::MixedBf16`].
//!
//! A product's operands are rounded on the tape, so its rules see halves alone, and the cast's own rule
//! gives each gradient its input's dtype.

use crate::tensor::{Override, precision};
use crate::{DType, Precision, Tensor};

/// What mixed precision rounds `operands` to, if it is in force and converts all their dtypes.
pub(crate) fn autocast_dtype<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> Option<DType> {
    let half = precision().half_dtype()?;
    operands
        .into_iter()
        .all(|operand| [half, DType::F32].contains(&operand.dtype()))
        .then_some(half)
}

pub(crate) fn autocasts<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> bool {
    autocast_dtype(operands).is_some()
}

/// The operands of a product.
#[track_caller]
pub(crate) fn autocast(operands: [&Tensor; 2]) -> [Tensor; 2] {
    match autocast_dtype(operands) {
        Some(half) => [operands[0].to_operand(half), operands[1].to_operand(half)],
        None => operands.map(Tensor::clone),
    }
}

/// The dtype of a product of `input`.
pub(super) fn product_dtype(input: &Tensor) -> DType {
    autocast_dtype([input]).unwrap_or(input.dtype())
}

/// The dtype of a norm, a softmax or a loss of `input`.
pub(crate) fn precise_dtype(input: DType) -> DType {
    if precision().half_dtype() == Some(input) { DType::F32 } else { input }
}

/// Turns autocasting off for the half that it leaves alone, so that operands widened from that one are not
/// rounded to the other.
pub(crate) fn exempt(dtype: DType) -> Option<Override<Precision>> {
    let is_exempt = dtype.is_half() && precision().half_dtype() != Some(dtype);
    is_exempt.then(without_autocast).flatten()
}

/// For products of f32 that stand for values of another dtype.
pub(crate) fn without_autocast() -> Option<Override<Precision>> {
    precision().half_dtype().map(|_| Override::enter(Precision::F32))
}

/// For matmuls inside an algorithm whose accuracy rests on f32's.
pub(crate) fn without_rounding() -> Option<Override<Precision>> {
    precision().may_round().then(|| Override::enter(Precision::F32))
}

impl Tensor {
    /// [`Self::expect_matching_floats`], but mixed precision lets its half meet f32.
    #[track_caller]
    pub(crate) fn expect_mixable_floats(&self, op: &str, other: &Self) {
        match autocasts([self, other]) {
            true => self.expect_same_device(op, other),
            false => self.expect_matching_floats(op, other),
        }
    }
}
