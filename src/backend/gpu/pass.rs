//! Collecting dispatches, and submitting them as one compute pass.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::BufferUsages;

use super::adapter::Capabilities;
use super::pipelines::{Interface, PARAMS_WINDOW, Pipeline, Pipelines, Shader};
use super::{Gpu, Memory, kernels};
use crate::backend::{Buffer, Buffers, Input, Pass};
use crate::ir::{Kernel, Output};
use crate::{Error, Result};

/// One uniform buffer holds the parameters of all dispatches of a submission.
const PARAMS_BYTES: usize = 1 << 20;
const MAX_GROUPS_PER_DIMENSION: usize = 65_535;
const MAX_BIND_GROUPS: usize = 1 << 14;
/// The host may run this many submissions ahead of the device.
const MAX_IN_FLIGHT: usize = 3;
/// wgpu loses the device if it runs out of memory to stage uploads in, so they go in pieces.
const MAX_STAGED_BYTES: usize = 64 << 20;

type Binding = (Arc<Interface>, wgpu::BindGroup);

/// What lasts from one pass to the next.
pub(super) struct State {
    pipelines: Pipelines,
    /// By the number of inputs and the ids of all buffers.
    bind_groups: FxHashMap<(usize, SmallVec<[u64; 8]>), Binding>,
    evictions_seen: u64,
    params: wgpu::Buffer,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    staged_bytes: usize,
    /// Whether the tensor-core kernel passed its trial, once it has had one.
    pub tensor_cores_trusted: Option<bool>,
}

impl State {
    pub fn new(device: &wgpu::Device) -> Self {
        Self {
            pipelines: Pipelines::default(),
            bind_groups: FxHashMap::default(),
            evictions_seen: 0,
            params: device.create_buffer(&wgpu::BufferDescriptor {
                label: Some("params"),
                size: PARAMS_BYTES as u64 + PARAMS_WINDOW,
                usage: BufferUsages::UNIFORM | BufferUsages::COPY_DST,
                mapped_at_creation: false,
            }),
            in_flight: VecDeque::new(),
            staged_bytes: 0,
            tensor_cores_trusted: None,
        }
    }

    /// A cached bind group keeps its buffers alive.
    pub fn forget_bind_groups(&mut self) {
        self.bind_groups.clear();
    }
}

/// The words of a kernel's `Params` struct, in order.
#[derive(Default)]
pub(super) struct Params(SmallVec<[u32; 64]>);

impl Params {
    pub fn bits(mut self, words: impl IntoIterator<Item = u32>) -> Self {
        self.0.extend(words);
        self
    }

    pub fn sizes(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.bits(sizes.into_iter().map(|size| size as u32))
    }

    /// Kernels add strides modulo 2³², so negative ones need no care there.
    pub fn strides(self, strides: impl IntoIterator<Item = isize>) -> Self {
        self.bits(strides.into_iter().map(|stride| stride as u32))
    }

    /// Pads to where a struct or an array may start.
    pub fn align(mut self) -> Self {
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}

struct Dispatch {
    pipeline: Arc<Pipeline>,
    bind_group: wgpu::BindGroup,
    params_offset: u32,
    groups: usize,
}

pub(super) struct GpuPass<'a> {
    pub gpu: &'a Gpu,
    pub state: MutexGuard<'a, State>,
    dispatches: Vec<Dispatch>,
    params: Vec<u32>,
    failure: Option<Error>,
}

