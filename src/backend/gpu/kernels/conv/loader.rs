//! The matmul's loader that gathers a convolution's windows. It reads the other operand too.

use super::sites::{SiteParams, SiteShader, Sites};
use crate::backend::gpu::kernels::gemm::{Access, BoundLoader, Loader, LoaderShader};
use crate::backend::gpu::runtime::GpuBuffer;
use crate::backend::gpu::shader::params;
use crate::ir::{DType, Layout};

params! {
    struct WindowParams {
        sites: SiteParams,
        /// The last position of the array.
        last: usize,
    }
}

/// The channels of an array that are read at once.
pub fn run_of(array: &Layout) -> usize {
    if array.inner_size().is_multiple_of(8) { 8 } else { 4 }
}

pub struct WindowLoader<'a> {
    pub buffer: &'a GpuBuffer,
    pub dtype: DType,
    pub sites: Sites,
    /// Where the array ends in its buffer.
    pub end: usize,
    /// Whether k counts the taps and `outer` the pixels, or the reverse.
    pub taps_are_k: bool,
    /// Of [`run_of`].
    pub run: usize,
    /// Whether it has low halves too, which take turns with the high ones along k. In memory they follow each
    /// run if k counts the taps, and otherwise the whole array.
    pub is_split: bool,
}

impl Loader for WindowLoader<'_> {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn is_k_major(&self) -> bool {
        self.taps_are_k
    }

    fn has_vec8(&self) -> bool {
        self.dtype.is_half()
    }

    fn bind(&self, access: Access) -> BoundLoader<'_> {
        let Self { buffer, dtype, ref sites, end, run, is_split, .. } = *self;

        let params = WindowParams { sites: sites.params(), last: end - 1 };
        let shader = WindowShader { dtype, access, sites: sites.shader(), run, is_split };
        BoundLoader::new(shader, params, &[buffer])
    }
}

#[derive(PartialEq, Eq, Hash)]
struct WindowShader {
    dtype: DType,
    access: Access,
    sites: SiteShader,
    run: usize,
    is_split: bool,
}

impl LoaderShader for WindowShader {
    type Params = WindowParams;

    fn wgsl(&self) -> String {
        let loads = include_str!("loader.wgsl")
            .replace("IN_VEC8S", &(self.access == Access::Vec8).to_string())
            .replace("HAS_WHOLE_RUNS", &(self.run == 8).to_string())
            .replace("RUN_LENGTH", &format!("{}u", self.run))
            .replace("HAS_LOW_HALVES", &self.is_split.to_string())
            .replace("DTYPE", &self.dtype.to_string());
        self.sites.wgsl(&loads)
    }
}
