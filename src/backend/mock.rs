//! The CPU back end, with other answers and failures, for tests.

use std::ops::Range;

use parking_lot::Mutex;

use super::cpu::Cpu;
use super::*;
use crate::Error;
use crate::ir::Program;

/// A kernel that is not a core one, and the dtype and shape of each input.
pub(crate) type Launch = (Kernel, Vec<Output>);

pub(crate) struct Mock {
    pub cpu: Cpu,
    /// Its answer for all but the core kernels. Those that it has fill their outputs with [`Self::FILLER`].
    pub support: fn(&Kernel) -> Option<Support>,
    pub launches: Arc<Mutex<Vec<Launch>>>,
    /// Whether it leaves the core kernels unrun.
    pub skips: bool,
    pub fails_to_finish: bool,
}

impl Mock {
    pub const FILLER: f64 = 7.0;

    pub fn new() -> Self {
        let (cpu, launches) = (Cpu::new(), Arc::default());
        Self { cpu, support: |_| None, launches, skips: false, fails_to_finish: false }
    }
}

struct MockPass<'a>(Box<dyn Pass + 'a>, &'a Mock);

impl Backend for Mock {
    fn name(&self) -> &str {
        "mock"
    }

    fn limits(&self) -> Limits {
        self.cpu.limits()
    }

    fn stats(&self) -> Stats {
        self.cpu.stats()
    }

    fn reset_peak(&self) {}

    fn set_budget(&self, _: Option<u64>) {}

    fn support(&self, kernel: &Kernel, inputs: &[Operand]) -> Option<Support> {
        if kernel.is_core() { self.cpu.support(kernel, inputs) } else { (self.support)(kernel) }
    }

    fn empty_cache(&self) {}

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        self.cpu.upload(bytes)
    }

    fn download(&self, buffer: &Buffer, range: Range<usize>, done: OnDownload) {
        self.cpu.download(buffer, range, done);
    }

    fn begin(&self, is_timed: bool) -> Box<dyn Pass + '_> {
        Box::new(MockPass(self.cpu.begin(is_timed), self))
    }
}

impl Pass for MockPass<'_> {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.0.allocate(bytes)
    }

    fn run(
        &mut self,
        kernel: &Kernel,
        inputs: &[Input],
        targets: &mut [Target],
        cache: &mut StepCache,
    ) -> Result<()> {
        let Self(cpu, mock) = self;
        if kernel.is_core() {
            return if mock.skips { Ok(()) } else { cpu.run(kernel, inputs, targets, cache) };
        }
        let specs = inputs.iter().map(|input| Output::new(input.dtype, &input.layout.shape));
        mock.launches.lock().push((kernel.clone(), specs.collect()));
        targets.chunks_mut(1).try_for_each(|target| {
            let (output, source) = (target[0].output, Source::Constant(Mock::FILLER.into()));
            let (dtype, layout) = (output.dtype, &Layout::repeated(&[output.count()]));
            let fill = Kernel::Map(Program::input(dtype));
            cpu.run(&fill, &[Input { source, dtype, layout }], target, &mut None)
        })
    }

    fn submissions(&self) -> usize {
        self.0.submissions()
    }

    fn finish(&mut self) -> Result<()> {
        let refused = Error::Kernel { reason: "refused".into() };
        if self.1.fails_to_finish { Err(refused) } else { Ok(()) }
    }

    fn timings(&mut self) -> Vec<Timing> {
        Vec::new()
    }
}
