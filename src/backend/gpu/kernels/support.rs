//! Which kernels the GPU has.

use crate::backend::{Operand, Support};
use crate::ir::{Attention, DType, Kernel, Precision, RowKernel};

pub(in crate::backend::gpu) fn support(kernel: &Kernel, inputs: &[Operand]) -> Option<Support> {
    match *kernel {
        Kernel::Matmul { precision, .. } => Some(matmul(precision, inputs)),
        Kernel::Fold { .. } => Some(Support { reads: &[DType::F16], ..Support::PLAIN }),
        Kernel::Amax => Some(Support { row_alignment: Some(4), ..Support::PLAIN }),
        Kernel::Rows(kernel) => rows(kernel, inputs),
        Kernel::Attention(own) => attention(own, inputs),
        Kernel::Custom { .. } => Some(Support::PLAIN),
        _ => kernel.is_core().then_some(Support::PLAIN),
    }
}

/// Narrow elements share words, so an epilogue can store them only in rows of whole vec4s. Padding B's
/// columns to get those is worth its copy if C is larger, as it is in `Fast`, which its stores bound.
fn matmul(precision: Precision, inputs: &[Operand]) -> Support {
    const MIN_PADDED_COUNT: usize = 1 << 20;
    const MIN_PADDED_COLUMNS: usize = 128;
    let &[.., m, k] = &inputs[0].layout.shape[..] else { unreachable!("A is a matrix") };
    let n = inputs[1].layout.inner_size();
    let min_rows = match precision {
        _ if inputs[0].dtype.is_half() => k,
        Precision::Fast => k.saturating_mul(4),
        _ => usize::MAX,
    };
    let support = Support { reads: &[DType::F16], ..Support::PLAIN };
    if n.is_multiple_of(4) {
        Support { writes: Support::ALL_NARROW, ..support }
    } else if m >= min_rows && n >= MIN_PADDED_COLUMNS && m.saturating_mul(n) >= MIN_PADDED_COUNT {
        Support { width_multiple: 8, ..support }
    } else {
        support
    }
}

fn rows(kernel: RowKernel, inputs: &[Operand]) -> Option<Support> {
    /// Wider rows would need a reduction that spans workgroups.
    const MAX_WIDTH: usize = 1 << 20;
    const HALVES: &[DType] = &[DType::F16, DType::BF16];
    let width = inputs[0].layout.inner_size();
    let writes_halves = match kernel {
        RowKernel::CrossEntropyBackward => true,
        RowKernel::Softmax | RowKernel::CrossEntropy => false,
        _ => width.is_multiple_of(4),
    };
    let writes = if writes_halves { HALVES } else { &[] };
    (width <= MAX_WIDTH).then_some(Support {
        reads: HALVES,
        writes,
        absorbs_casts: true,
        ..Support::PLAIN
    })
}

fn attention(attention: Attention, inputs: &[Operand]) -> Option<Support> {
    /// A thread's sums for a larger head would not fit its registers.
    const MAX_HEAD_SIZE: usize = 256;
    let fits = inputs[..3].iter().all(|input| input.layout.inner_size() <= MAX_HEAD_SIZE);
    (fits && attention.has_positive_scale()).then_some(Support {
        reads: &[DType::F16],
        writes: &[DType::F16],
        row_alignment: Some(4),
        width_multiple: 4,
        ..Support::PLAIN
    })
}
