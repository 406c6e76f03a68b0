//! The fused kernels along rows: softmax, the norms and cross-entropy, forward and backward.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::teams::Teams;
use super::{GpuPass, Memory, THREADS};
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Norm, RowKernel};

/// A kernel's `eps`, if any, is a parameter, and no part of its key.
struct Rows {
    kernel: RowKernel,
    /// The logits that a thread holds at once, in the kernels that find their statistics.
    held: usize,
}

impl Rows {
    fn key(&self) -> impl Eq + Hash {
        (self.kernel.name(), self.held)
    }
}

impl PartialEq for Rows {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Rows {}

impl Hash for Rows {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Shader for Rows {
    const NAME: &str = "rows";

    fn source(&self) -> Source {
        let files: &[&str] = match self.kernel {
            RowKernel::Softmax => &[wgsl!("exponentials"), wgsl!("softmax")],
            RowKernel::SoftmaxBackward => &[wgsl!("softmax_backward")],
            RowKernel::Norm { .. } => &[wgsl!("centring"), wgsl!("norm")],
            RowKernel::NormBackward(_) => &[wgsl!("centring"), wgsl!("norm_backward")],
            RowKernel::NormWeightBackward(_) => &[wgsl!("centring"), wgsl!("norm_weight_backward")],
            RowKernel::CrossEntropy => &[wgsl!("exponentials"), wgsl!("cross_entropy")],
            RowKernel::CrossEntropyBackward => {
                &[wgsl!("exponentials"), wgsl!("cross_entropy_backward")]
            }
        };
        let centres = matches!(
            self.kernel,
            RowKernel::Norm { norm: Norm::Layer, .. }
                | RowKernel::NormBackward(Norm::Layer)
                | RowKernel::NormWeightBackward(Norm::Layer)
        );
        let shared = Source::new()
            .flag("CENTRES", centres)
            .constant("BAND", RowKernel::BAND)
            .constant("HELD", self.held)
            .values(DType::F32)
            .include(wgsl!("team"))
            .include(wgsl!("rows"));
        files.iter().copied().fold(shared, Source::include)
    }
}

pub(super) fn encode(pass: &mut GpuPass, kernel: RowKernel, inputs: &[Input], outputs: &[&Memory]) {
    let (rows, width) = (inputs[0].layout.shape[0], inputs[0].layout.shape[1]);
    let holds = matches!(kernel, RowKernel::Softmax | RowKernel::CrossEntropy);
    let teams = if holds {
        Teams::ample(rows, width, pass.capabilities().width)
    } else {
        Teams::adjacent(width)
    };
    let held = if holds { teams.batch(width) } else { 1 };
    let groups = match kernel {
        RowKernel::NormWeightBackward(_) => {
            (rows.div_ceil(RowKernel::BAND) * width).div_ceil(THREADS)
        }
        _ => teams.groups(rows),
    };
    let eps = if let RowKernel::Norm { eps, .. } = kernel { eps.to_f32() } else { 0.0 };
    let mut params = teams.params().sizes([rows, width]).bits([eps.to_bits(), 0]);
    for Input { layout, .. } in inputs {
        params = params.align().sizes([layout.offset]).strides(layout.strides.iter().copied());
    }
    let buffers: SmallVec<[_; 4]> = inputs.iter().map(Input::memory).collect();
    pass.dispatch(Rows { kernel, held }, &buffers, outputs, &params, groups);
}
