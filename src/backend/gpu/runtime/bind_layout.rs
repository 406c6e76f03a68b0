//! The bindings of a kernel: one window on the parameters, then its inputs, then its outputs.

use std::num::NonZero;

use crate::backend::gpu::shader::FIRST_OUTPUT_BINDING;
use crate::ir::{EntryPoint, MAX_PARAMS_BYTES};

pub struct BindLayout {
    bindings: Vec<u32>,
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
        params: &wgpu::Buffer,
        buffers: impl Iterator<Item = (&'a wgpu::Buffer, Option<usize>)>,
    ) -> wgpu::BindGroup {
        fn entry(
            binding: u32,
            buffer: &wgpu::Buffer,
            bytes: Option<usize>,
        ) -> wgpu::BindGroupEntry<'_> {
            let size = bytes.and_then(|bytes| NonZero::new(bytes as u64));
            let window = wgpu::BufferBinding { buffer, offset: 0, size };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(window) }
        }
        let mut entries = vec![entry(self.bindings[0], params, Some(MAX_PARAMS_BYTES))];
        for (&binding, (buffer, bytes)) in self.bindings[1..].iter().zip(buffers) {
            entries.push(entry(binding, buffer, bytes));
        }
        device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.bind_group,
            entries: &entries,
        })
    }
}
