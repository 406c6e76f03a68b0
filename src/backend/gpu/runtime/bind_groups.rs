//! Bind groups, cached by their buffers.

use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::bind_layout::BindLayout;
use super::buffer::GpuBuffer;
use super::device::Device;
use super::exit;
use crate::Result;

const MAX_BIND_GROUPS: NonZero<usize> = NonZero::new(1 << 14).unwrap();

pub type Binding = (Arc<BindLayout>, Arc<wgpu::BindGroup>);

pub struct BindGroupCache {
    /// By the numbers of inputs and of outputs.
    layouts: FxHashMap<(usize, usize), Arc<BindLayout>>,
    /// By the number of inputs and the ids of all buffers.
    recent: LruCache<(usize, SmallVec<[u64; 8]>), Binding, FxBuildHasher>,
}

impl BindGroupCache {
    pub fn new() -> Self {
        let recent = LruCache::with_hasher(MAX_BIND_GROUPS, FxBuildHasher);
        Self { layouts: FxHashMap::default(), recent }
    }

    pub fn get(
        &mut self,
        device: &Device,
        params: &wgpu::Buffer,
        [inputs, outputs]: [&[&GpuBuffer]; 2],
    ) -> Result<Binding> {
        let buffers = || inputs.iter().chain(outputs);
        let key = (inputs.len(), buffers().map(|buffer| buffer.id).collect());
        let create = || {
            let layout = (self.layouts.entry((inputs.len(), outputs.len()))).or_insert_with(|| {
                BindLayout::ours(&device.raw, inputs.len(), outputs.len()).into()
            });
            let whole_buffers = buffers().map(|buffer| (&***buffer, None));
            (layout.clone(), Arc::new(layout.bind(&device.raw, params, whole_buffers)))
        };
        self.recent.try_get_or_insert(key, || device.guarded(create)).cloned()
    }

    /// A cached bind group keeps its buffers alive, so this must follow when the pool frees some.
    pub fn clear(&mut self) {
        exit::in_driver(|| self.recent.clear());
    }
}
