//! Asking a back end for a kernel, and recording it with the dtypes and layouts that it requires.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Operand, Support};
use crate::ir::{DType, EntryPoint, Kernel, Layout, Output, Scalar};
use crate::tensor::pending::{Inputs, record};
use crate::tensor::{Array, DeferredChecks, Device};

impl Array {
    /// Records `kernel` on inputs that are not empty, or returns `None` if their back end does not have
    /// it for them. Inputs and outputs are converted if the back end does not take their dtypes.
    pub fn try_launch<const OUTPUTS: usize>(
        kernel: Kernel,
        inputs: &[&Self],
        outputs: [Output; OUTPUTS],
    ) -> Option<[Self; OUTPUTS]> {
        let support = Self::support(&kernel, inputs)?;
        let operands = inputs.iter().map(|input| input.converted_for(&support));
        Some(Self::launch_converted(kernel, &support, operands, &[], outputs))
    }

    /// Records `kernel` on `operands` that already suit `support`, and then on `settings`. Those are run-time
    /// values, so that one plan serves them all.
    pub fn launch_converted<const OUTPUTS: usize>(
        kernel: Kernel,
        support: &Support,
        operands: impl IntoIterator<Item = Self>,
        settings: &[Scalar],
        outputs: [Output; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        let mut inputs = Inputs::from_iter(operands.into_iter().map(Self::into_stored));
        let device = inputs[0].device().clone();
        inputs.extend(settings.iter().map(|&value| Self::of_setting(value, &device)));
        let stored = outputs.iter().map(|&Output { dtype, ref shape }| {
            Output::new(if support.can_write(dtype) { dtype } else { dtype.register() }, shape)
        });
        let results = record(&device, kernel, inputs, stored.collect());
        all(results.zip(&outputs).map(|(result, output)| result.cast(output.dtype)))
    }

    /// A constant that a kernel reads on the host.
    pub(super) fn of_setting(value: Scalar, device: &Device) -> Self {
        let dtype = if matches!(value, Scalar::Float(_)) { DType::F32 } else { DType::I64 };
        Self::constant(value, dtype, &[], device)
    }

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

    /// What the back end of `inputs` requires to run `kernel`, or `None` if it cannot.
    pub fn support(kernel: &Kernel, inputs: &[&Self]) -> Option<Support> {
        let mut operands = SmallVec::<[_; 6]>::new();
        for input in inputs {
            operands.push(Operand { dtype: input.dtype(), layout: &input.layout });
        }
        inputs[0].device().backend().support(kernel, &operands)
    }

    /// The same values, widened and copied as far as `support` requires.
    pub fn converted_for(&self, support: &Support) -> Self {
        let readable = if support.can_read(self.dtype()) { self.clone() } else { self.widened() };
        match support.row_alignment.filter(|_| self.dtype().is_float()) {
            Some(alignment) if !readable.has_aligned_rows(alignment) => readable.copy(),
            _ => readable,
        }
    }

    fn has_aligned_rows(&self, alignment: usize) -> bool {
        let Layout { shape, strides, offset } = &self.layout;
        let mut outer = shape.iter().zip(strides).rev().skip(1);
        self.has_storage()
            && self.layout.inner_stride() == 1
            && offset.is_multiple_of(alignment)
            && outer.all(|(&size, stride)| size == 1 || stride % alignment as isize == 0)
    }

    /// The same values, in memory. What is broadcast is stored once.
    pub(in crate::tensor) fn stored(&self) -> Self {
        self.clone().into_stored()
    }

    pub(super) fn into_stored(self) -> Self {
        if self.has_storage() {
            return self;
        }
        self.view(self.layout.compact()).copy().expand(self.shape())
    }

    /// A constant result, which still depends on the deferred checks of its inputs.
    pub(super) fn filled(value: Scalar, shape: &[usize], inputs: &[&Self]) -> Self {
        let checks = DeferredChecks::merge(inputs.iter().map(|input| &input.checks));
        Self::constant(value, inputs[0].dtype(), shape, inputs[0].device()).with_checks(checks)
    }
}

/// [`Array::try_launch`], for a kernel that every back end has.
pub(super) fn launch(kernel: Kernel, inputs: &[&Array], output: Output) -> Array {
    let [result] = Array::try_launch(kernel, inputs, [output]).expect("it is a core kernel");
    result
}

/// Records a kernel with one output, on inputs that the back end takes as they are.
pub(super) fn record_one(device: &Device, kernel: Kernel, inputs: Inputs, output: Output) -> Array {
    record(device, kernel, inputs, [output].into()).next().expect("it has one output")
}

pub(super) fn all<const OUTPUTS: usize>(
    mut arrays: impl Iterator<Item = Array>,
) -> [Array; OUTPUTS] {
    std::array::from_fn(|_| arrays.next().expect("an array for each output"))
}
