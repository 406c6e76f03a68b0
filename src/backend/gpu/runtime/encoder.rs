//! All that a kernel's launcher can do: allocate, dispatch, and ask what the device has.

use std::sync::Arc;

use super::adapter::Capabilities;
use super::buffer::GpuBuffer;
use super::context::Context;
use super::dispatch_cache::{CachedDispatches, Call, Recorder};
use super::pipeline::Pipeline;
use super::pipeline_cache;
use super::stream::Stream;
use crate::Result;
use crate::backend::gpu::shader::{Header, Shader};
use crate::backend::{Input, StepCache, Target};
use crate::ir::EntryPoint;

pub struct Encoder<'a> {
    stream: Stream<'a>,
    /// Of the current launcher, for as long as that only allocates and dispatches.
    recorder: Option<Recorder>,
    /// The estimated work of each dispatch of the current kernel.
    pub work: u64,
}

impl<'a> Encoder<'a> {
    /// Waits until no other pass is open.
    pub fn new(context: &'a Context) -> Self {
        Self { stream: Stream::new(context), recorder: None, work: 0 }
    }

    pub fn capabilities(&self) -> &'a Capabilities {
        &self.stream.context.capabilities
    }

    /// For any other work than allocating and dispatching. A launcher that calls this is not cached.
    pub fn stream(&mut self) -> &mut Stream<'a> {
        self.recorder = None;
        &mut self.stream
    }

    pub fn submissions(&self) -> usize {
        self.stream.submissions
    }

    /// Whether a kind of work on tensor cores passed its self-test, if that has run.
    pub fn self_test_result(&self, work: &str) -> Option<bool> {
        self.stream.state.self_tests.get(work).copied()
    }

    /// The buffer may still be read by a dispatch of this pass, which later dispatches wait for.
    pub fn allocate(&mut self, bytes: usize) -> Result<GpuBuffer> {
        let buffer = self.stream.allocate(bytes, || self.recorder = None)?;
        self.recorder.iter_mut().for_each(|recorder| recorder.add_temporary(&buffer));
        Ok(buffer)
    }

    /// Launches at least `workgroups`, which `workgroup_index` in `common.wgsl` numbers. Long work
    /// takes several dispatches.
    pub fn dispatch<S: Shader>(
        &mut self,
        shader: S,
        inputs: &[&GpuBuffer],
        outputs: &[&GpuBuffer],
        params: &S::Params,
        workgroups: usize,
    ) {
        let (key, mut recorder) = (pipeline_cache::key(&shader), self.recorder.take());
        let Some((layout, bind_group)) = self.stream.bind(inputs, outputs) else { return };
        let pipeline = self.stream.state.pipelines.get(shader, layout);
        for (first_workgroup, grid) in self.capabilities().budget.dispatches(workgroups, self.work)
        {
            let header = Header { zero: 0, first_workgroup, grid_width: grid.workgroups[0] };
            let params = header.followed_by(params);
            self.stream.enqueue(pipeline.clone(), bind_group.clone(), &params, grid);
            recorder =
                recorder.and_then(|own| own.with_dispatch(key, [inputs, outputs], params, grid));
        }
        self.recorder = recorder;
    }

    /// Runs `launch`, whose dispatches each do only `part` in `whole` of the kernel's work.
    pub fn with_share(&mut self, [part, whole]: [usize; 2], launch: impl FnOnce(&mut Self)) {
        let work = self.work;
        self.work = work.div_ceil(whole as u64).saturating_mul(part as u64);
        launch(self);
        self.work = work;
    }

    /// Compiles and binds a user's shader. Each buffer comes with the bytes to bind.
    pub fn bind_custom<'b>(
        &mut self,
        entry: &Arc<EntryPoint>,
        buffers: impl Iterator<Item = (&'b GpuBuffer, usize)>,
    ) -> Result<(Arc<Pipeline>, wgpu::BindGroup)> {
        let stream = self.stream();
        let device = &stream.context.device;
        let pipeline = stream.state.pipelines.custom(device, entry)?;
        stream.build(std::slice::from_ref(&pipeline))?;
        let buffers = buffers.map(|(buffer, bytes)| (&***buffer, Some(bytes)));
        let bind = || pipeline.layout.bind(&device.raw, &stream.state.params, buffers);
        device.guarded(bind).map(|bind_group| (pipeline, bind_group))
    }

    /// Repeats the dispatches in `cache` if they still apply. Otherwise it runs `launch`, and caches its own.
    pub fn cached(
        &mut self,
        (inputs, targets): (&[Input], &[Target]),
        cache: &mut StepCache,
        launch: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let call = Call::new(inputs, targets, self.stream.state.pipelines.evictions);
        if let Some(cached) =
            cache.as_mut().and_then(|cache| cache.downcast_mut::<CachedDispatches>())
            && cached.applies_to(&call)
        {
            self.stream.context.device.alive()?;
            return cached.replay(&call, &mut self.stream);
        }
        self.recorder = Some(Recorder::new(&call));
        let outcome = launch(self);
        if let (Some(recorder), Ok(())) = (self.recorder.take(), &outcome) {
            *cache = Some(Box::new(recorder.cached));
        }
        outcome
    }

    /// Runs the pass so far, and waits for the first `count` values of `buffer`.
    pub fn read_floats(&mut self, buffer: &GpuBuffer, count: usize) -> Result<Vec<f32>> {
        self.stream().build_and_submit()?;
        self.stream.context.read(buffer, count)
    }
}
