//! The dispatches that a step of a plan came to, kept so that its next run need not choose its route,
//! wire its programs and name its shaders again.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::Memory;
use super::pass::{GpuPass, grid};
use super::pipelines::PipelineKey;
use crate::Result;
use crate::backend::gpu::shader::Params;
use crate::backend::{Input, Source, Target};
use crate::ir::Scalar;

/// It numbers the buffers of a call: its inputs', its outputs', and then those that it leases.
pub struct Recipe {
    /// What the dispatches may depend on, beside the plan.
    inputs: Vec<(usize, Option<Scalar>)>,
    capacities: Vec<u64>,
    /// Pairs of inputs that had one buffer, and so may share a binding.
    aliases: Vec<[usize; 2]>,
    /// Its pipelines are in the cache while this count stands.
    displaced_pipelines: u64,
    /// The bytes of each lease.
    leases: Vec<usize>,
    dispatches: Vec<Noted>,
}

struct Noted {
    pipeline: PipelineKey,
    buffers: SmallVec<[usize; 8]>,
    input_count: usize,
    params: Params,
    groups: usize,
    /// The latest, which must not keep its buffers alive, and their ids.
    bind_group: Weak<wgpu::BindGroup>,
    bound: SmallVec<[u64; 8]>,
}

/// A recipe that is being written.
pub struct Draft {
    pub recipe: Recipe,
    /// Of the buffers, by their numbers.
    ids: Vec<u64>,
}

pub struct Call<'a> {
    inputs: &'a [Input<'a>],
    buffers: SmallVec<[&'a Memory; 16]>,
}

impl<'a> Call<'a> {
    pub fn new(inputs: &'a [Input], targets: &'a [Target]) -> Self {
        let mut buffers = SmallVec::new();
        for input in inputs {
            if let Source::Buffer(buffer) = &input.source {
                buffers.push(super::memory(buffer));
            }
        }
        targets.iter().for_each(|target| buffers.push(super::memory(&target.buffer)));
        Self { inputs, buffers }
    }

    fn offsets_and_constants(&self) -> impl Iterator<Item = (usize, Option<Scalar>)> {
        self.inputs.iter().map(|input| match input.source {
            Source::Constant(value) => (input.layout.offset, Some(value)),
            _ => (input.layout.offset, None),
        })
    }

    fn capacities(&self) -> impl Iterator<Item = u64> {
        self.buffers.iter().map(|memory| memory.capacity)
    }
}

impl Draft {
    pub fn new(call: &Call, pass: &GpuPass) -> Self {
        let ids = Vec::from_iter(call.buffers.iter().map(|memory| memory.id));
        let alias = |own: usize| Some([own, ids[..own].iter().position(|&id| id == ids[own])?]);
        let recipe = Recipe {
            inputs: call.offsets_and_constants().collect(),
            capacities: call.capacities().collect(),
            aliases: (0..ids.len()).filter_map(alias).collect(),
            displaced_pipelines: pass.state.pipelines.displaced(),
            leases: Vec::new(),
            dispatches: Vec::new(),
        };
        Self { recipe, ids }
    }

    pub fn note_lease(&mut self, memory: &Memory) {
        if !self.ids.contains(&memory.id) {
            self.ids.push(memory.id);
            self.recipe.leases.push(memory.capacity as usize);
        }
    }

    /// `None` if the dispatch binds a buffer that is not the call's.
    pub fn with_dispatch(
        mut self,
        pipeline: PipelineKey,
        [inputs, outputs]: [&[&Memory]; 2],
        params: &Params,
        groups: usize,
    ) -> Option<Self> {
        let number = |memory: &&Memory| self.ids.iter().position(|&id| id == memory.id);
        let buffers = inputs.iter().chain(outputs).map(number).collect::<Option<_>>()?;
        let (input_count, params) = (inputs.len(), params.clone());
        let (bind_group, bound) = (Weak::new(), SmallVec::new());
        let noted = Noted { pipeline, buffers, input_count, params, groups, bind_group, bound };
        self.recipe.dispatches.push(noted);
        Some(self)
    }
}

impl Recipe {
    pub fn suits(&self, call: &Call, pass: &GpuPass) -> bool {
        self.displaced_pipelines == pass.state.pipelines.displaced()
            && call.offsets_and_constants().eq(self.inputs.iter().copied())
            && call.capacities().eq(self.capacities.iter().copied())
            && self.aliases.iter().all(|&[a, b]| call.buffers[a].id == call.buffers[b].id)
    }

    pub fn follow(&mut self, call: &Call, pass: &mut GpuPass) -> Result<()> {
        let mut leases = SmallVec::<[Memory; 4]>::new();
        for &bytes in &self.leases {
            leases.push(pass.lease(bytes)?);
        }
        let buffer = |&number: &usize| match number.checked_sub(call.buffers.len()) {
            Some(lease) => &leases[lease],
            None => call.buffers[number],
        };
        for noted in &mut self.dispatches {
            let Some(bind_group) = noted.bind(buffer, pass) else { continue };
            let pipeline = pass.state.pipelines.known(&noted.pipeline);
            pass.enqueue(pipeline, bind_group, &noted.params, grid(noted.groups));
        }
        Ok(())
    }
}

impl Noted {
    fn bind<'a>(
        &mut self,
        buffer: impl Fn(&usize) -> &'a Memory,
        pass: &mut GpuPass,
    ) -> Option<Arc<wgpu::BindGroup>> {
        let ids = || self.buffers.iter().map(|number| buffer(number).id);
        if ids().eq(self.bound.iter().copied())
            && let Some(bind_group) = self.bind_group.upgrade()
        {
            return Some(bind_group);
        }
        let buffers: SmallVec<[_; 16]> = self.buffers.iter().map(&buffer).collect();
        let (inputs, outputs) = buffers.split_at(self.input_count);
        let (_, bind_group) = pass.bind(inputs, outputs)?;
        (self.bind_group, self.bound) = (Arc::downgrade(&bind_group), ids().collect());
        Some(bind_group)
    }
}
