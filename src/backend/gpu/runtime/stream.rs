//! The dispatches of one pass, in order: collecting, compiling and submitting them, and the uploads
//! in between.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use wgpu::BufferUsages;

use super::batch::{Batch, Dispatch, Grid};
use super::bind_groups::Binding;
use super::buffer::GpuBuffer;
use super::context::{Context, PARAMS_BYTES, State};
use super::pipeline::Pipeline;
use crate::backend::Timing;
use crate::{Error, Result};

/// wgpu loses the device if it runs out of memory to stage uploads in, so they go in pieces.
const MAX_STAGED_BYTES: usize = 64 << 20;

pub struct Stream<'a> {
    pub context: &'a Context,
    pub state: MutexGuard<'a, State>,
    /// The pool's mark from its start. Its dispatches may use any buffer that was returned since.
    start: u64,
    dispatches: Vec<Dispatch>,
    params: Vec<u32>,
    failure: Option<Error>,
    /// The number of the `Pass::run` that is adding dispatches.
    pub call: usize,
    pub submissions: usize,
    pub timings: Option<Vec<Timing>>,
}

impl<'a> Stream<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            state: context.state.lock(),
            start: context.pool.mark(),
            dispatches: Vec::new(),
            params: Vec::new(),
            failure: None,
            call: 0,
            submissions: 0,
            timings: None,
        }
    }

    /// Out of memory, it calls `on_retry`, runs the work so far, frees idle buffers and tries again.
    pub fn allocate(&mut self, bytes: usize, on_retry: impl FnOnce()) -> Result<GpuBuffer> {
        let context = self.context;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let create = |size| context.device.create_buffer(size, usage).ok();
        // The pool may free buffers as it allocates.
        match context.device.in_driver(|| context.pool.allocate(bytes, create))? {
            Err(Error::OutOfMemory { .. }) => {
                on_retry();
                self.submit();
                context.reclaim(Some(&mut self.state))?;
                context.device.in_driver(|| context.pool.clear_and_allocate(bytes, create))?
            }
            outcome => outcome,
        }
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<GpuBuffer> {
        // A write runs before the next submission, whose dispatches may read the same buffer.
        self.submit();
        self.context.device.alive()?;
        self.context.submitter.flush();
        let (device, buffer) = (&self.context.device, self.allocate(bytes.len(), || ())?);
        for (index, piece) in bytes.chunks(MAX_STAGED_BYTES).enumerate() {
            let (offset, (words, tail)) = (index * MAX_STAGED_BYTES, piece.as_chunks::<4>());
            self.context.submitter.prepare_upload();
            device.guarded(|| {
                device.queue.write_buffer(&buffer, offset as u64, words.as_flattened());
                if !tail.is_empty() {
                    let padded = [0, 1, 2, 3].map(|i| tail.get(i).copied().unwrap_or(0));
                    device.queue.write_buffer(&buffer, (offset + 4 * words.len()) as u64, &padded);
                }
            })?;
            self.state.staged_bytes += piece.len();
            // An application's next submission would carry the write, and nothing tells us if that is killed.
            if self.state.staged_bytes >= MAX_STAGED_BYTES || device.is_lent {
                self.post(Batch::of_uploads())?;
                self.context.submitter.flush();
            }
        }
        Ok(buffer)
    }

    pub fn enqueue(
        &mut self,
        pipeline: Arc<Pipeline>,
        bind_group: Arc<wgpu::BindGroup>,
        params: &[u32],
        grid: Grid,
    ) {
        if 4 * self.params.len() >= PARAMS_BYTES {
            self.submit();
        }
        let alignment = self.context.capabilities.params_alignment / 4;
        if self.dispatches.is_empty() {
            self.dispatches.reserve(self.state.usual_dispatches);
            self.params.reserve(2 * alignment * self.state.usual_dispatches);
            self.params.resize(alignment, 0);
        }
        self.dispatches.push(Dispatch {
            bind_group,
            pipeline,
            call: self.call,
            params_offset: 4 * self.params.len() as u32,
            grid,
        });
        self.params.extend_from_slice(params);
        self.params.resize(self.params.len().next_multiple_of(alignment), 0);
    }

    /// A failure is kept for [`Self::submit_all`].
    pub fn bind(&mut self, inputs: &[&GpuBuffer], outputs: &[&GpuBuffer]) -> Option<Binding> {
        let State { bind_groups, params, .. } = &mut *self.state;
        let bound = bind_groups.get(&self.context.device, params, [inputs, outputs]);
        bound.map_err(|error| self.failure.get_or_insert(error)).ok()
    }

    /// Compiles `pipelines`. That can take seconds, so other threads may run passes meanwhile.
    pub fn build(&mut self, pipelines: &[Arc<Pipeline>]) -> Result<()> {
        let (context, start) = (self.context, self.start);
        let build = || context.compiler.build_all(pipelines.iter().map(|pipeline| &**pipeline));
        if !pipelines.iter().any(|pipeline| pipeline.is_new()) {
            return build();
        }
        context.pool.withhold(start);
        let mut outcome = MutexGuard::unlocked(&mut self.state, build);
        if let Err(Error::OutOfMemory { .. }) = outcome {
            outcome = context.reclaim(Some(&mut self.state)).and_then(|()| build());
        }
        context.pool.release(start);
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

    /// Submits the dispatches so far. A failure is kept for [`Self::submit_all`].
    fn submit(&mut self) {
        if let Err(error) = self.try_submit() {
            self.failure.get_or_insert(error);
        }
    }

    fn try_submit(&mut self) -> Result<()> {
        let (dispatches, params) =
            (std::mem::take(&mut self.dispatches), std::mem::take(&mut self.params));
        // After a failure the pass has no use, and it must not overwrite anything.
        self.failure.clone().map_or(Ok(()), Err)?;
        if dispatches.is_empty() {
            return Ok(());
        }
        let context = self.context;
        context.compiler.build_all(dispatches.iter().map(|dispatch| &*dispatch.pipeline))?;
        self.submissions += 1;
        self.state.usual_dispatches = dispatches.len();
        context.dispatches.fetch_add(dispatches.len() as u64, Ordering::Relaxed);
        let batch = Batch { dispatches, params };
        match &mut self.timings {
            Some(timings) => context.run_timed(batch, timings),
            None => self.post(batch),
        }
    }

    fn post(&mut self, batch: Batch) -> Result<()> {
        self.context.submitter.post(batch);
        let (state, evictions) = (&mut *self.state, self.context.pool.evictions());
        if evictions != state.pool_evictions_seen {
            self.context.device.in_driver(|| state.bind_groups.clear())?;
            state.pool_evictions_seen = evictions;
        }
        state.staged_bytes = 0;
        self.context.compiler.disk_cache.iter().for_each(|cache| cache.save_if_due());
        self.context.device.alive()
    }
}
