//! How a convolution's kernels address their arrays. `sites.wgsl` has the other half.

use smallvec::SmallVec;

use super::operands::Operands;
use crate::backend::gpu::kernels::common::Digits;
use crate::backend::gpu::kernels::gemm::Placement;
use crate::backend::gpu::shader::params;
use crate::ir::{AxisPhase, ConvRole, ConvSizes, Layout, MAX_AXES, Phase};

params! {
    pub struct SiteParams {
        pixels: Digits,
        taps: Digits,
        /// For each spatial axis, as in an [`AxisPhase`].
        origins: [isize; 4],
        steps: [isize; 4],
        dilations: [isize; 4],
        sizes: [isize; 4],
        offset: usize,
    }
}

/// An array as a matrix, whose rows and columns each count over up to four axes. Its rows are pixels and its
/// columns taps and channels, or whatever else takes their place. The last axis of the columns is contiguous.
#[derive(Clone)]
pub struct Sites {
    /// With the offset of the whole, which may lie in the padding.
    pub pixels: Layout,
    pub taps: Layout,
    /// Empty if no site lies outside the array.
    pub axes: SmallVec<[AxisPhase; MAX_AXES]>,
}

/// What the WGSL of [`Sites`] depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteShader {
    digits: [usize; 2],
    bounded_axes: usize,
}

impl Sites {
    /// All of them lie inside the array.
    pub fn plain(pixels: &Layout, taps: &Layout) -> Self {
        Self { pixels: pixels.merged(), taps: taps.merged(), axes: SmallVec::new() }
    }

    pub fn shader(&self) -> SiteShader {
        let digits = [&self.pixels, &self.taps].map(|layout| layout.shape.len());
        SiteShader { digits, bounded_axes: self.axes.len() }
    }

    pub fn params(&self) -> SiteParams {
        let each = |field: fn(&AxisPhase) -> isize| {
            let mut values = [0; 4];
            let slots = values[MAX_AXES - self.axes.len()..].iter_mut();
            slots.zip(&self.axes).for_each(|(slot, axis)| *slot = field(axis));
            values
        };
        SiteParams {
            pixels: (&self.pixels).into(),
            taps: (&self.taps).into(),
            origins: each(|axis| axis.origin),
            steps: each(|axis| axis.step as isize),
            dilations: each(|axis| axis.dilation),
            sizes: each(|axis| axis.source_size as isize),
            offset: self.pixels.offset,
        }
    }
}

impl SiteShader {
    /// `sites.wgsl` and then `more`, with NAME still in them.
    pub fn wgsl(self, more: &str) -> String {
        [include_str!("sites.wgsl"), more]
            .concat()
            .replace("PIXEL_DIGITS", &format!("{}u", self.digits[0]))
            .replace("TAP_DIGITS", &format!("{}u", self.digits[1]))
            .replace("BOUNDED_AXES", &format!("{}u", self.bounded_axes))
    }
}

/// From sizes and strides.
pub fn layout_of(axes: impl IntoIterator<Item = (usize, isize)>, offset: usize) -> Layout {
    let (shape, strides) = axes.into_iter().unzip();
    Layout { shape, strides, offset }
}

impl Operands<'_> {
    /// Those of `phase` that the convolution has.
    pub fn axes<'a>(&self, phase: &'a Phase) -> &'a [AxisPhase] {
        &phase[MAX_AXES - self.conv.geometry.len()..]
    }

    /// The windows of the source's first group, for an array that starts at `offset`.
    pub fn windows(&self, phase: &Phase, offset: usize) -> Sites {
        let (axes, whole) = (self.axes(phase), Layout::dense(&self.source.layout.shape));
        let along = || axes.iter().zip(&whole.strides[1..]);
        let origin = along().map(|(axis, stride)| axis.origin * stride).sum();
        let pixels = along().map(|(axis, stride)| (axis.pixels.count, axis.step as isize * stride));
        let pixels = [(self.sizes.batch, whole.strides[0])].into_iter().chain(pixels);
        let pixels = layout_of(pixels, offset.wrapping_add_signed(origin));
        let taps = along().map(|(axis, stride)| (axis.taps.count.max(1), axis.dilation * stride));
        let taps = layout_of(taps.chain([(self.sizes.source_channels, 1)]), 0);
        match axes.iter().all(AxisPhase::is_pointwise) {
            true => Sites::plain(&pixels, &taps),
            false => Sites { pixels, taps, axes: axes.into() },
        }
    }

    /// A phase's taps within a weight whose neighbouring taps lie `stride` apart, and the distances between
    /// its repeats.
    pub fn taps_in_weight(&self, phase: &Phase, stride: usize) -> [Layout; 2] {
        let whole =
            Layout::dense(&[phase[0].taps.size, phase[1].taps.size, phase[2].taps.size, stride]);
        let along = || phase.iter().zip(&whole.strides);
        let first = along().map(|(axis, &stride)| axis.taps.first * stride as usize).sum();
        let taps = along()
            .map(|(axis, stride)| (axis.taps.count.max(1), axis.taps.step as isize * stride));
        [
            layout_of(taps, first),
            layout_of(along().map(|(axis, &stride)| (axis.repeats, stride)), 0),
        ]
    }

    /// Where a phase's pixels lie in the result. The matrices are `groups` of them, and then its repeats.
    pub fn placement(&self, phase: &Phase, groups: usize) -> Placement {
        debug_assert_ne!(self.result(), ConvRole::Weight);
        let ConvSizes { batch, channels, .. } = self.sizes;
        let [depth, height, width] = phase.map(|axis| axis.pixels.size);
        let whole = Layout::dense(&[batch, depth, height, width, self.sizes.groups * channels]);
        let along = || phase.iter().zip(&whole.strides[1..]);
        let repeats = along().map(|(axis, &stride)| (axis.repeats, stride));
        let matrices = layout_of([(groups, channels as isize)].into_iter().chain(repeats), 0);
        let pixels =
            along().map(|(axis, stride)| (axis.pixels.count, axis.pixels.step as isize * stride));
        let rows = layout_of([(batch, whole.strides[0])].into_iter().chain(pixels), 0);
        let offset = along().map(|(axis, &stride)| axis.pixels.first * stride as usize).sum();
        Placement { matrices: (&matrices).into(), rows: (&rows).into(), offset }
    }
}
