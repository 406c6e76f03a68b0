//! A kernel's bindings: a window on the parameters, then its inputs, then its outputs. Bind groups are
//! cached by their buffers.

use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::buffer::GpuBuffer;
use super::device::Device;
use crate::Result;
use crate::backend::gpu::shader::FIRST_OUTPUT_BINDING;
use crate::ir::{EntryPoint, MAX_PARAMS_BYTES};

/// A step that needs more finds none of them cached. A loop over time takes about six for each turn.
const MAX_BIND_GROUPS: NonZero<usize> = NonZero::new(1 << 16).unwrap();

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
            let new = || BindLayout::ours(&device.raw, inputs.len(), outputs.len()).into();
            let layout = self.layouts.entry((inputs.len(), outputs.len())).or_insert_with(new);
            let whole_buffers = buffers().map(|buffer| (&****buffer, None));
            (layout.clone(), Arc::new(layout.bind(&device.raw, params, whole_buffers)))
        };
        self.recent.try_get_or_insert(key, || device.guarded(create)).cloned()
    }

    /// A cached bind group keeps its buffers alive, so this must follow when the pool frees some.
    pub fn clear(&mut self) {
        self.recent.clear();
    }
}

pub struct BindLayout {
    pub bindings: Vec<u32>,
    bind_group: wgpu::BindGroupLayout,
    pub pipeline: wgpu::PipelineLayout,
}

impl BindLayout {
    /// That of all our kernels with these numbers of buffers.
    pub fn ours(device: &wgpu::Device, inputs: usize, outputs: usize) -> Self {
        let bindings = (0..=inputs).chain(FIRST_OUTPUT_BINDING..FIRST_OUTPUT_BINDING + outputs);
        Self::new(device, bindings.map(|binding| binding as u32).collect(), inputs)
    }

    pub fn custom(device: &wgpu::Device, entry: &EntryPoint) -> Self {
        let mut bindings =
            Vec::from_iter(entry.inputs.iter().chain(&entry.outputs).map(|array| array.binding));
        let unused = || (0..).find(|binding| !bindings.contains(binding));
        bindings.insert(0, entry.uniform_binding.or_else(unused).expect("a number is left"));
        Self::new(device, bindings, entry.inputs.len())
    }

    fn new(device: &wgpu::Device, bindings: Vec<u32>, inputs: usize) -> Self {
        let entry = |(index, &binding)| {
            let ty = match index {
                0 => wgpu::BufferBindingType::Uniform,
                _ => wgpu::BufferBindingType::Storage { read_only: index <= inputs },
            };
            let has_dynamic_offset = index == 0;
            wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
                count: None,
            }
        };
        let bind_group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &Vec::from_iter(bindings.iter().enumerate().map(entry)),
        });
        let pipeline = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&bind_group)],
            immediate_size: 0,
        });
        Self { bindings, bind_group, pipeline }
    }

    /// `buffers` are the inputs and then the outputs, each with the bytes to bind, unless it is all.
    pub fn bind<'a>(
        &self,
        device: &wgpu::Device,
        params: &'a wgpu::Buffer,
        buffers: impl Iterator<Item = (&'a wgpu::Buffer, Option<usize>)>,
    ) -> wgpu::BindGroup {
        let buffers = [(params, Some(MAX_PARAMS_BYTES))].into_iter().chain(buffers);
        let entries = self.bindings.iter().zip(buffers).map(|(&binding, (buffer, bytes))| {
            let size = bytes.and_then(|bytes| NonZero::new(bytes as u64));
            let window = wgpu::BufferBinding { buffer, offset: 0, size };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(window) }
        });
        let (layout, entries) = (&self.bind_group, &Vec::from_iter(entries));
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
    }
}
