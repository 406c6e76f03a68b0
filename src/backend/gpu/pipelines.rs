//! Compiling shaders, and caching the pipelines.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Gpu;
use super::source::Source;
use crate::{Error, Result};

/// The most bytes of parameters that one dispatch can see.
pub(super) const PARAMS_WINDOW: u64 = 8192;
/// Binding 0 is `params`. Inputs count up from 1, and outputs from here.
pub(super) const FIRST_OUTPUT_BINDING: usize = 100;
const MAX_PIPELINES: NonZero<usize> = NonZero::new(2048).unwrap();

/// One variant of a kernel. Its fields are its compile-time choices, and its key in the cache.
pub(super) trait Shader: Hash + Eq + Send + 'static {
    const NAME: &str;

    /// Whether to compile without naga's run-time checks, which slow the largest kernels.
    /// Such a shader must itself keep every index in bounds, end every loop and never divide by 0.
    const UNCHECKED: bool = false;

    fn source(&self) -> Source;
}

/// The bindings of every kernel with one number of inputs and outputs.
pub(super) struct Interface {
    inputs: usize,
    bind_group: wgpu::BindGroupLayout,
    pipeline: wgpu::PipelineLayout,
}

impl Interface {
    fn new(device: &wgpu::Device, inputs: usize, outputs: usize) -> Self {
        let entry = |binding, ty, has_dynamic_offset| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
            count: None,
        };
        let mut entries = vec![entry(0, wgpu::BufferBindingType::Uniform, true)];
        entries.extend((0..inputs + outputs).map(|index| {
            let storage = wgpu::BufferBindingType::Storage { read_only: index < inputs };
            entry(binding(inputs, index), storage, false)
        }));
        let bind_group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &entries,
        });
        let pipeline = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&bind_group)],
            immediate_size: 0,
        });
        Self { inputs, bind_group, pipeline }
    }

    /// `buffers` are the inputs, then the outputs.
    pub fn bind<'a>(
        &self,
        device: &wgpu::Device,
        params: &'a wgpu::Buffer,
        buffers: impl Iterator<Item = &'a wgpu::Buffer>,
    ) -> wgpu::BindGroup {
        let window =
            wgpu::BufferBinding { buffer: params, offset: 0, size: NonZero::new(PARAMS_WINDOW) };
        let mut entries = vec![wgpu::BindGroupEntry {
            binding: 0,
            resource: wgpu::BindingResource::Buffer(window),
        }];
        entries.extend(buffers.enumerate().map(|(index, buffer)| wgpu::BindGroupEntry {
            binding: binding(self.inputs, index),
            resource: buffer.as_entire_binding(),
        }));
        let layout = &self.bind_group;
        device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        })
    }
}

fn binding(inputs: usize, index: usize) -> u32 {
    index.checked_sub(inputs).map_or(1 + index, |output| FIRST_OUTPUT_BINDING + output) as u32
}

/// A shader that is compiled when a submission first needs it.
pub(super) struct Pipeline {
    pub name: &'static str,
    unchecked: bool,
    pub source: Source,
    interface: Arc<Interface>,
    compiled: OnceLock<Result<wgpu::ComputePipeline>>,
}

impl Pipeline {
    /// Once [`Self::build_all`] has succeeded for it.
    pub fn built(&self) -> &wgpu::ComputePipeline {
        self.compiled.get().and_then(|compiled| compiled.as_ref().ok()).expect("it was built")
    }

    pub fn build_all<'a>(
        gpu: &Gpu,
        mut pipelines: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<()> {
        Self::compile_together(
            gpu,
            pipelines.clone().filter(|pipeline| pipeline.compiled.get().is_none()).collect(),
        );
        pipelines.try_for_each(|pipeline| pipeline.compiled(gpu))
    }

    fn compiled(&self, gpu: &Gpu) -> Result<()> {
        self.compiled.get_or_init(|| self.compile(gpu)).as_ref().map(drop).map_err(Clone::clone)
    }

