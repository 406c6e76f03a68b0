//! Users' own kernels.

use std::sync::Arc;

use crate::ir::{DType, EntryPoint, Kernel, Output, Scalar};
use crate::tensor::Array;
use crate::tensor::pending::record;

impl Array {
    /// Runs a user's kernel on arrays that are not empty, with the bits of its uniforms.
    pub fn custom(
        entry: &Arc<EntryPoint>,
        workgroups: [usize; 3],
        (arrays, uniforms): (&[&Self], &[u32]),
        outputs: &[Output],
    ) -> Vec<Self> {
        let device = arrays[0].device();
        let dense = |array: &&Self| match array.layout.offset {
            0 => array.contiguous(),
            _ => array.copy(),
        };
        let bits = |&bits: &u32| Self::constant(Scalar::Int(bits.into()), DType::I64, &[], device);
        let inputs = arrays.iter().map(dense).chain(uniforms.iter().map(bits)).collect();
        let kernel = Kernel::Custom { entry: entry.clone(), workgroups };
        record(device, kernel, inputs, outputs.into()).collect()
    }
}
