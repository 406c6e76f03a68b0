//! The pipelines in use, by their shaders' compile-time choices.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::bind_groups::BindLayout;
use super::device::Device;
use super::pipeline::{Pipeline, Text};
use crate::Result;
use crate::backend::gpu::shader::{Arithmetic, Shader};
use crate::ir::EntryPoint;

const MAX_PIPELINES: NonZero<usize> = NonZero::new(2048).unwrap();

/// A shader's type and hash.
pub type PipelineKey = (TypeId, u64);

/// A shader, and its pipeline.
type Entry = (Box<dyn Any + Send>, Arc<Pipeline>);

pub struct PipelineCache {
    recent: LruCache<PipelineKey, Entry, FxBuildHasher>,
    /// The length of `recent`, for readers that cannot wait for the open pass.
    pub len: Arc<AtomicU64>,
    pub evictions: u64,
    arithmetic: Arithmetic,
}

impl PipelineCache {
    pub fn new(arithmetic: Arithmetic) -> Self {
        let recent = LruCache::with_hasher(MAX_PIPELINES, FxBuildHasher);
        Self { recent, len: Arc::default(), evictions: 0, arithmetic }
    }

    /// The pipeline that had `key`, if `evictions` has not changed since.
    pub fn known(&mut self, key: &PipelineKey) -> Arc<Pipeline> {
        self.recent.get(key).expect("none has been evicted").1.clone()
    }

    pub fn get<S: Shader>(&mut self, shader: S, layout: Arc<BindLayout>) -> Arc<Pipeline> {
        self.find(&shader).unwrap_or_else(|| {
            let source = shader.source().with_params::<S::Params>().suited_to(self.arithmetic);
            let text = Text::Ours { source, is_unchecked: shader.is_unchecked() };
            self.add(shader, Pipeline::new(S::NAME, text, layout))
        })
    }

    pub fn custom(&mut self, device: &Device, entry: &Arc<EntryPoint>) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.find(entry) {
            return Ok(pipeline);
        }
        let layout = Arc::new(device.guarded(|| BindLayout::custom(&device.raw, entry))?);
        Ok(self.add(entry.clone(), Pipeline::new("custom", Text::Custom(entry.clone()), layout)))
    }

    fn find<S: Hash + Eq + 'static>(&mut self, shader: &S) -> Option<Arc<Pipeline>> {
        let (known, pipeline) = self.recent.get(&key(shader))?;
        (known.downcast_ref() == Some(shader)).then(|| pipeline.clone())
    }

    fn add(&mut self, shader: impl Hash + Send + 'static, pipeline: Pipeline) -> Arc<Pipeline> {
        let pipeline = Arc::new(pipeline);
        let evicted = self.recent.push(key(&shader), (Box::new(shader), pipeline.clone()));
        self.evictions += u64::from(evicted.is_some());
        self.len.store(self.recent.len() as u64, Ordering::Relaxed);
        pipeline
    }
}

pub fn key<S: Hash + 'static>(shader: &S) -> PipelineKey {
    (TypeId::of::<S>(), FxBuildHasher.hash_one(shader))
}
