//! Back ends run kernels and own buffers.

pub(crate) mod cpu;
pub(crate) mod gpu;
mod pool;

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::Result;
use crate::ir::{DType, Kernel, Layout, Output, Scalar};

/// Memory of some back end. It returns to that back end's pool when the last handle drops.
pub(crate) type Buffer = Arc<dyn Any + Send + Sync>;
pub(crate) type Buffers = SmallVec<[Buffer; 3]>;
pub(crate) type OnDownload = Box<dyn FnOnce(Result<&[u8]>) + Send>;

pub(crate) enum Source {
    Buffer(Buffer),
    /// The same value at every position.
    Constant(Scalar),
    /// i32 values, each equal to its own address.
    Addresses,
}

/// One input of a kernel.
pub(crate) struct Input<'a> {
    pub source: Source,
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl Input<'_> {
    fn buffer(&self) -> &Buffer {
        match &self.source {
            Source::Buffer(buffer) => buffer,
            _ => unreachable!("only a map takes inputs without storage"),
        }
    }
}

pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> &str;
    fn is_gpu(&self) -> bool;
    fn max_bytes(&self) -> usize;
    fn stats(&self) -> Stats;
    fn reset_peak(&self);

    /// Copies `bytes` into a new buffer. Waits for an open pass to finish.
    fn upload(&self, bytes: &[u8]) -> Result<Buffer>;

    /// Hands `range` of `buffer` to `done`, at the latest when some [`Self::wait`] ends.
    fn download(&self, buffer: &Buffer, range: std::ops::Range<usize>, done: OnDownload);

    /// Blocks until all finished passes have run.
    fn wait(&self) -> Result<()>;

    /// Opens a pass, once no other is open.
    fn begin(&self) -> Box<dyn Pass + '_>;
}

/// Kernels that run in order.
pub(crate) trait Pass {
    /// Adds a kernel. An error concerns this kernel's outputs alone.
    fn run(&mut self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<Buffers>;

    /// Starts the work. After an error, no output of the pass can be trusted.
    fn finish(&mut self) -> Result<()>;
}

/// A device's counters, from [`Device::stats`](crate::Device::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernels launched since the device was opened.
    pub dispatches: u64,
    /// Pipelines compiled since the device was opened.
    pub pipelines_compiled: u64,
    /// Buffers allocated since the device was opened, rather than taken from its pool.
    pub buffers_created: u64,
    /// Bytes of the buffers in use.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been since the last
    /// [`reset_peak_bytes`](crate::Device::reset_peak_bytes).
    pub peak_bytes: u64,
}
