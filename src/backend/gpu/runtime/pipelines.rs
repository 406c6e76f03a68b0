//! Compiling shaders, and caching the pipelines.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::bind_layout::Interface;
use super::{Gpu, device, exit};
use crate::backend::gpu::shader::{Shader, Source};
use crate::ir::EntryPoint;
use crate::{Error, Result};

const MAX_PIPELINES: NonZero<usize> = NonZero::new(2048).unwrap();

enum Text {
    Ours(Source),
    Custom(Arc<EntryPoint>),
}

/// A shader that is compiled when a submission first needs it.
pub struct Pipeline {
    pub name: &'static str,
    unchecked: bool,
    text: Text,
    pub interface: Arc<Interface>,
    compiled: OnceLock<Result<wgpu::ComputePipeline>>,
    building: Mutex<()>,
}

impl Pipeline {
    pub fn wgsl(&self) -> String {
        match &self.text {
            Text::Ours(source) => source.render(),
            Text::Custom(entry) => entry.source.to_string(),
        }
    }

    fn custom_entry(&self) -> Option<&EntryPoint> {
        if let Text::Custom(entry) = &self.text { Some(entry) } else { None }
    }

    /// Once [`Self::build_all`] has succeeded for it.
    pub fn built(&self) -> &wgpu::ComputePipeline {
        self.compiled.get().and_then(|compiled| compiled.as_ref().ok()).expect("it was built")
    }

    pub fn is_new(&self) -> bool {
        self.compiled.get().is_none()
    }

    pub fn build_all<'a>(
        gpu: &Gpu,
        mut pipelines: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<()> {
        Self::compile_together(
            gpu,
            pipelines.clone().filter(|pipeline| pipeline.is_new()).collect(),
        );
        // Only a lack of memory leaves one new.
        let refused = || Err(device::out_of_memory());
        pipelines.try_for_each(|pipeline| {
            let compiled = pipeline.compiled.get();
            compiled.map_or_else(refused, |own| own.as_ref().map(drop).map_err(Clone::clone))
        })
    }

    /// A lack of memory says nothing of the shader, so its next use tries again.
    fn build(&self, gpu: &Gpu) {
        let _turn = self.building.lock();
        if self.is_new() {
            match self.compile(gpu) {
                Err(Error::OutOfMemory { .. }) => {}
                outcome => _ = self.compiled.set(outcome),
            }
        }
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
                pipeline.build(gpu);
            }
        };
        // Even one shader gets a thread: compilers recurse, and the caller's stack may be small.
        std::thread::scope(|scope| {
            let start =
                |_| std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work);
            let threads = (0..new.len().min(cores.map_or(1, NonZero::get))).flat_map(start);
            // A scope does not wait for thread-local destructors, and NVIDIA's deadlock if a device
            // closes while they run.
            for thread in Vec::from_iter(threads) {
                thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            }
        });
    }

    fn compile(&self, gpu: &Gpu) -> Result<wgpu::ComputePipeline> {
        let (start, mut messages) = (std::time::Instant::now(), Vec::new());
        let compiled = gpu.link.guarded(|| {
            #[cfg(test)]
            gpu.interfere();
            let module = self.module(gpu);
            messages = pollster::block_on(module.get_compilation_info()).messages;
            self.link(gpu, &module)
        });
        if (gpu.pipelines_compiled.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two() {
            exit::go_first();
        }
        gpu.disk_cache.iter().for_each(|cache| cache.note_change());
        log::debug!("compiled {} in {:?}", self.name, start.elapsed());
        compiled.map_err(|error| match (error, messages.first()) {
            // The error scope says only that the shader is invalid.
            (Error::Kernel { .. }, Some(first)) => Error::Kernel { reason: first.message.clone() },
            (error, _) => error,
        })
    }

    fn module(&self, gpu: &Gpu) -> wgpu::ShaderModule {
        let label = Some(self.custom_entry().map_or(self.name, |entry| &entry.shader));
        let source = wgpu::ShaderSource::Wgsl(self.wgsl().into());
        let descriptor = wgpu::ShaderModuleDescriptor { label, source };
        if self.unchecked {
            let checks = wgpu::ShaderRuntimeChecks::unchecked();
            // SAFETY: the shader has promised, through `Shader::is_unchecked`, all that the checks
            // would enforce, and says there why it holds.
            unsafe { gpu.link.device.create_shader_module_trusted(descriptor, checks) }
        } else {
            gpu.link.device.create_shader_module(descriptor)
        }
    }

    fn link(&self, gpu: &Gpu, module: &wgpu::ShaderModule) -> wgpu::ComputePipeline {
        gpu.link.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(self.name),
            layout: Some(&self.interface.pipeline),
            module,
            entry_point: self.custom_entry().map(|entry| &*entry.name),
            // Each of our own kernels writes its workgroup memory before it reads it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: self.custom_entry().is_some(),
                ..Default::default()
            },
            cache: gpu.disk_cache.as_ref().and_then(|cache| cache.handle()),
        })
    }
}