    /// Side by side, since a driver can take a second over one.
    fn compile_together(gpu: &Gpu, mut new: Vec<&Self>) {
        if new.is_empty() {
            return;
        }
        new.sort_by_key(|&pipeline| std::ptr::from_ref(pipeline));
        new.dedup_by_key(|pipeline| std::ptr::from_ref(*pipeline));
        let (next, cores) = (AtomicUsize::new(0), std::thread::available_parallelism());
        let work = || {
            while let Some(pipeline) = new.get(next.fetch_add(1, Ordering::Relaxed)) {
                _ = pipeline.compiled(gpu);
            }
        };
        // Even one shader gets a thread: compilers recurse, and the caller's stack may be small.
        std::thread::scope(|scope| {
            for _ in 0..new.len().min(cores.map_or(1, NonZero::get)) {
                _ = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work);
            }
        });
    }

    fn compile(&self, gpu: &Gpu) -> Result<wgpu::ComputePipeline> {
        let (start, mut messages) = (std::time::Instant::now(), Vec::new());
        let compiled = gpu.guarded(|| {
            let module = self.module(gpu);
            messages = pollster::block_on(module.get_compilation_info()).messages;
            self.link(gpu, &module)
        });
        gpu.pipelines_compiled.fetch_add(1, Ordering::Relaxed);
        gpu.disk_cache.iter().for_each(|cache| cache.note_change());
        log::debug!("compiled {} in {:?}", self.name, start.elapsed());
        // The error scope says only that the shader is invalid.
        let explained =
            |message: &wgpu::CompilationMessage| Error::Kernel { reason: message.message.clone() };
        compiled.map_err(|error| messages.first().map_or(error, explained))
    }

    fn module(&self, gpu: &Gpu) -> wgpu::ShaderModule {
        let (label, source) =
            (Some(self.name), wgpu::ShaderSource::Wgsl(self.source.render().into()));
        let descriptor = wgpu::ShaderModuleDescriptor { label, source };
        if self.unchecked {
            let checks = wgpu::ShaderRuntimeChecks::unchecked();
            // SAFETY: the shader has promised, through `Shader::UNCHECKED`, all that the checks
            // would enforce, and says there why it holds.
            unsafe { gpu.device.create_shader_module_trusted(descriptor, checks) }
        } else {
            gpu.device.create_shader_module(descriptor)
        }
    }

    fn link(&self, gpu: &Gpu, module: &wgpu::ShaderModule) -> wgpu::ComputePipeline {
        gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(self.name),
            layout: Some(&self.interface.pipeline),
            module,
            entry_point: None,
            // Every kernel writes its workgroup memory before it reads it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: gpu.disk_cache.as_ref().and_then(|cache| cache.handle()),
        })
    }
}

/// A shader, and its pipeline.
type Entry = (Box<dyn Any + Send>, Arc<Pipeline>);

pub(super) struct Pipelines {
    interfaces: FxHashMap<(usize, usize), Arc<Interface>>,
    /// By the shader's type and hash.
    recent: LruCache<(TypeId, u64), Entry, FxBuildHasher>,
}

impl Pipelines {
    pub fn new() -> Self {
        Self {
            interfaces: FxHashMap::default(),
            recent: LruCache::with_hasher(MAX_PIPELINES, FxBuildHasher),
        }
    }

    pub fn interface(
        &mut self,
        device: &wgpu::Device,
        inputs: usize,
        outputs: usize,
    ) -> Arc<Interface> {
        let create = || Arc::new(Interface::new(device, inputs, outputs));
        self.interfaces.entry((inputs, outputs)).or_insert_with(create).clone()
    }

    pub fn get<S: Shader>(
        &mut self,
        gpu: &Gpu,
        shader: S,
        interface: Arc<Interface>,
    ) -> Arc<Pipeline> {
        let key = (TypeId::of::<S>(), FxBuildHasher.hash_one(&shader));
        if let Some((known, pipeline)) = self.recent.get(&key)
            && known.downcast_ref() == Some(&shader)
        {
            return pipeline.clone();
        }
        let (name, unchecked, source) = (S::NAME, S::UNCHECKED, shader.source());
        let pipeline =
            Arc::new(Pipeline { name, unchecked, source, interface, compiled: OnceLock::new() });
        self.recent.put(key, (Box::new(shader), pipeline.clone()));
        gpu.live_pipelines.store(self.recent.len() as u64, Ordering::Relaxed);
        pipeline
    }
}
