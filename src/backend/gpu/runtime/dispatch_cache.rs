//! Each step of a plan caches its dispatches, so that its next run skips its launcher: the choice of
//! a kernel, the binding of programs and the hashing of shaders.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::batch::Grid;
use super::buffer::{GpuBuffer, gpu_buffer};
use super::pipeline_cache::PipelineKey;
use super::stream::Stream;
use crate::Result;
use crate::backend::{Input, Source, Target};
use crate::ir::Scalar;

/// Buffers are known by their numbers: the call's inputs, its outputs, and then its temporaries.
pub struct CachedDispatches {
    /// What the dispatches may depend on, beside the plan.
    inputs: Vec<(usize, Option<Scalar>)>,
    capacities: Vec<u64>,
    /// Pairs of inputs that had one buffer, and so may share a binding.
    aliases: Vec<[usize; 2]>,
    /// Its pipelines are in the cache while this count stays the same.
    pipeline_evictions: u64,
    /// The bytes of each temporary buffer.
    temporaries: Vec<usize>,
    dispatches: Vec<CachedDispatch>,
}

struct CachedDispatch {
    pipeline: PipelineKey,
    buffers: SmallVec<[usize; 8]>,
    input_count: usize,
    params: Vec<u32>,
    grid: Grid,
    /// The last one used, and the ids of its buffers. It must not keep them alive.
    bind_group: Weak<wgpu::BindGroup>,
    bound: SmallVec<[u64; 8]>,
}

/// Records what a launcher does.
pub struct Recorder {
    pub cached: CachedDispatches,
    /// Of the buffers, by their numbers.
    ids: Vec<u64>,
}

/// The arguments of one run of a step.
pub struct Call<'a> {
    inputs: &'a [Input<'a>],
    buffers: SmallVec<[&'a GpuBuffer; 16]>,
    pipeline_evictions: u64,
}

impl<'a> Call<'a> {
    pub fn new(inputs: &'a [Input], targets: &'a [Target], pipeline_evictions: u64) -> Self {
        let mut buffers = SmallVec::new();
        for input in inputs {
            if let Source::Buffer(buffer) = &input.source {
                buffers.push(gpu_buffer(buffer));
            }
        }
        targets.iter().for_each(|target| buffers.push(gpu_buffer(&target.buffer)));
        Self { inputs, buffers, pipeline_evictions }
    }

    fn offsets_and_constants(&self) -> impl Iterator<Item = (usize, Option<Scalar>)> {
        self.inputs.iter().map(|input| match input.source {
            Source::Constant(value) => (input.layout.offset, Some(value)),
            _ => (input.layout.offset, None),
        })
    }

    fn capacities(&self) -> impl Iterator<Item = u64> {
        self.buffers.iter().map(|buffer| buffer.capacity)
    }
}

impl Recorder {
    pub fn new(call: &Call) -> Self {
        let ids = Vec::from_iter(call.buffers.iter().map(|buffer| buffer.id));
        let alias = |own: usize| Some([own, ids[..own].iter().position(|&id| id == ids[own])?]);
        let cached = CachedDispatches {
            inputs: call.offsets_and_constants().collect(),
            capacities: call.capacities().collect(),
            aliases: (0..ids.len()).filter_map(alias).collect(),
            pipeline_evictions: call.pipeline_evictions,
            temporaries: Vec::new(),
            dispatches: Vec::new(),
        };
        Self { cached, ids }
    }

    pub fn add_temporary(&mut self, buffer: &GpuBuffer) {
        if !self.ids.contains(&buffer.id) {
            self.ids.push(buffer.id);
            self.cached.temporaries.push(buffer.capacity as usize);
        }
    }

    /// `None` if the dispatch binds a buffer that is not the call's.
    pub fn with_dispatch(
        mut self,
        pipeline: PipelineKey,
        [inputs, outputs]: [&[&GpuBuffer]; 2],
        params: Vec<u32>,
        grid: Grid,
    ) -> Option<Self> {
        let number = |buffer: &&GpuBuffer| self.ids.iter().position(|&id| id == buffer.id);
        let buffers = inputs.iter().chain(outputs).map(number).collect::<Option<_>>()?;
        let (input_count, bind_group, bound) = (inputs.len(), Weak::new(), SmallVec::new());
        let dispatch =
            CachedDispatch { pipeline, buffers, input_count, params, grid, bind_group, bound };
        self.cached.dispatches.push(dispatch);
        Some(self)
    }
}

impl CachedDispatches {
    pub fn applies_to(&self, call: &Call) -> bool {
        self.pipeline_evictions == call.pipeline_evictions
            && call.offsets_and_constants().eq(self.inputs.iter().copied())
            && call.capacities().eq(self.capacities.iter().copied())
            && self.aliases.iter().all(|&[a, b]| call.buffers[a].id == call.buffers[b].id)
    }

    pub fn replay(&mut self, call: &Call, stream: &mut Stream) -> Result<()> {
        let mut temporaries = SmallVec::<[GpuBuffer; 4]>::new();
        for &bytes in &self.temporaries {
            temporaries.push(stream.allocate(bytes, || ())?);
        }
        let buffer = |&number: &usize| match number.checked_sub(call.buffers.len()) {
            Some(index) => &temporaries[index],
            None => call.buffers[number],
        };
        for dispatch in &mut self.dispatches {
            let Some(bind_group) = dispatch.bind(buffer, stream) else { continue };
            let pipeline = stream.state.pipelines.known(&dispatch.pipeline);
            stream.enqueue(pipeline, bind_group, &dispatch.params, dispatch.grid);
        }
        Ok(())
    }
}

impl CachedDispatch {
    fn bind<'a>(
        &mut self,
        buffer: impl Fn(&usize) -> &'a GpuBuffer,
        stream: &mut Stream,
    ) -> Option<Arc<wgpu::BindGroup>> {
        let ids = || self.buffers.iter().map(|number| buffer(number).id);
        if ids().eq(self.bound.iter().copied())
            && let Some(bind_group) = self.bind_group.upgrade()
        {
            return Some(bind_group);
        }
        let buffers: SmallVec<[_; 16]> = self.buffers.iter().map(&buffer).collect();
        let (inputs, outputs) = buffers.split_at(self.input_count);
        let (_, bind_group) = stream.bind(inputs, outputs)?;
        (self.bind_group, self.bound) = (Arc::downgrade(&bind_group), ids().collect());
        Some(bind_group)
    }
}
