//! Collecting the dispatches of one compute pass.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use lru::LruCache;
use parking_lot::MutexGuard;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use wgpu::BufferUsages;

use super::adapter::Capabilities;
use super::bind_layout::Interface;
use super::dispatch_cache::{Call, Draft, Recipe};
use super::pipelines::{self, Pipeline, Pipelines};
use super::submitter::Batch;
use super::{Gpu, Memory, exit, kernels};
use crate::backend::gpu::shader::{Params, Shader};
use crate::backend::{Buffer, Input, Memo, Pass, Target, Timing};
use crate::ir::{Kernel, MAX_PARAMS_BYTES, MAX_WORKGROUPS};
use crate::{Error, Result};

/// One uniform buffer holds the parameters of all dispatches of a submission.
const PARAMS_BYTES: usize = 1 << 20;
const MAX_BIND_GROUPS: NonZero<usize> = NonZero::new(1 << 14).unwrap();
/// wgpu loses the device if it runs out of memory to stage uploads in, so they go in pieces.
const MAX_STAGED_BYTES: usize = 64 << 20;

pub type Binding = (Arc<Interface>, Arc<wgpu::BindGroup>);

/// What lasts from one pass to the next.
pub struct State {
    pub pipelines: Pipelines,
    /// By the number of inputs and the ids of all buffers.
    bind_groups: LruCache<(usize, SmallVec<[u64; 8]>), Binding, FxBuildHasher>,
    evictions_seen: u64,
    pub params: wgpu::Buffer,
    staged_bytes: usize,
    /// The dispatches of the last submission, which the next is likely to have too.
    usual_dispatches: usize,
    /// Whether each kind of work on tensor cores passed its trial, once it has had one.
    pub trusted: FxHashMap<&'static str, bool>,
}

impl State {
    pub fn new(device: &wgpu::Device) -> Self {
        Self {
            pipelines: Pipelines::new(),
            bind_groups: LruCache::with_hasher(MAX_BIND_GROUPS, FxBuildHasher),
            evictions_seen: 0,
            params: device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("params"),
                size: (PARAMS_BYTES + MAX_PARAMS_BYTES) as u64,
                usage: BufferUsages::UNIFORM | BufferUsages::COPY_DST,
                mapped_at_creation: false,
            }),
            staged_bytes: 0,
            usual_dispatches: 0,
            trusted: FxHashMap::default(),
        }
    }

    /// A cached bind group keeps its buffers alive.
    pub fn forget_bind_groups(&mut self) {
        exit::visit(|| self.bind_groups.clear());
    }
}

pub struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    /// Which call of [`Pass::run`] it belongs to.
    pub call: usize,
    bind_group: Arc<wgpu::BindGroup>,
    params_offset: u32,
    workgroups: [u32; 3],
}

impl Dispatch {
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        let [x, y, z] = self.workgroups;
        pass.set_pipeline(self.pipeline.built());
        pass.set_bind_group(0, &*self.bind_group, &[self.params_offset]);
        pass.dispatch_workgroups(x, y, z);
    }
}

pub struct GpuPass<'a> {
    pub gpu: &'a Gpu,
    pub state: MutexGuard<'a, State>,
    /// The pool's mark from its start. Its dispatches may use any buffer that was returned since.
    start: u64,
    dispatches: Vec<Dispatch>,
    params: Vec<u32>,
    failure: Option<Error>,
    /// Of the current call, for as long as that only leases and dispatches.
    draft: Option<Draft>,
    calls: usize,
    submissions: usize,
    pub timings: Option<Vec<Timing>>,
}

