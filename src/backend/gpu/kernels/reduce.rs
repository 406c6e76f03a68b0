//! Reductions: one dispatch, or more where long runs are split and their partial results folded.

use super::folding::Folding;
use super::teams::Teams;
use super::{GpuPass, Memory, View};
use crate::Result;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{Layout, Walk};

#[derive(PartialEq, Eq, Hash)]
struct Reduce {
    folding: Folding,
    one_axis: bool,
}

impl Shader for Reduce {
    const NAME: &str = "reduce";

    fn source(&self) -> Source {
        self.folding
            .source()
            .flag("ONE_AXIS", self.one_axis)
            .include(wgsl!("axes"))
            .include(wgsl!("team"))
            .include(wgsl!("reduce"))
    }
}

pub(super) fn encode(
    pass: &mut GpuPass,
    folding: Folding,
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

    let partial_bytes = folding.partial_bytes() * splits.count * outputs;
    let partials = (splits.count > 1).then(|| pass.allocate(partial_bytes)).transpose()?;
    let params = teams
        .params()
        .sizes([splits.count, splits.chunk, outputs, terms, layout.offset])
        .sizes([kept.rank(), folded.rank()])
        .axes(&kept)
        .axes(&folded);
    let stage = if partials.is_some() { folding.into_partials() } else { folding };
    let shader = Reduce { folding: stage, one_axis: folded.rank() == 1 };
    let target = partials.as_ref().unwrap_or(output);
    pass.dispatch(shader, &[input], &[target], &params, teams.groups(splits.count * outputs));

    partials.map_or(Ok(()), |partials| {
        let by_output = Layout::dense(&[splits.count, outputs]).permute(&[1, 0]);
        encode(pass, folding.of_partials(), 1, (&partials, &by_output), output)
    })
}
