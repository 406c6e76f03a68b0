//! A norm and the linear layers that read it, for a few rows: one matrix-vector product, whose loaders normalise
//! the rows and stack the weights.

use smallvec::SmallVec;

use super::common::Epilogue;
use super::gemm::{Access, BoundLoader, Loader, LoaderShader, Problem, StridedLoader, matvec};
use crate::Result;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::params;
use crate::backend::{Input, Operand, Support};
use crate::ir::{DType, Layout, Norm, Projections, Scalar};

/// A norm keeps its statistics in vec4s.
const MAX_NORMALIZED_ROWS: usize = 4;
/// Of a row that every workgroup must read for its statistics.
const MAX_NORMALIZED_WIDTH: usize = 1 << 14;

pub(super) fn support(projections: &Projections, inputs: &[Operand]) -> Option<Support> {
    let (rows, weights) = projections.split(inputs);
    let [count, width] = [0, 1].map(|axis| rows[0].layout.shape[axis]);
    let fits = match projections.norm {
        Some(_) => count <= MAX_NORMALIZED_ROWS && width <= MAX_NORMALIZED_WIDTH,
        None => count <= matvec::MAX_VECTORS,
    };
    // Both axes of a weight are whole, aligned vec4s, and all lie the same way.
    let suits = |Operand { dtype, layout }: &Operand| {
        let (near, far) = (usize::from(is_k_major(layout)), usize::from(!is_k_major(layout)));
        (*dtype, is_k_major(layout)) == (weights[0].dtype, is_k_major(weights[0].layout))
            && layout.strides[near] == 1
            && layout.strides[far] > 0
            && [layout.shape[0], width, layout.strides[far] as usize, layout.offset]
                .iter()
                .all(|own| own.is_multiple_of(4))
    };
    let has_one_dtype = rows[1..].iter().all(|own| own.dtype == rows[1].dtype);
    (fits && has_one_dtype && width >= matvec::MIN_SIDE && weights.iter().all(suits)).then_some(
        Support {
            reads: Support::HALVES,
            writes: Support::ALL_NARROW,
            row_alignment: Some(4),
            ..Support::PLAIN
        },
    )
}

fn is_k_major(weight: &Layout) -> bool {
    weight.strides[1] == 1
}

pub(super) fn encode(
    encoder: &mut Encoder,
    projections: &Projections,
    inputs: &[Input],
    epilogue: Epilogue,
) -> Result<()> {
    let (rows, weights) = projections.split(inputs);
    let outputs = weights.iter().map(|weight| weight.layout.shape[0]).sum();
    let stacked = Layout::dense(&[rows[0].layout.shape[1], outputs]);
    let [plain, _] = StridedLoader::pair([rows[0].operand(); 2]);
    let normalized = projections.norm.map(|(norm, eps)| Normalized { inputs: rows, norm, eps });
    let vectors = normalized.as_ref().map_or(&plain as &dyn Loader, |own| own);
    let matrix = Stacked(weights);
    let problem = Problem::new([vectors, &matrix], [rows[0].layout, &stacked]);
    matvec::encode_with(encoder, &problem, 0, normalized.is_some(), epilogue)
}

params! {
    /// In vec4s.
    struct NormalizedParams {
        /// Of the rows, the weight and the bias.
        offsets: [usize; 4],
        row_stride: usize,
        eps: f32,
    }

    /// For each weight. All but `firsts` are in vec4s.
    struct StackedParams {
        /// The first output that it gives.
        firsts: [usize; 4],
        offsets: [usize; 4],
        strides: [usize; 4],
        /// The last position of its buffer.
        lasts: [usize; 4],
    }
}

/// The rows, the norm's weight, and any bias.
struct Normalized<'a> {
    inputs: &'a [Input<'a>],
    norm: Norm,
    eps: Scalar,
}

impl Loader for Normalized<'_> {
    fn dtype(&self) -> DType {
        DType::F32
    }

    fn is_k_major(&self) -> bool {
        true
    }

    fn has_vec8(&self) -> bool {
        false
    }

    fn bind(&self, _: Access) -> BoundLoader<'_> {
        let Self { inputs, norm, eps } = *self;
        let params = NormalizedParams {
            offsets: for_each(inputs, |input| input.layout.offset / 4),
            row_stride: (inputs[0].layout.broadcast_stride(0) / 4) as usize,
            eps: eps.to_f32(),
        };
        let buffers: SmallVec<[_; 3]> = inputs.iter().map(Input::gpu_buffer).collect();
        BoundLoader::new(
            NormalizedShader(norm, [inputs[0].dtype, inputs[1].dtype]),
            params,
            &buffers,
        )
    }
}

/// With the dtypes of the rows and of the parameters.
#[derive(PartialEq, Eq, Hash)]
struct NormalizedShader(Norm, [DType; 2]);

impl LoaderShader for NormalizedShader {
    type Params = NormalizedParams;

    fn wgsl(&self) -> String {
        include_str!("normalized.wgsl")
            .replace("SUBTRACTS_MEAN", &(self.0 == Norm::Layer).to_string())
            .replace("ROW_DTYPE", &self.1[0].to_string())
            .replace("PARAMETER_DTYPE", &self.1[1].to_string())
    }
}

struct Stacked<'a>(&'a [Input<'a>]);

impl Loader for Stacked<'_> {
    fn dtype(&self) -> DType {
        self.0[0].dtype
    }

    fn is_k_major(&self) -> bool {
        is_k_major(self.0[0].layout)
    }

    fn has_vec8(&self) -> bool {
        false
    }

    fn bind(&self, _: Access) -> BoundLoader<'_> {
        let (weights, mut end) = (self.0, 0);
        let params = StackedParams {
            firsts: for_each(weights, |own| {
                end += own.layout.shape[0];
                end - own.layout.shape[0]
            }),
            offsets: for_each(weights, |own| own.layout.offset / 4),
            strides: for_each(weights, |own| {
                own.layout.strides[usize::from(!self.is_k_major())] as usize / 4
            }),
            lasts: for_each(weights, |own| {
                own.gpu_buffer().capacity as usize / own.dtype.size() / 4 - 1
            }),
        };
        let buffers: SmallVec<[_; 3]> = weights.iter().map(Input::gpu_buffer).collect();
        BoundLoader::new(StackedShader(self.dtype(), weights.len()), params, &buffers)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct StackedShader(DType, usize);

impl LoaderShader for StackedShader {
    type Params = StackedParams;

    fn wgsl(&self) -> String {
        include_str!("stacked.wgsl")
            .replace("HAS_SECOND", &(self.1 > 1).to_string())
            .replace("HAS_THIRD", &(self.1 > 2).to_string())
            .replace("DTYPE", &self.0.to_string())
    }
}

/// Padded with zeros.
fn for_each(inputs: &[Input], mut value: impl FnMut(&Input) -> usize) -> [usize; 4] {
    std::array::from_fn(|index| inputs.get(index).map_or(0, &mut value))
}