impl<'a> GpuPass<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        Self {
            gpu,
            state: gpu.state.lock(),
            start: gpu.pool.mark(),
            dispatches: Vec::new(),
            params: Vec::new(),
            failure: None,
            draft: None,
            calls: 0,
            submissions: 0,
            timings: None,
        }
    }

    pub fn capabilities(&self) -> &'a Capabilities {
        &self.gpu.capabilities
    }

    /// The buffer may still be read by a dispatch of this pass, which later dispatches wait for.
    pub fn lease(&mut self, bytes: usize) -> Result<Memory> {
        let gpu = self.gpu;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let create = |size| gpu.create_buffer(size, usage);
        // The pool may free buffers as it leases.
        match exit::visit(|| gpu.pool.lease(bytes, create)) {
            Err(Error::OutOfMemory { .. }) => {
                self.submit();
                gpu.reclaim(Some(&mut self.state))?;
                exit::visit(|| gpu.pool.lease_afresh(bytes, create))
            }
            leased => leased.inspect(|memory| {
                self.draft.iter_mut().for_each(|draft| draft.note_lease(memory));
            }),
        }
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<Memory> {
        // A write runs before the next submission, whose dispatches may read the same buffer.
        self.submit();
        self.gpu.courier.deliver();
        let (gpu, memory) = (self.gpu, self.lease(bytes.len())?);
        for (index, piece) in bytes.chunks(MAX_STAGED_BYTES).enumerate() {
            let (offset, (words, tail)) = (index * MAX_STAGED_BYTES, piece.as_chunks::<4>());
            gpu.link.guarded(|| {
                gpu.link.queue.write_buffer(&memory, offset as u64, words.as_flattened());
                if !tail.is_empty() {
                    let padded: [u8; 4] =
                        std::array::from_fn(|i| tail.get(i).copied().unwrap_or(0));
                    gpu.link.queue.write_buffer(
                        &memory,
                        (offset + 4 * words.len()) as u64,
                        &padded,
                    );
                }
            })?;
            self.state.staged_bytes += piece.len();
            if self.state.staged_bytes >= MAX_STAGED_BYTES {
                self.post(Batch::default())?;
                gpu.courier.deliver();
            }
        }
        Ok(memory)
    }

    /// Launches at least `groups` workgroups, which `group_index` in `common.wgsl` numbers.
    pub fn dispatch(
        &mut self,
        shader: impl Shader,
        inputs: &[&Memory],
        outputs: &[&Memory],
        params: &Params,
        groups: usize,
    ) {
        let (key, draft) = (pipelines::key(&shader), self.draft.take());
        let Some((interface, bind_group)) = self.bind(inputs, outputs) else { return };
        let pipeline = self.state.pipelines.get(self.gpu, shader, interface);
        self.enqueue(pipeline, bind_group, params, grid(groups));
        self.draft =
            draft.and_then(|draft| draft.with_dispatch(key, [inputs, outputs], params, groups));
    }

    pub fn enqueue(
        &mut self,
        pipeline: Arc<Pipeline>,
        bind_group: Arc<wgpu::BindGroup>,
        params: &Params,
        workgroups: [usize; 3],
    ) {
        self.draft = None;
        if 4 * self.params.len() >= PARAMS_BYTES {
            self.submit();
        }
        let alignment = self.gpu.capabilities.params_alignment / 4;
        if self.dispatches.is_empty() {
            self.dispatches.reserve(self.state.usual_dispatches);
            self.params.reserve(2 * alignment * self.state.usual_dispatches);
        }
        self.dispatches.push(Dispatch {
            bind_group,
            pipeline,
            call: self.calls,
            params_offset: 4 * self.params.len() as u32,
            workgroups: workgroups.map(|count| count as u32),
        });
        self.params.extend_from_slice(params.as_words());
        self.params.resize(self.params.len().next_multiple_of(alignment), 0);
    }

    /// A failure is kept for [`Pass::finish`].
    pub fn bind(&mut self, inputs: &[&Memory], outputs: &[&Memory]) -> Option<Binding> {
        let (gpu, state) = (self.gpu, &mut *self.state);
        let buffers = || inputs.iter().chain(outputs);
        let key = (inputs.len(), buffers().map(|memory| memory.id).collect());
        let create = || {
            let interface =
                state.pipelines.interface(&gpu.link.device, inputs.len(), outputs.len());
            let bind_group = interface.bind(
                &gpu.link.device,
                &state.params,
                buffers().map(|memory| (&***memory, None)),
            );
            (interface, Arc::new(bind_group))
        };
        let bound = state.bind_groups.try_get_or_insert(key, || gpu.link.guarded(create));
        bound.cloned().map_err(|error| self.failure.get_or_insert(error)).ok()
    }

    /// Compiles `pipelines`. That can take seconds, so other threads may run passes meanwhile.
    pub fn build(&mut self, pipelines: &[Arc<Pipeline>]) -> Result<()> {
        let (gpu, start) = (self.gpu, self.start);
        let build = || Pipeline::build_all(gpu, pipelines.iter().map(|pipeline| &**pipeline));
        if !pipelines.iter().any(|pipeline| pipeline.is_new()) {
            return build();
        }
        self.draft = None;
        gpu.pool.withhold(start);
        let mut outcome = MutexGuard::unlocked(&mut self.state, build);
        if let Err(Error::OutOfMemory { .. }) = outcome {
            outcome = gpu.reclaim(Some(&mut self.state)).and_then(|()| build());
        }
        gpu.pool.release(start);
        outcome
    }

    /// [`Self::try_submit`], between kernels: other threads may run while its shaders compile.
    pub fn build_and_submit(&mut self) -> Result<()> {
        let all = self.dispatches.iter().map(|dispatch| &dispatch.pipeline);
        let new = Vec::from_iter(all.filter(|pipeline| pipeline.is_new()).cloned());
        let outcome = self.failure.clone().map_or_else(|| self.build(&new), Err);
        if outcome.is_err() {
            (self.dispatches, self.params) = Default::default();
        }
        outcome.and_then(|()| self.try_submit())
    }

    /// [`Self::build_and_submit`], for work whose failure is that of the whole pass.
    pub fn submit_all(&mut self) -> Result<()> {
        self.build_and_submit().inspect_err(|error| _ = self.failure.get_or_insert(error.clone()))
    }

    /// Submits the dispatches so far. A failure is kept for [`Pass::finish`].
    fn submit(&mut self) {
        if let Err(error) = self.try_submit() {
            self.failure.get_or_insert(error);
        }
    }

    fn try_submit(&mut self) -> Result<()> {
        self.draft = None;
        let (dispatches, params) =
            (std::mem::take(&mut self.dispatches), std::mem::take(&mut self.params));
        // After a failure the pass has no use, and it must not overwrite anything.
        self.failure.clone().map_or(Ok(()), Err)?;
        if dispatches.is_empty() {
            return Ok(());
        }
        let gpu = self.gpu;
        Pipeline::build_all(gpu, dispatches.iter().map(|dispatch| &*dispatch.pipeline))?;
        self.submissions += 1;
        self.state.usual_dispatches = dispatches.len();
        gpu.dispatches.fetch_add(dispatches.len() as u64, Ordering::Relaxed);
        let Some(timings) = &mut self.timings else {
            return self.post(Batch { dispatches, params });
        };
        gpu.courier.deliver();
        gpu.link.guarded(|| {
            gpu.link.queue.write_buffer(&self.state.params, 0, bytemuck::cast_slice(&params))
        })?;
        gpu.run_timed(&dispatches, timings)
    }

    fn post(&mut self, batch: Batch) -> Result<()> {
        self.gpu.courier.post(batch);
        let (state, evictions) = (&mut *self.state, self.gpu.pool.evictions());
        if evictions != state.evictions_seen {
            state.forget_bind_groups();
            state.evictions_seen = evictions;
        }
        state.staged_bytes = 0;
        self.gpu.disk_cache.iter().for_each(|cache| cache.save_if_due());
        self.gpu.link.alive()
    }
}

