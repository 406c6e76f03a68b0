//! Reductions: one dispatch, or more where long runs are split and their partial results folded.

use super::teams::Teams;
use super::{GpuPass, Memory, View, elements};
use crate::Result;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Layout, Reducer, Walk};

#[derive(PartialEq, Eq, Hash)]
struct Reduce {
    reducer: Reducer,
    terms: DType,
    one_axis: bool,
}

impl Shader for Reduce {
    const NAME: &str = "reduce";

    fn source(&self) -> Source {
        let accumulator = self.reducer.accumulator(self.terms);
        let term =
            elements::cast(self.terms, accumulator, elements::read(self.terms, "input", "at"));
        Source::new()
            .folding(self.reducer, accumulator)
            .include(&format!("alias Stored = {};", elements::stored_type(self.terms)))
            .include(&format!("fn term_at(at: u32) -> Value {{ return {term}; }}"))
            .flag("ONE_AXIS", self.one_axis)
            .include(wgsl!("axes"))
            .include(wgsl!("team"))
            .include(wgsl!("reduce"))
    }
}

pub(super) fn encode(
    pass: &mut GpuPass,
    reducer: Reducer,
    dtype: DType,
    axes: usize,
    (input, layout): View,
    output: &Memory,
) -> Result<()> {
    let boundary = layout.shape.len() - axes;
    let kept = Walk::new(&layout.shape[..boundary], [&layout.strides[..boundary]]);
    let folded = Walk::new(&layout.shape[boundary..], [&layout.strides[boundary..]]);
    let (outputs, terms) = (kept.count(), folded.count());
    let outputs_are_adjacent = kept.inner_stride(0).abs() < folded.inner_stride(0).abs();
    let (teams, splits) =
        Teams::plan(outputs, terms, outputs_are_adjacent, pass.capabilities().width);

    let accumulator = reducer.accumulator(dtype);
    let partial_bytes = accumulator.size() * splits.count * outputs;
    let partials = (splits.count > 1).then(|| pass.allocate(partial_bytes)).transpose()?;
    let params = teams
        .params()
        .sizes([splits.count, splits.chunk, outputs, terms, layout.offset])
        .sizes([kept.rank(), folded.rank()])
        .axes(&kept)
        .axes(&folded);
    let shader = Reduce { reducer, terms: dtype, one_axis: folded.rank() == 1 };
    let target = partials.as_ref().unwrap_or(output);
    pass.dispatch(shader, &[input], &[target], &params, teams.groups(splits.count * outputs));

    partials.map_or(Ok(()), |partials| {
        let by_output = Layout::dense(&[splits.count, outputs]).permute(&[1, 0]);
        encode(pass, reducer, accumulator, 1, (&partials, &by_output), output)
    })
}
