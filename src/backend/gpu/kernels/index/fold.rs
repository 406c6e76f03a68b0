//! Sums overlapping windows (col2im), for the gradient of `unfold` and of the definitions that use it.

use crate::backend::Support;
use crate::backend::gpu::kernels::common::{AxisRows, Call};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, elements, params};
use crate::ir::{DType, Spacing};

pub const FOLD_SUPPORT: Support = Support { reads: Support::HALVES, ..Support::PLAIN };

params! {
    struct Params {
        /// Of the shorter axis, and of the longer.
        lengths: [usize; 2],
        spacings: [usize; 2],
        /// The output's size along the axis.
        row_len: usize,
        short_stride: isize,
        rows: AxisRows,
        axes: Axes,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Fold {
    dtype: DType,
}

impl Shader for Fold {
    const NAME: &str = "fold";
    type Params = Params;

    fn source(&self) -> Source {
        let code = include_str!("fold.wgsl")
            .replace("STORED", &elements::stored_type(self.dtype))
            .replace("ELEMENT", &elements::read(self.dtype, "input", "at"));
        Source::new().with_axis_rows(&code)
    }
}

pub fn fold(encoder: &mut Encoder, axis: usize, spacing: Spacing, call: Call) {
    let (input, row_len) = (&call.inputs[0], call.targets[0].output.shape[axis]);
    let (shader, (input, layout)) = (Fold { dtype: input.dtype }, input.view());
    let last = layout.shape.len() - 1;
    let mut pair = [(axis, spacing.step), (last, spacing.dilation)]
        .map(|(axis, spacing)| (layout.shape[axis], spacing.min(row_len), layout.strides[axis]));
    pair.sort_unstable();
    let [short, long] = pair;
    let mut along_long = layout.without(last);
    (along_long.shape[axis], along_long.strides[axis]) = (long.0, long.2);
    let (rows, axes) = AxisRows::new(axis, &[&along_long]);
    let (lengths, spacings) = ([short.0, long.0], [short.1, long.1]);
    let params = Params { lengths, spacings, row_len, short_stride: short.2, rows, axes };
    let count = along_long.count() / long.0 * row_len;
    encoder.dispatch(shader, &[input], call.outputs, &params, count.div_ceil(THREADS));
}