/// A shader's type and hash.
pub type PipelineKey = (TypeId, u64);

/// A shader, and its pipeline.
type Entry = (Box<dyn Any + Send>, Arc<Pipeline>);

pub struct Pipelines {
    interfaces: FxHashMap<(usize, usize), Arc<Interface>>,
    recent: LruCache<PipelineKey, Entry, FxBuildHasher>,
    displaced: u64,
}

impl Pipelines {
    pub fn new() -> Self {
        Self {
            interfaces: FxHashMap::default(),
            recent: LruCache::with_hasher(MAX_PIPELINES, FxBuildHasher),
            displaced: 0,
        }
    }

    /// How many pipelines have made way for others.
    pub fn displaced(&self) -> u64 {
        self.displaced
    }

    /// The pipeline that had `key` when [`Self::displaced`] was as it is now.
    pub fn known(&mut self, key: &PipelineKey) -> Arc<Pipeline> {
        self.recent.get(key).expect("none has been displaced").1.clone()
    }

    pub fn interface(
        &mut self,
        device: &wgpu::Device,
        inputs: usize,
        outputs: usize,
    ) -> Arc<Interface> {
        let create = || Arc::new(Interface::ours(device, inputs, outputs));
        self.interfaces.entry((inputs, outputs)).or_insert_with(create).clone()
    }

    pub fn get<S: Shader>(
        &mut self,
        gpu: &Gpu,
        shader: S,
        interface: Arc<Interface>,
    ) -> Arc<Pipeline> {
        self.find(&shader).unwrap_or_else(|| {
            let source = shader.source().rounding_natively(gpu.capabilities.rounds_halves);
            let (name, unchecked, text) = (S::NAME, shader.is_unchecked(), Text::Ours(source));
            self.add(
                gpu,
                shader,
                Pipeline {
                    name,
                    unchecked,
                    text,
                    interface,
                    compiled: OnceLock::new(),
                    building: Mutex::new(()),
                },
            )
        })
    }

    pub fn custom(&mut self, gpu: &Gpu, entry: &Arc<EntryPoint>) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.find(entry) {
            return Ok(pipeline);
        }
        let pipeline = Pipeline {
            name: "custom",
            unchecked: false,
            text: Text::Custom(entry.clone()),
            interface: Arc::new(gpu.link.guarded(|| Interface::custom(&gpu.link.device, entry))?),
            compiled: OnceLock::new(),
            building: Mutex::new(()),
        };
        Ok(self.add(gpu, entry.clone(), pipeline))
    }

    fn find<S: Hash + Eq + 'static>(&mut self, shader: &S) -> Option<Arc<Pipeline>> {
        let (known, pipeline) = self.recent.get(&key(shader))?;
        (known.downcast_ref() == Some(shader)).then(|| pipeline.clone())
    }

    fn add(
        &mut self,
        gpu: &Gpu,
        shader: impl Hash + Send + 'static,
        pipeline: Pipeline,
    ) -> Arc<Pipeline> {
        let pipeline = Arc::new(pipeline);
        let displaced = self.recent.push(key(&shader), (Box::new(shader), pipeline.clone()));
        self.displaced += u64::from(displaced.is_some());
        gpu.live_pipelines.store(self.recent.len() as u64, Ordering::Relaxed);
        pipeline
    }
}

pub fn key<S: Hash + 'static>(shader: &S) -> PipelineKey {
    (TypeId::of::<S>(), FxBuildHasher.hash_one(shader))
}
