//! The loader of an operand that lies in a buffer, under any strides.

use super::loader::{Access, BoundLoader, Loader, LoaderShader};
use crate::backend::gpu::runtime::GpuBuffer;
use crate::backend::gpu::shader::{elements, params};
use crate::ir::{DType, Layout};

params! {
    struct StridedParams {
        offset: usize,
        outer_stride: isize,
        k_stride: isize,
        /// The last position of the buffer.
        last: usize,
    }
}

pub struct StridedLoader<'a> {
    pub buffer: &'a GpuBuffer,
    pub dtype: DType,
    pub offset: usize,
    pub outer_stride: isize,
    pub k_stride: isize,
    pub is_k_major: bool,
    /// The most elements, up to 8, of the aligned vectors that it is made of.
    pub alignment: usize,
}

impl<'a> StridedLoader<'a> {
    /// For `[batch.., m, k]` and `[batch.., k, n]`.
    pub fn pair(operands: [(&'a GpuBuffer, &Layout, DType); 2]) -> [Self; 2] {
        [0, 1].map(|side| {
            let (buffer, layout, dtype) = operands[side];
            let (offset, axes) = (layout.offset, layout.shape.len() - 2);
            let [outer_stride, k_stride] =
                [axes + side, axes + 1 - side].map(|axis| layout.broadcast_stride(axis));
            let is_k_major =
                outer_stride == 0 || k_stride != 0 && k_stride.abs() <= outer_stride.abs();
            let (near, far) =
                if is_k_major { (k_stride, outer_stride) } else { (outer_stride, k_stride) };
            let steps = (0..axes).map(|axis| layout.broadcast_stride(axis)).chain([far]);
            let low_bits = steps.fold(offset | 8, |bits, step| bits | step as usize);
            let alignment = if near == 1 { 1 << low_bits.trailing_zeros() } else { 1 };
            Self { buffer, dtype, offset, outer_stride, k_stride, is_k_major, alignment }
        })
    }
}

impl Loader for StridedLoader<'_> {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn is_k_major(&self) -> bool {
        self.is_k_major
    }

    /// Strides are divided by 8 as unsigned numbers, so none may be negative.
    fn has_vec8(&self) -> bool {
        let near = if self.is_k_major { self.k_stride } else { self.outer_stride };
        let is_contiguous = self.alignment == 8 || near == 1;
        self.dtype.is_half() && is_contiguous && self.outer_stride.min(self.k_stride) >= 0
    }

    fn bind(&self, access: Access) -> BoundLoader<'_> {
        let Self { buffer, dtype, offset, outer_stride, k_stride, alignment, .. } = *self;
        let unit = if access == Access::Vec4 && alignment < 4 { Access::Element } else { access };
        let is_shifted = access == Access::Vec8 && alignment < 8;
        let last = buffer.capacity as usize / dtype.size() - 1;
        let params = StridedParams { offset, outer_stride, k_stride, last };
        BoundLoader::new(StridedShader { dtype, unit, is_shifted }, params, &[buffer])
    }
}

#[derive(PartialEq, Eq, Hash)]
struct StridedShader {
    dtype: DType,
    /// What its buffer is an array of.
    unit: Access,
    /// Whether its vec8s may start anywhere.
    is_shifted: bool,
}

impl LoaderShader for StridedShader {
    type Params = StridedParams;

    fn wgsl(&self) -> String {
        if self.is_shifted {
            return include_str!("shifted.wgsl").into();
        }
        include_str!("strided.wgsl")
            .replace("IN_VEC4S", &(self.unit == Access::Vec4).to_string())
            .replace("IN_VEC8S", &(self.unit == Access::Vec8).to_string())
            .replace("DTYPE", &self.dtype.to_string())
            .replace("STORED", &elements::stored_type(self.dtype))
            .replace("ELEMENT", &elements::read(self.dtype, "NAME", "at"))
    }
}
