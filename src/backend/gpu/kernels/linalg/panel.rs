//! Cholesky, LU and Householder QR of a panel.

use super::common::{MAX_WIDTH, Params, matrix_shape, register_width, source, threads_for};
use crate::backend::gpu::kernels::common::Call;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, THREADS};

/// Bounds a thread's loops, which lavapipe cuts short, and keeps the work that one workgroup does alone small.
const MAX_PASSES: usize = 1 << 14;
/// The threads of a Cholesky workgroup that has rows below the square.
const TALL_THREADS: usize = 2 * MAX_WIDTH;

/// Whether one workgroup may factor it by LU or by QR.
pub fn fits([rows, columns]: [usize; 2]) -> bool {
    columns <= MAX_WIDTH
        && rows.div_ceil(THREADS) <= MAX_PASSES / columns.next_power_of_two().pow(2)
}

#[derive(PartialEq, Eq, Hash)]
struct Cholesky {
    width: usize,
    threads: usize,
}

impl Shader for Cholesky {
    const NAME: &str = "cholesky";
    type Params = Params;

    /// Its loop has at most `width` passes, and rows past the last are neither read nor written.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        source(self.threads).constant("WIDTH", self.width).include(include_str!("cholesky.wgsl"))
    }
}

pub fn cholesky(encoder: &mut Encoder, call: Call) {
    let (buffer, layout) = call.inputs[0].view();
    let [rows, columns] = matrix_shape(layout);
    let threads = threads_for(rows).min(TALL_THREADS);
    let parts = if rows <= threads { 1 } else { (rows - columns).div_ceil(threads - columns) };
    let (shader, params) =
        (Cholesky { width: register_width(columns), threads }, Params::new([layout; 2], parts));
    encoder.dispatch(shader, &[buffer], call.outputs, &params, params.workgroups());
}

/// The choices of `panel.wgsl`.
#[derive(PartialEq, Eq, Hash)]
struct Panel {
    threads: usize,
    /// The values that workgroup memory has room for, unless the panel stays in the output.
    capacity: Option<usize>,
}

impl Panel {
    fn new(encoder: &Encoder, [rows, columns]: [usize; 2], threads: usize) -> Self {
        // Half of the memory is left for the kernel's other arrays.
        let most = encoder.capabilities().workgroup_bytes / 2 / size_of::<f32>();
        let capacity = (rows * columns).next_power_of_two().max(THREADS);
        Self { threads, capacity: (capacity <= most).then_some(capacity) }
    }

    fn source(&self) -> Source {
        source(self.threads)
            .flag("IS_SHARED", self.capacity.is_some())
            .constant("CAPACITY", self.capacity.unwrap_or(0))
            .include(include_str!("panel.wgsl"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Lu(Panel);

impl Shader for Lu {
    const NAME: &str = "lu";
    type Params = Params;

    fn source(&self) -> Source {
        self.0.source().constant("MAX_WIDTH", MAX_WIDTH).include(include_str!("lu.wgsl"))
    }
}

pub fn lu(encoder: &mut Encoder, call: Call) {
    let (buffer, layout) = call.inputs[0].view();
    let (shape, params) = (matrix_shape(layout), Params::new([layout; 2], 1));
    let shader = Lu(Panel::new(encoder, shape, threads_for(shape[0])));
    encoder.dispatch(shader, &[buffer], call.outputs, &params, params.workgroups());
}

#[derive(PartialEq, Eq, Hash)]
struct Householder {
    panel: Panel,
    lanes: usize,
}

impl Shader for Householder {
    const NAME: &str = "householder";
    type Params = Params;

    fn source(&self) -> Source {
        self.panel.source().constant("LANES", self.lanes).include(include_str!("householder.wgsl"))
    }
}

pub fn householder(encoder: &mut Encoder, call: Call) {
    const ENTRIES_A_THREAD: usize = 8;
    let (buffer, layout) = call.inputs[0].view();
    let (shape @ [rows, columns], params) = (matrix_shape(layout), Params::new([layout; 2], 1));
    let threads = threads_for(columns * rows.div_ceil(ENTRIES_A_THREAD));
    let shader = Householder {
        panel: Panel::new(encoder, shape, threads),
        lanes: threads / columns.next_power_of_two(),
    };
    encoder.dispatch(shader, &[buffer], call.outputs, &params, params.workgroups());
}
