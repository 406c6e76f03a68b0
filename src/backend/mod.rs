//! Back ends say which kernels they have, run them, and own buffers.

mod attention;
pub(crate) mod cpu;
pub(crate) mod gpu;
#[cfg(test)]
pub(crate) mod mock;
mod pool;
mod support;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::support::{Operand, Support};
use crate::Result;
use crate::ir::{DType, Kernel, Layout, Output, Scalar};
use crate::platform::Instant;

/// Memory of some back end. It returns to that back end's pool when the last handle drops.
pub(crate) type Buffer = Arc<dyn Any + Send + Sync>;
/// What a back end caches for one step of a plan, such as its dispatches.
pub(crate) type StepCache = Option<Box<dyn Any>>;
/// A download that began in the middle of a pass.
pub(crate) type Prefetch = Box<dyn Any + Send>;
pub(crate) type OnDownload = Box<dyn FnOnce(Result<&[u8]>) + Send>;

#[derive(Clone)]
pub(crate) enum Source {
    Buffer(Buffer),
    /// The same value at every position.
    Constant(Scalar),
    /// i32 values, each equal to its own address.
    Iota,
    /// What this output holds before the kernel writes it, position for position.
    Overwritten(usize),
}

/// One input of a kernel. That of a program has a merged layout.
pub(crate) struct Input<'a> {
    pub source: Source,
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl Input<'_> {
    fn buffer(&self) -> &Buffer {
        match &self.source {
            Source::Buffer(buffer) => buffer,
            _ => unreachable!("only programs take inputs without storage"),
        }
    }

    fn constant(&self) -> Scalar {
        let Source::Constant(value) = self.source else { unreachable!("this input is a constant") };
        value
    }
}

/// One output of a kernel, and the only handle on its buffer.
pub(crate) struct Target<'a> {
    pub buffer: Buffer,
    pub output: &'a Output,
}

/// Buffers that one kernel may read and write, where the device sets no lower limit. More would
/// save little, and take long to compile.
const MAX_BINDINGS: usize = 64;

/// What the layers above need to know of a back end, beside its kernels.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Of one buffer.
    pub max_bytes: usize,
    /// How many buffers one kernel may use: at least 8.
    pub bindings: usize,
    /// Up to this many positions, a kernel takes about as long as its launch, whatever it computes.
    pub launch_bound: usize,
    pub has_f64: bool,
    /// Whether its matmul and attention read halves as they are. If not, they are given copies in f32.
    pub reads_halves: bool,
    /// Whether a pass may still be running once it has finished, so that [`Backend::wait`] can take long.
    pub is_asynchronous: bool,
    /// The multiply-adds that take it a good part of a second, at the most.
    pub long_work: u64,
}

pub(crate) trait Backend: Any + Send + Sync {
    fn name(&self) -> &str;

    /// For users, and for their own WGSL. No op and no plan may depend on it.
    fn is_gpu(&self) -> bool {
        false
    }

    fn limits(&self) -> Limits;
    fn stats(&self) -> Stats;
    fn reset_peak(&self);
    fn set_budget(&self, bytes: Option<u64>);

    /// What it requires to run `kernel` on such inputs, or `None` if it cannot. It must have every core
    /// kernel, and must give the same answer once the inputs have been converted as it requires.
    fn support(&self, kernel: &Kernel, inputs: &[Operand]) -> Option<Support>;

    /// Frees the memory that no value uses.
    fn empty_cache(&self);

    /// Copies `bytes` into a new buffer. Waits for an open pass to finish.
    fn upload(&self, bytes: &[u8]) -> Result<Buffer>;

    /// Hands `range` of `buffer` to `done`, at the latest when some [`Self::wait`] ends.
    fn download(&self, buffer: &Buffer, range: std::ops::Range<usize>, done: OnDownload);

    /// Waits for its bytes, but not for the rest of its pass. After `None`, they must be downloaded.
    fn finish_prefetch(&self, _: Prefetch) -> Option<Result<Vec<u8>>> {
        None
    }

    /// Tells `done` whether all finished passes ran to their ends, as a download of no bytes would.
    fn confirm(&self, done: OnDownload) {
        done(Ok(&[]));
    }

    /// Blocks until all finished passes have run. Only an asynchronous back end has to. In a browser it
    /// returns at once, and downloads end by themselves.
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// Waits up to `timeout` for a prefetch, or else for all finished passes, and says whether that wait is over.
    fn finishes_within(&self, _timeout: Duration, _: Option<&Prefetch>) -> bool {
        true
    }

    /// Opens a pass, once no other is open. Other passes may still run before it finishes.
    fn begin(&self, is_timed: bool) -> Box<dyn Pass + '_>;
}

/// Kernels that run in order.
pub(crate) trait Pass {
    /// A buffer for a later kernel of this pass to write.
    fn allocate(&mut self, bytes: usize) -> Result<Buffer>;

    /// Adds a kernel. An error concerns this kernel's outputs alone. One that
    /// [`Kernel::can_overwrite`] allocates nothing. All calls with one `cache` differ only in their
    /// buffers, their constants and the offsets of their inputs.
    fn run(
        &mut self,
        kernel: &Kernel,
        inputs: &[Input],
        targets: &mut [Target],
        cache: &mut StepCache,
    ) -> Result<()>;

    /// Starts a download of what the kernels so far leave in a small buffer, if that could end any sooner.
    fn prefetch(&mut self, _: &Buffer, _bytes: usize) -> Option<Prefetch> {
        None
    }

    /// While this stays the same, none of the kernels added meanwhile has touched a buffer. That
    /// matters only to a pass that then fails to finish.
    fn submissions(&self) -> usize;

    /// Starts the work. After an error, no output of the pass can be trusted.
    fn finish(&mut self) -> Result<()>;

    /// What the dispatches of a timed pass took, once it has finished.
    fn timings(&mut self) -> Vec<Timing>;
}

pub(crate) struct Timing {
    /// Which call of [`Pass::run`] it belongs to.
    pub call: usize,
    /// The shader's name and text.
    pub shader: Option<(&'static str, Arc<str>)>,
    pub start: Instant,
    pub duration: Duration,
}

/// A device's counters, from [`Device::stats`](crate::Device::stats).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Kernels launched since the device was opened.
    pub dispatches: u64,
    /// Pipelines compiled since the device was opened.
    pub pipelines_compiled: u64,
    /// Pipelines that the device now holds.
    pub live_pipelines: u64,
    /// Plans made since the device was opened, rather than taken from a cache.
    pub plans_built: u64,
    /// Buffers for tensors that were allocated since the device was opened, rather than taken from
    /// its pool.
    pub buffers_created: u64,
    /// Bytes of the buffers in use.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been since the last
    /// [`reset_peak_bytes`](crate::Device::reset_peak_bytes).
    pub peak_bytes: u64,
    /// Bytes of the buffers that wait in the pool to be used again.
    pub idle_bytes: u64,
}