pub fn grid(groups: usize) -> [usize; 3] {
    let rows = groups.div_ceil(MAX_WORKGROUPS);
    [groups.div_ceil(rows), rows, 1]
}

impl Pass for GpuPass<'_> {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Arc::new(self.lease(bytes)?))
    }

    fn run(&mut self, kernel: &Kernel, inputs: &[Input], targets: &mut [Target]) -> Result<()> {
        // A broadcast view can have more positions than any buffer, and than a kernel can count.
        // A map counts only its outputs' positions.
        let counted = if matches!(kernel, Kernel::Map(_)) { &[] } else { inputs };
        let outcome = match counted.iter().find(|input| input.layout.count() > i32::MAX as usize) {
            Some(view) => {
                let bytes = (view.layout.count() * view.dtype.size()) as u64;
                Err(Error::TooLarge { bytes, limit: self.gpu.pool.limit() })
            }
            None => {
                self.gpu.link.alive().and_then(|()| kernels::encode(self, kernel, inputs, targets))
            }
        };
        self.calls += 1;
        outcome
    }

    fn run_again(
        &mut self,
        kernel: &Kernel,
        inputs: &[Input],
        targets: &mut [Target],
        memo: &mut Memo,
    ) -> Result<()> {
        let call = Call::new(inputs, targets);
        if let Some(recipe) = memo.as_mut().and_then(|memo| memo.downcast_mut::<Recipe>())
            && recipe.suits(&call, self)
        {
            let outcome = self.gpu.link.alive().and_then(|()| recipe.follow(&call, self));
            self.calls += 1;
            return outcome;
        }
        self.draft = Some(Draft::new(&call, self));
        drop(call);
        let outcome = self.run(kernel, inputs, targets);
        if let (Some(draft), Ok(())) = (self.draft.take(), &outcome) {
            *memo = Some(Box::new(draft.recipe));
        }
        outcome
    }

    fn submissions(&self) -> usize {
        self.submissions
    }

    fn finish(&mut self) -> Result<()> {
        self.submit_all()
    }

    fn timings(&mut self) -> Vec<Timing> {
        self.timings.take().unwrap_or_default()
    }
}
