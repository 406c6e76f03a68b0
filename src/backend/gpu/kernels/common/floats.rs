//! An input of floats, for kernels that take four neighbours at once where the shapes allow it.

use crate::backend::gpu::shader::{Source, Width, elements};
use crate::ir::DType;

impl Source {
    /// Declares what `floats.wgsl` does, with `name` for NAME.
    pub fn floats(self, name: &str, binding: usize, dtype: DType, width: Width) -> Self {
        let code = include_str!("floats.wgsl")
            .replace("BINDING", &binding.to_string())
            .replace("IN_VEC4S", &(width == Width::Vec4).to_string())
            .replace("DTYPE", &dtype.to_string())
            .replace("STORED", &elements::stored_type(dtype))
            .replace("ELEMENT", &elements::read(dtype, "NAME", "at"));
        self.include(&code.replace("NAME", name))
    }
}

impl Width {
    /// The wider one that divides `len`.
    pub fn dividing(len: usize) -> Self {
        if len.is_multiple_of(4) { Self::Vec4 } else { Self::One }
    }
}