impl<'a> GpuPass<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        Self {
            gpu,
            state: gpu.state.lock(),
            dispatches: Vec::new(),
            params: Vec::new(),
            failure: None,
        }
    }

    pub fn capabilities(&self) -> &'a Capabilities {
        &self.gpu.capabilities
    }

    /// The buffer may still be read by a dispatch of this pass, which later dispatches wait for.
    pub fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        let gpu = self.gpu;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let lease = || gpu.pool.lease(bytes, |size| gpu.create_buffer(size, usage));
        match lease() {
            Err(Error::OutOfMemory { .. }) => {
                self.submit();
                gpu.reclaim(Some(&mut self.state))?;
                lease()
            }
            leased => leased,
        }
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<Memory> {
        // A write runs before the next submission, whose dispatches may read the same buffer.
        self.submit();
        let (gpu, memory) = (self.gpu, self.allocate(bytes.len())?);
        for (index, piece) in bytes.chunks(MAX_STAGED_BYTES).enumerate() {
            let (offset, (words, tail)) = (index * MAX_STAGED_BYTES, piece.as_chunks::<4>());
            gpu.guarded(|| {
                gpu.queue.write_buffer(&memory, offset as u64, words.as_flattened());
                if !tail.is_empty() {
                    let padded: [u8; 4] =
                        std::array::from_fn(|i| tail.get(i).copied().unwrap_or(0));
                    gpu.queue.write_buffer(&memory, (offset + 4 * words.len()) as u64, &padded);
                }
            })?;
            self.state.staged_bytes += piece.len();
            if self.state.staged_bytes >= MAX_STAGED_BYTES {
                let submission = gpu.guarded(|| gpu.queue.submit([]))?;
                self.track(submission)?;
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
        if 4 * self.params.len() >= PARAMS_BYTES {
            self.submit();
        }
        let (interface, bind_group) = match self.bind(inputs, outputs) {
            Ok(bound) => bound,
            Err(error) => {
                self.failure.get_or_insert(error);
                return;
            }
        };
        self.dispatches.push(Dispatch {
            bind_group,
            pipeline: self.state.pipelines.get(shader, interface),
            params_offset: 4 * self.params.len() as u32,
            groups,
        });
        self.params.extend_from_slice(&params.0);
        let alignment = self.gpu.capabilities.params_alignment / 4;
        self.params.resize(self.params.len().next_multiple_of(alignment), 0);
    }

    fn bind(&mut self, inputs: &[&Memory], outputs: &[&Memory]) -> Result<Binding> {
        let (gpu, state) = (self.gpu, &mut *self.state);
        let buffers = || inputs.iter().chain(outputs);
        let binding = match state
            .bind_groups
            .entry((inputs.len(), buffers().map(|memory| memory.id).collect()))
        {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(slot) => slot.insert(gpu.guarded(|| {
                let interface = state.pipelines.interface(&gpu.device, inputs.len(), outputs.len());
                let bind_group =
                    interface.bind(&gpu.device, &state.params, buffers().map(|memory| &***memory));
                (interface, bind_group)
            })?),
        };
        Ok(binding.clone())
    }

    /// Submits the dispatches so far. A failure is kept for [`Pass::finish`].
    pub fn submit(&mut self) {
        if let Err(error) = self.try_submit() {
            self.failure.get_or_insert(error);
        }
    }

    pub fn try_submit(&mut self) -> Result<()> {
        let (dispatches, params) =
            (std::mem::take(&mut self.dispatches), std::mem::take(&mut self.params));
        if dispatches.is_empty() {
            return Ok(());
        }
        let gpu = self.gpu;
        Pipeline::compile_all(gpu, dispatches.iter().map(|dispatch| &*dispatch.pipeline));
        let pipelines = dispatches.iter().map(|dispatch| dispatch.pipeline.compiled(gpu));
        let pipelines = pipelines.collect::<Result<Vec<_>>>()?;
        let submission = gpu.guarded(|| {
            gpu.queue.write_buffer(&self.state.params, 0, bytemuck::cast_slice(&params));
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (dispatch, pipeline) in dispatches.iter().zip(pipelines) {
                let rows = dispatch.groups.div_ceil(MAX_GROUPS_PER_DIMENSION);
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, &dispatch.bind_group, &[dispatch.params_offset]);
                pass.dispatch_workgroups(dispatch.groups.div_ceil(rows) as u32, rows as u32, 1);
            }
            drop(pass);
            gpu.queue.submit([encoder.finish()])
        })?;
        gpu.dispatches.fetch_add(dispatches.len() as u64, Ordering::Relaxed);
        self.track(submission)
    }

    fn track(&mut self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let (state, evictions) = (&mut *self.state, self.gpu.pool.evictions());
        if evictions != state.evictions_seen || state.bind_groups.len() > MAX_BIND_GROUPS {
            state.forget_bind_groups();
            state.evictions_seen = evictions;
        }
        state.staged_bytes = 0;
        let refused = || Error::Kernel { reason: "the queue refused a submission".into() };
        state.in_flight.push_back(submission.ok_or_else(refused)?);
        if state.in_flight.len() > MAX_IN_FLIGHT {
            self.gpu.wait_for(state.in_flight.pop_front())?;
        }
        Ok(())
    }
}

impl Pass for GpuPass<'_> {
    fn run(&mut self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<Buffers> {
        self.gpu.alive()?;
        // A broadcast view can have more positions than any buffer, and than a kernel can count.
        let limit = self.gpu.pool.limit();
        // A map counts only its outputs' positions.
        let counted = if matches!(kernel, Kernel::Map(_)) { &[] } else { inputs };
        if let Some(view) = counted.iter().find(|input| input.layout.count() > i32::MAX as usize) {
            return Err(Error::TooLarge {
                bytes: (view.layout.count() * view.dtype.size()) as u64,
                limit,
            });
        }
        let memories = outputs.iter().map(|output| self.allocate(output.bytes()));
        let memories = memories.collect::<Result<SmallVec<[_; 3]>>>()?;
        kernels::encode(
            self,
            kernel,
            inputs,
            &outputs[0],
            &memories.iter().collect::<SmallVec<[_; 3]>>(),
        )?;
        Ok(memories.into_iter().map(|memory| Arc::new(memory) as Buffer).collect())
    }

    fn finish(&mut self) -> Result<()> {
        self.submit();
        self.failure.take().map_or(Ok(()), Err)
    }
}
