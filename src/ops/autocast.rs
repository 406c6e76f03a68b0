//! The dtypes that ops take and give under [`Precision::Mixed`].
//!
//! A product's operands are rounded on the tape, so its rules see f16 alone, and the cast's own rule
//! gives each gradient its input's dtype.

use crate::tensor::{Override, precision};
use crate::{DType, Precision, Tensor};

/// Whether mixed precision is in force, and all the operands have dtypes that it converts.
pub(crate) fn autocasts<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let converts = |operand: &Tensor| matches!(operand.dtype(), DType::F16 | DType::F32);
    precision() == Precision::Mixed && operands.into_iter().all(converts)
}

/// The operands of a product.
#[track_caller]
pub(crate) fn autocast(operands: [&Tensor; 2]) -> [Tensor; 2] {
    match autocasts(operands) {
        true => [operands[0].to_operand(DType::F16), operands[1].to_operand(DType::F16)],
        false => operands.map(Tensor::clone),
    }
}

/// The dtype of the result of a convolution or of attention on `input`, and that of its operands.
pub(super) fn result_and_operand_dtypes(input: &Tensor) -> (DType, DType) {
    match autocasts([input]) {
        true => (DType::F16, DType::F16),
        false => (input.dtype(), input.dtype().register()),
    }
}

/// The dtype of a norm, a softmax or a loss of `input`.
pub(crate) fn precise_dtype(input: DType) -> DType {
    if input == DType::F16 && precision() == Precision::Mixed { DType::F32 } else { input }
}

/// Turns autocasting off for bf16, so that operands widened from it are not rounded to f16.
pub(crate) fn exempt(dtype: DType) -> Option<Override<Precision>> {
    let is_exempt = dtype == DType::BF16 && precision() == Precision::Mixed;
    is_exempt.then(|| Override::enter(Precision::F32))
}

impl Tensor {
    /// [`Self::expect_matching_floats`], but mixed precision lets f16 meet f32.
    #[track_caller]
    pub(crate) fn expect_mixable_floats(&self, op: &str, other: &Self) {
        match autocasts([self, other]) {
            true => self.expect_same_device(op, other),
            false => self.expect_matching_floats(op, other),
        }
    }
}
