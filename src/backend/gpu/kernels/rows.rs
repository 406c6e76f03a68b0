//! The fused kernels along rows: softmax, the norms and cross-entropy, forward and backward.

use smallvec::SmallVec;

use super::teams::Teams;
use super::{GpuPass, Memory, elements, quad_aligned};
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Layout, Norm, RowKernel};

/// The quads of a band that one workgroup sums, for a norm's weights.
const BAND_QUADS: usize = 32;

#[derive(PartialEq, Eq, Hash)]
struct Rows {
    /// Without its `eps`, which is a parameter.
    kernel: RowKernel,
    /// The columns that a thread works on at once.
    held: usize,
    /// Each input's dtype, and whether it is read in vectors.
    inputs: SmallVec<[(DType, bool); 4]>,
    /// The same for the first output, if the kernel works in quads.
    output: Option<(DType, bool)>,
    sums_bands: bool,
}

impl Shader for Rows {
    const NAME: &str = "rows";

    fn source(&self) -> Source {
        let (names, files): (&[_], &[_]) = match self.kernel {
            RowKernel::Softmax => (&["x"], &[wgsl!("exponentials"), wgsl!("softmax")]),
            RowKernel::SoftmaxBackward => (&["y", "grad"], &[wgsl!("softmax_backward")]),
            RowKernel::Norm { .. } => {
                (&["x", "weight", "bias"], &[wgsl!("centring"), wgsl!("norm")])
            }
            RowKernel::NormBackward(_) => {
                (&["x", "weight", "stats", "grad"], &[wgsl!("centring"), wgsl!("norm_backward")])
            }
            RowKernel::NormWeightBackward(_) => unreachable!("only the CPU sums the bands apart"),
            RowKernel::CrossEntropy => {
                (&["x", "labels"], &[wgsl!("exponentials"), wgsl!("cross_entropy")])
            }
            RowKernel::CrossEntropyBackward => (
                &["x", "labels", "saved", "grad"],
                &[wgsl!("exponentials"), wgsl!("cross_entropy_backward")],
            ),
        };
        let centres = matches!(
            self.kernel,
            RowKernel::Norm { norm: Norm::Layer, .. } | RowKernel::NormBackward(Norm::Layer)
        );
        let mut source = Source::new()
            .flag("CENTRES", centres)
            .flag("SUMS_BANDS", self.sums_bands)
            .constant("BAND", RowKernel::BAND)
            .constant("BAND_QUADS", BAND_QUADS)
            .constant("HELD", self.held)
            .values(DType::F32)
            .include(wgsl!("team"))
            .include(wgsl!("rows"));
        let inputs = names.iter().zip(&self.inputs).enumerate();
        for (index, (name, &(dtype, is_aligned))) in inputs.filter(|(_, (_, own))| own.0.is_float())
        {
            let code = wgsl!("row_input")
                .replace("NAME", name)
                .replace("INDEX", &format!("{index}u"))
                .replace("DTYPE", &dtype.to_string())
                .replace("STORED", &elements::stored_type(dtype))
                .replace("ELEMENT", &elements::read(dtype, name, "address"));
            source = source.flag(&format!("{name}_is_aligned"), is_aligned).include(&code);
        }
        if let Some((dtype, is_aligned)) = self.output {
            let code = wgsl!("row_output").replace("DTYPE", &dtype.to_string());
            source = source.flag("STORES_VECTORS", is_aligned).include(&code);
        }
        files.iter().copied().fold(source, Source::include)
    }
}

/// `dtype` is that of the first output.
pub(super) fn encode(
    pass: &mut GpuPass,
    kernel: RowKernel,
    inputs: &[Input],
    (outputs, dtype): (&[&Memory], DType),
) {
    let (rows, width) = (inputs[0].layout.shape[0], inputs[0].layout.shape[1]);
    let teams = Teams::ample(rows, width, pass.capabilities().width);
    let (kernel, eps) = match kernel {
        RowKernel::Norm { norm, eps } => (RowKernel::Norm { norm, eps: 0.into() }, eps.to_f32()),
        other => (other, 0.0),
    };
    let sums_bands = matches!(kernel, RowKernel::NormBackward(_)) && outputs.len() > 1;
    let extra_groups =
        usize::from(sums_bands) * rows.div_ceil(RowKernel::BAND) * width.div_ceil(4 * BAND_QUADS);
    let mut params =
        teams.params().sizes([rows, width]).bits([eps.to_bits(), 0]).sizes([extra_groups]);
    for Input { layout, .. } in inputs {
        params = params.align().sizes([layout.offset]).strides(layout.strides.iter().copied());
    }
    let in_quads = !matches!(kernel, RowKernel::Softmax | RowKernel::CrossEntropy);
    let read = |input: &Input| {
        (input.dtype, kernel != RowKernel::Softmax && is_aligned(input.layout, width))
    };
    let shader = Rows {
        kernel,
        held: if kernel == RowKernel::CrossEntropyBackward { 1 } else { teams.batch(width) },
        inputs: inputs.iter().map(read).collect(),
        output: in_quads.then_some((dtype, kernel.can_store_halves(width))),
        sums_bands,
    };
    let buffers: SmallVec<[_; 4]> = inputs.iter().map(Input::memory).collect();
    pass.dispatch(shader, &buffers, outputs, &params, extra_groups + teams.groups(rows));
}

/// Whether it has rows of `width`, each quad of which is one vector in memory.
fn is_aligned(layout: &Layout, width: usize) -> bool {
    let between_rows = layout.strides.first().filter(|_| layout.shape[0] > 1);
    width.is_multiple_of(4)
        && (layout.shape[1], layout.strides[1]) == (width, 1)
        && quad_aligned(layout.offset, between_rows)
}
