//! Compiling shaders into pipelines.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::bind_groups::BindLayout;
use super::device::{self, Device};
use super::disk_cache::DiskCache;
use super::tensor_cores::naga_patches;
use crate::backend::gpu::shader::Source;
use crate::ir::EntryPoint;
use crate::platform::{self, Instant, bf16, exit, threads};
use crate::warning::warn;
use crate::{Error, Result};

/// A pipeline's WGSL. Ours is compiled without naga's run-time checks if `is_unchecked`.
pub enum Text {
    Ours { source: Source, is_unchecked: bool },
    Custom(Arc<EntryPoint>),
    Plain(&'static str),
}

/// A shader that is compiled when a submission first needs it.
pub struct Pipeline {
    pub name: &'static str,
    text: Text,
    pub layout: Arc<BindLayout>,
    compiled: OnceLock<Result<wgpu::ComputePipeline>>,
    building: Mutex<()>,
}

impl Pipeline {
    pub fn new(name: &'static str, text: Text, layout: Arc<BindLayout>) -> Self {
        Self { name, text, layout, compiled: OnceLock::new(), building: Mutex::new(()) }
    }

    pub fn wgsl(&self) -> String {
        match &self.text {
            Text::Ours { source, .. } => source.render(),
            Text::Custom(entry) => entry.source.to_string(),
            Text::Plain(wgsl) => wgsl.to_string(),
        }
    }

    fn custom_entry(&self) -> Option<&EntryPoint> {
        if let Text::Custom(entry) = &self.text { Some(entry) } else { None }
    }

    /// Once [`Compiler::build_all`] has succeeded for it.
    pub fn built(&self) -> &wgpu::ComputePipeline {
        self.compiled.get().and_then(|compiled| compiled.as_ref().ok()).expect("it was built")
    }

    pub fn is_new(&self) -> bool {
        self.compiled.get().is_none()
    }
}

/// Runs at the start of one compilation, inside its error scopes.
#[cfg(test)]
pub type Interference = Box<dyn FnOnce(&Device) + Send>;

pub struct Compiler {
    device: Arc<Device>,
    pub disk_cache: Option<DiskCache>,
    pub compilations: AtomicU64,
    #[cfg(test)]
    pub interference: Mutex<Vec<Interference>>,
}

impl Compiler {
    pub fn new(device: &Arc<Device>) -> Self {
        Self {
            device: device.clone(),
            disk_cache: DiskCache::open(device),
            compilations: 0.into(),
            #[cfg(test)]
            interference: Mutex::default(),
        }
    }

    pub fn build_all<'a>(
        &self,
        mut pipelines: impl Iterator<Item = &'a Pipeline> + Clone,
    ) -> Result<()> {
        self.compile_together(pipelines.clone().filter(|pipeline| pipeline.is_new()).collect());
        // Only a lack of memory leaves one new.
        let refused = || Err(device::out_of_memory());
        pipelines.try_for_each(|pipeline| {
            let compiled = pipeline.compiled.get();
            compiled.map_or_else(refused, |own| own.as_ref().map(drop).map_err(Clone::clone))
        })
    }

    /// A lack of memory says nothing of the shader, so its next use tries again.
    fn build(&self, pipeline: &Pipeline) {
        let _building = pipeline.building.lock();
        if pipeline.is_new() {
            match self.compile(pipeline) {
                Err(Error::OutOfMemory { .. }) => {}
                outcome => _ = pipeline.compiled.set(outcome),
            }
        }
    }

    /// In parallel, since a driver can take a second over one.
    fn compile_together(&self, mut new: Vec<&Pipeline>) {
        if new.is_empty() {
            return;
        }
        new.sort_by_key(|&pipeline| std::ptr::from_ref(pipeline));
        new.dedup_by_key(|pipeline| std::ptr::from_ref(*pipeline));
        threads::parallel_for_deep(new.len(), &|index| self.build(new[index]));
    }

