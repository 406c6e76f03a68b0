//! Estimates of a kernel's work, by which long dispatches and submissions are split.
//!
//! The unit is an f32 operation of a matmul. Each dispatch of a kernel counts as the whole estimate, so
//! that is the work of its longest. They err on the high side, and know nothing of the route.

use super::conv;
use crate::backend::attention::AttentionArguments;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::{Input, Source, Target};
use crate::ir::{AttentionPass, Kernel, Linalg, Precision, Program};

/// Reading or writing one value. Cards do 5 to 20 operations in the time that they move a byte.
const ACCESS: u64 = 64;
/// Reading one that a neighbouring thread reads too.
const CACHED_ACCESS: u64 = 32;
/// An instruction of a program, which may be a transcendental function.
const INSTRUCTION: u64 = 8;
/// Tensor cores multiply halves at least this many times as fast.
const TENSOR_CORE_SPEEDUP: u64 = 4;
/// Those of a usual matrix.
const JACOBI_SWEEPS: u64 = 16;

pub(super) fn estimate(
    kernel: &Kernel,
    inputs: &[Input],
    targets: &[Target],
    capabilities: &Capabilities,
) -> u64 {
    let count = |input: &Input| input.layout.count() as u64;
    let size = |input: usize, axis: usize| inputs[input].layout.shape[axis] as u64;
    let width = |input: usize| inputs[input].layout.inner_size() as u64;
    let written: u64 = targets.iter().map(|target| target.output.count() as u64).sum();
    let one_pass = || ACCESS * (inputs.iter().map(count).fold(written, u64::saturating_add));
    // A program does not read all of a table that it gathers from.
    let writing =
        |program: &Program| written / program.outputs.len() as u64 * per_position(program);
    let products = |pairs: u64, length: u64, may_round: bool| {
        let is_quicker = may_round && capabilities.tensor_cores.is_some();
        pairs.saturating_mul(2 * length) / if is_quicker { TENSOR_CORE_SPEEDUP } else { 1 }
    };
    let may_round = |precision| {
        let are_halves = inputs[..2].iter().all(|input| input.dtype.is_half());
        are_halves || Precision::may_round(precision)
    };
    let operands = || ACCESS * (count(&inputs[0]) + count(&inputs[1]));
    match kernel {
        Kernel::Map(program) => writing(program),
        Kernel::Reduce { reduction, terms, epilogue } => {
            let results = targets[0].output.count() as u64;
            results * reduction.len as u64 * per_position(terms) + writing(epilogue)
        }
        Kernel::Matmul { precision, epilogue } => {
            let results = targets[0].output.count() as u64;
            products(results, width(0), may_round(*precision))
                .saturating_add(operands() + writing(epilogue))
        }
        Kernel::MatmulPair(_) => (kernel.halves(inputs, targets).into_iter().flatten())
            .map(|(half, inputs, targets)| estimate(half, inputs, targets, capabilities))
            .fold(0, u64::max),
        Kernel::Attention(attention) => {
            let band = AttentionArguments::new(attention, inputs).band;
            let mean_visible =
                (band.end + size(0, 2).div_ceil(2) as isize).min(band.len() as isize);
            let mean_visible = size(1, 2).min(mean_visible.max(1) as u64);
            let scores = (count(&inputs[0]) / width(0)).saturating_mul(mean_visible);
            let matmuls = if attention.pass == AttentionPass::Forward { 2 } else { 4 };
            let length = matmuls * width(0).max(width(2));
            products(
                scores,
                length,
                attention.precision.may_round() && attention.pass != AttentionPass::BackwardBias,
            )
        }
        Kernel::Place { .. } | Kernel::Projections { .. } => one_pass(),
        Kernel::Update(_) => match inputs[0].source {
            Source::Overwritten(_) => 2 * ACCESS * count(&inputs[1]),
            _ => one_pass(),
        },
        // Each value searches for its place, or is ranked among its neighbours.
        Kernel::Sort(_) => 6 * one_pass(),
        Kernel::KthValue => 6 * width(1) * one_pass(),
        Kernel::GridSample(sampling, _) => {
            u64::from(sampling.taps).pow(width(0) as u32) * one_pass()
        }
        // Its steps wait for each other, and atomics for one place do.
        Kernel::Ctc { .. } | Kernel::Bincount => 4 * one_pass(),
        Kernel::Scatter { terms, epilogue, .. } => {
            count(&inputs[0]) * (ACCESS + per_position(terms)) + 2 * writing(epilogue)
        }
        // They read a row several times.
        Kernel::Rows(_) | Kernel::Scan { .. } | Kernel::Fft(_) => 2 * one_pass(),
        // Each value is updated about once for each column, and by Jacobi's method in each sweep.
        Kernel::Linalg(kernel) => {
            let sweeps = if matches!(kernel, Linalg::Eigh { .. } | Linalg::Svd { .. }) {
                JACOBI_SWEEPS
            } else {
                1
            };
            one_pass() + written * width(0) * sweeps * CACHED_ACCESS
        }
        Kernel::Fold { .. } | Kernel::Random(_) | Kernel::Amax | Kernel::Statistics(_) => {
            one_pass()
        }
        // Nothing is known of it, and it cannot be split.
        Kernel::Custom { .. } => one_pass(),
        Kernel::Conv { conv, precision, epilogue } => {
            let sizes = conv.sizes([0, 1].map(|side| &inputs[side].layout.shape[..]));
            let outputs = (sizes.batch * conv.windows() * sizes.groups * sizes.channels) as u64;
            let may_round = may_round(*precision) && !conv::is_thin(sizes);
            let terms = ((sizes.taps * sizes.source_channels) as f64 * conv.redundancy()) as u64;
            products(outputs, terms, may_round).saturating_add(operands() + writing(epilogue))
        }
        Kernel::Recurrence { recurrence, .. } => {
            let (batch, weight) = (size(0, 0) / recurrence.positions as u64, count(&inputs[1]));
            let rows = ACCESS * batch * (size(1, 0) + size(1, 1));
            products(batch, weight, false).saturating_add(ACCESS * weight + rows)
        }
        Kernel::Pool { pool, epilogue, .. } => {
            let windows: usize = pool.axes.iter().map(|axis| axis.windows).product();
            let taps =
                (size(0, 0) * width(0) * windows as u64).saturating_mul(pool.most_taps() as u64);
            taps.saturating_mul(CACHED_ACCESS).saturating_add(one_pass() + writing(epilogue))
        }
    }
}

impl Encoder<'_> {
    /// Runs `launch`, whose dispatches each only pass over this many values.
    pub(super) fn with_work_of<R>(
        &mut self,
        values: usize,
        launch: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let work = std::mem::replace(&mut self.work, 2 * ACCESS * values as u64);
        let result = launch(self);
        self.work = work;
        result
    }
}

fn per_position(program: &Program) -> u64 {
    let accesses = program.input_count + program.outputs.len();
    ACCESS * accesses as u64 + INSTRUCTION * program.instructions.len() as u64
}
