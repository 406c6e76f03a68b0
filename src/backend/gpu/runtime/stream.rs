//! The dispatches of one pass, in order: collecting, compiling and submitting them, and the uploads
//! in between.

use std::mem::take;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use wgpu::BufferUsages;

use super::batch::{Batch, Dispatch, Grid, Upload};
use super::bind_groups::Binding;
use super::buffer::GpuBuffer;
use super::context::{Context, PARAMS_BYTES, State};
use super::pipeline::Pipeline;
use super::readback::Prefetch;
use super::submitter::Submitter;
use crate::backend::Timing;
use crate::platform::HAS_THREADS;
use crate::{Error, Result};

/// wgpu loses the device if it runs out of memory to stage uploads in, so they go in pieces.
const MAX_STAGED_BYTES: usize = 64 << 20;
/// Each piece counts as at least this. It is a buffer of its own, so a thread that uploads without end must
/// submit them too, or it would leave ever more to one that reads.
const LEAST_STAGED_BYTES: usize = MAX_STAGED_BYTES / 64;

type HandOver = fn(&Submitter, Batch);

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
        // The write runs before the next batch, whose dispatches so far may read the same buffer.
        self.submit();
        self.context.device.alive()?;
        let (device, buffer) = (&self.context.device, self.allocate(bytes.len(), || ())?);
        for (index, piece) in bytes.chunks(MAX_STAGED_BYTES).enumerate() {
            let offset = (index * MAX_STAGED_BYTES) as u64;
            let size =
                NonZero::new(piece.len().next_multiple_of(4) as u64).expect("no piece is empty");
            let write = device.guarded(|| device.queue.write_buffer_with(&buffer, offset, size))?;
            let mut write = write.ok_or_else(|| device.lose("it refused an upload"))?;
            write.slice(..piece.len()).copy_from_slice(piece);
            write.slice(piece.len()..).fill(0);
            self.context.submitter.upload(Upload::new(write, device));
            self.state.staged_bytes += piece.len().max(LEAST_STAGED_BYTES);
            // An application's next submission would carry the write, and nothing tells us if that is killed.
            if self.state.staged_bytes >= MAX_STAGED_BYTES || device.is_lent {
                self.post(Batch::of_uploads(), Submitter::hold)?;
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

    /// Submits the dispatches so far, with a read of `buffer`. This thread does that, since the reader would
    /// otherwise wait for the other to wake.
    pub fn prefetch(&mut self, buffer: &GpuBuffer, bytes: usize) -> Option<Prefetch> {
        if self.timings.is_some() || !HAS_THREADS {
            return None;
        }
        self.submit_by(Submitter::hold);
        self.failure.is_none().then(|| self.context.prefetch(buffer, bytes))?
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
        outcome.and_then(|()| self.try_submit(Submitter::post))
    }

    /// [`Self::build_and_submit`], for work whose failure is that of the whole pass.
    pub fn submit_all(&mut self) -> Result<()> {
        self.build_and_submit().inspect_err(|error| _ = self.failure.get_or_insert(error.clone()))
    }

    /// Submits the dispatches so far. A failure is kept for [`Self::submit_all`].
    fn submit(&mut self) {
        self.submit_by(Submitter::post);
    }

    fn submit_by(&mut self, hand_over: HandOver) {
        if let Err(error) = self.try_submit(hand_over) {
            self.failure.get_or_insert(error);
        }
    }

    fn try_submit(&mut self, hand_over: HandOver) -> Result<()> {
        let (dispatches, params) = (take(&mut self.dispatches), take(&mut self.params));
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
        let batch = Batch { dispatches, params, uploads: Vec::new() };
        match &mut self.timings {
            Some(timings) => context.run_timed(batch, timings),
            None => self.post(batch, hand_over),
        }
    }

    fn post(&mut self, batch: Batch, hand_over: HandOver) -> Result<()> {
        hand_over(&self.context.submitter, batch);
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
