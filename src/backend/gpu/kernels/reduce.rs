//! Reductions: one dispatch, or more where long runs are split and their partial results folded.

use super::teams::Teams;
use super::{GpuPass, Memory, register_bits};
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Layout, Reducer, Walk};

#[derive(PartialEq, Eq, Hash)]
struct Reduce {
    reducer: Reducer,
    integers: bool,
    one_axis: bool,
}

impl Shader for Reduce {
    const NAME: &str = "reduce";

    fn source(&self) -> Source {
        Source::new()
            .include(&format!("const REDUCER = {};", format!("{:?}", self.reducer).to_uppercase()))
            .flag("INTEGERS", self.integers)
            .flag("ONE_AXIS", self.one_axis)
            .include(wgsl!("scalar"))
            .include(wgsl!("axes"))
            .include(wgsl!("team"))
            .include(wgsl!("reduce"))
    }
}

pub(super) fn encode(
    pass: &mut GpuPass,
    reducer: Reducer,
    axes: usize,
    input: &Input,
    output: &Memory,
) -> Result<()> {
    fold(pass, reducer, input.dtype, axes, (input.memory(), input.layout), output)
}

fn fold(
    pass: &mut GpuPass,
    reducer: Reducer,
    dtype: DType,
    axes: usize,
    (input, layout): (&Memory, &Layout),
    output: &Memory,
) -> Result<()> {
    let boundary = layout.shape.len() - axes;
    let kept = Walk::new(&layout.shape[..boundary], [&layout.strides[..boundary]]);
    let folded = Walk::new(&layout.shape[boundary..], [&layout.strides[boundary..]]);
    let (outputs, terms) = (kept.count(), folded.count());
    let outputs_are_adjacent = kept.inner_stride(0).abs() < folded.inner_stride(0).abs();
    let (teams, splits) =
        Teams::plan(outputs, terms, outputs_are_adjacent, pass.capabilities().width);

    let partials =
        (splits.count > 1).then(|| pass.allocate(4 * splits.count * outputs)).transpose()?;
    let params = teams
        .params()
        .sizes([splits.count, splits.chunk, outputs, terms, layout.offset])
        .bits([register_bits(reducer.identity(), dtype)])
        .sizes([kept.rank(), folded.rank()])
        .axes(&kept)
        .axes(&folded);
    let shader = Reduce { reducer, integers: !dtype.is_float(), one_axis: folded.rank() == 1 };
    let target = partials.as_ref().unwrap_or(output);
    pass.dispatch(shader, &[input], &[target], &params, teams.groups(splits.count * outputs));

    partials.map_or(Ok(()), |partials| {
        let by_output = Layout::dense(&[splits.count, outputs]).permute(&[1, 0]);
        fold(pass, reducer, dtype, 1, (&partials, &by_output), output)
    })
}
