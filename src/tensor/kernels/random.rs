//! Random draws.

use super::launch::record_one;
use crate::ir::{DType, Distribution, Kernel, Output, Scalar};
use crate::tensor::{Array, Device};

impl Array {
    pub fn random(
        distribution: Distribution,
        seed: u64,
        counter: u64,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        let inputs =
            [seed, counter].map(|x| Self::constant(Scalar::Int(x as i64), DType::I64, &[], device));
        let output = Output::new(distribution.dtype(), shape);
        record_one(device, Kernel::Random(distribution), inputs.into(), output)
    }
}