    fn compile(&self, pipeline: &Pipeline) -> Result<wgpu::ComputePipeline> {
        let (start, mut messages) = (Instant::now(), Vec::new());
        let compiled = self.device.guarded(|| {
            #[cfg(test)]
            {
                let next = self.interference.lock().pop();
                next.into_iter().for_each(|interference| interference(&self.device));
            }
            let module = self.module(pipeline);
            messages.extend(
                platform::block_on(module.get_compilation_info())
                    .into_iter()
                    .flat_map(|info| info.messages),
            );
            self.link(pipeline, &module)
        });
        if (self.compilations.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two() {
            exit::register_handler();
        }
        self.disk_cache.iter().for_each(|cache| cache.note_change());
        log::debug!("compiled {} in {:?}", pipeline.name, start.elapsed());
        compiled.map_err(|error| match (error, messages.first()) {
            // The error scope says only that the shader is invalid.
            (Error::Kernel { .. }, Some(first)) => Error::Kernel { reason: first.message.clone() },
            (error, _) => error,
        })
    }

    fn module(&self, pipeline: &Pipeline) -> wgpu::ShaderModule {
        let label = Some(pipeline.custom_entry().map_or(pipeline.name, |entry| &entry.shader));
        let wgsl = pipeline.wgsl();
        dump(pipeline.name, &wgsl);
        if platform::gpu::MAY_HAVE_TENSOR_CORES
            && let Text::Ours { is_unchecked, .. } = pipeline.text
            && let Some(module) =
                naga_patches::patched(&wgsl, self.device.raw.adapter_info().vendor)
        {
            if naga_patches::wants_bf16(&wgsl) {
                let bindings = &pipeline.layout.bindings;
                // SAFETY: as below. Only a device from `bf16::open` is given such a shader.
                return unsafe {
                    bf16::create_module(&self.device.raw, label, &module, bindings, is_unchecked)
                };
            }
            use wgpu::ShaderRuntimeChecks as Checks;
            let checks = if is_unchecked { Checks::unchecked() } else { Checks::checked() };
            // SAFETY: as below.
            return unsafe { self.device.core.create_module(label, module, checks) };
        }
        let source = wgpu::ShaderSource::Wgsl(wgsl.into());
        let descriptor = wgpu::ShaderModuleDescriptor { label, source };
        if let Text::Ours { is_unchecked: true, .. } = pipeline.text {
            let checks = wgpu::ShaderRuntimeChecks::unchecked();
            // SAFETY: the shader has promised, through `Shader::is_unchecked`, all that the checks
            // would enforce, and says there why it holds.
            unsafe { self.device.raw.create_shader_module_trusted(descriptor, checks) }
        } else {
            self.device.raw.create_shader_module(descriptor)
        }
    }

    fn link(&self, pipeline: &Pipeline, module: &wgpu::ShaderModule) -> wgpu::ComputePipeline {
        self.device.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(pipeline.name),
            layout: Some(&pipeline.layout.pipeline),
            module,
            entry_point: pipeline.custom_entry().map(|entry| &*entry.name),
            // Each of our own kernels writes its workgroup memory before it reads it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: pipeline.custom_entry().is_some(),
                ..Default::default()
            },
            cache: self.disk_cache.as_ref().and_then(|cache| cache.handle()),
        })
    }
}

/// Writes a shader into the folder that `TAPEGRAD_DUMP_SHADERS` names, before a driver can crash on it.
fn dump(name: &str, wgsl: &str) {
    let Some(folder) = std::env::var_os("TAPEGRAD_DUMP_SHADERS").filter(|own| !own.is_empty())
    else {
        return;
    };
    let file = format!("{}-{:08x}.wgsl", name.replace(' ', "_"), crc32fast::hash(wgsl.as_bytes()));
    let path = std::path::Path::new(&folder).join(file);
    if let Err(error) = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, wgsl))
    {
        warn(format_args!("cannot write {}: {error}", path.display()));
    }
}
