//! How a back end answers whether it has a kernel.

use crate::ir::{DType, Layout};

/// What a back end is told of an input before it has any values.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub dtype: DType,
    pub layout: &'a Layout,
}

/// What a back end requires to run a kernel. The caller converts and copies the inputs to suit.
#[derive(Clone, Copy)]
pub(crate) struct Support {
    /// The dtypes under four bytes that it reads. Other such inputs are widened first.
    pub reads: &'static [DType],
    /// The dtypes under four bytes that it can store, from its epilogue if it has one.
    pub writes: &'static [DType],
    /// Whether, for any input and for its first output, those give the bits of a cast to or from f32. The
    /// planner then drops such casts.
    pub absorbs_casts: bool,
    /// If it needs floats with a last stride of 1: the multiple of elements that each row must start at.
    pub row_alignment: Option<usize>,
    /// What to pad to a multiple of: a matmul's columns, which is a hint, attention's head sizes, or a
    /// convolution's channels.
    pub width_multiple: usize,
    /// Whether it copies a convolution's weight into an order of its own, and so takes any strides.
    pub reorders_weight: bool,
    /// Whether this matmul gains from being half of a [`Kernel::MatmulPair`](crate::ir::Kernel::MatmulPair).
    pub pairs: bool,
}

impl Support {
    /// Any strides and sizes, and no narrow dtypes: halves arrive widened to f32, and bytes to i32.
    pub const PLAIN: Self = Self {
        reads: &[],
        writes: &[],
        absorbs_casts: false,
        row_alignment: None,
        width_multiple: 1,
        reorders_weight: false,
        pairs: false,
    };

    pub const HALVES: &[DType] = &[DType::F16, DType::BF16];
    pub const ALL_NARROW: &[DType] = &[DType::F16, DType::BF16, DType::U8, DType::Bool];

    pub fn can_read(&self, dtype: DType) -> bool {
        dtype == dtype.register() || self.reads.contains(&dtype)
    }

    pub fn can_write(&self, dtype: DType) -> bool {
        dtype == dtype.register() || self.writes.contains(&dtype)
    }
}
