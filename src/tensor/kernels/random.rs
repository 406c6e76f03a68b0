//! Random draws.

use super::launch::all;
use crate::ir::{DType, Distribution, Kernel, Output, Scalar};
use crate::tensor::pending::record;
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
        let outputs = [Output::new(distribution.dtype(), shape)];
        let [drawn] =
            all(record(device, Kernel::Random(distribution), inputs.into(), outputs.into()));
        drawn
    }
}
