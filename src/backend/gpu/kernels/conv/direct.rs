//! Depthwise and other thin convolutions, in plain f32. A thread takes four channels of the result, which
//! may belong to different groups.

use super::operands::Operands;
use super::sites::{SiteParams, SiteShader, Sites};
use crate::Result;
use crate::backend::gpu::kernels::common::{Digits, Epilogue};
use crate::backend::gpu::kernels::gemm::Placement;
use crate::backend::gpu::kernels::{elementwise, reduce};
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, params,
};
use crate::ir::{AxisPhase, ConvRole, ConvSizes, DType, Dims, Phase};

/// A thread takes a strip of this many neighbours in a row.
const PIXELS: usize = 4;
/// Up to these taps and this step along the row, their windows share what they load.
const MAX_LINE: usize = 7;
const MAX_STEP: usize = 2;
/// The most taps and channels whose gradients a thread sums. It suits windows of 3 × 3.
const MAX_COLUMNS: usize = 9;
/// The threads for each multiprocessor that a weight's gradient is divided among,
const THREADS_TO_FILL: usize = 1024;
/// as far as each has between these numbers of strips. The most bounds the error of its sum.
pub const THREAD_STRIPS: [usize; 2] = [8, 512];

params! {
    struct DirectSource {
        sites: SiteParams,
        /// Of one group: the source's, and the other array's.
        channels: [usize; 2],
        /// The other array's, in all groups.
        all_channels: usize,
        row_len: usize,
        strips: usize,
        /// The site of a strip's second value, less that of its first.
        spacing: [isize; 4],
    }

    struct Params {
        source: DirectSource,
        /// Within the weight, as is the distance between a phase's repeats.
        taps: Digits,
        repeats: Digits,
        placement: Placement,
        first_weight: usize,
        tap_count: usize,
        repeat_count: usize,
        words: ProgramWords,
    }

    struct GradientParams {
        source: DirectSource,
        grad_offset: usize,
        /// The taps, times the input's channels.
        columns: usize,
        splits: usize,
    }
}

/// How the four lanes of a thread find their values in the source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lanes {
    /// Each is a group of one channel, so they read one vec4.
    Depthwise,
    /// They are of one group, and so read the same values: one at a time, or four.
    Together(Width),
    Apart,
}

/// What both kernels share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SourceShader {
    dtype: DType,
    lanes: Lanes,
    sites: SiteShader,
    /// Of the other array's channels.
    width: Width,
    line: Line,
}

/// The neighbouring taps that a strip takes at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    taps: usize,
    /// How many of the strip's values lie from one window's start to the next.
    step: usize,
    /// Whether later taps read earlier values.
    is_flipped: bool,
}

impl Line {
    /// With the spacing of its values.
    fn of(sites: &Sites, source_channels: usize) -> (Self, [isize; 4]) {
        let (pitch, step) =
            (sites.pixels.inner_stride(), sites.axes.last().map_or(0, |axis| axis.step));
        match sites.axes.last() {
            Some(&AxisPhase { taps, dilation: dilation @ (-1 | 1), .. })
                if source_channels == 1
                    && (2..=MAX_LINE).contains(&taps.count)
                    && step <= MAX_STEP =>
            {
                (
                    Self { taps: taps.count, step, is_flipped: dilation < 0 },
                    [0, 0, 1, pitch / step as isize],
                )
            }
            _ => (Self { taps: 1, step: 1, is_flipped: false }, [0, 0, step as isize, pitch]),
        }
    }
}

impl SourceShader {
    fn source(self) -> Source {
        let width = match self.lanes {
            Lanes::Depthwise => Width::Vec4,
            Lanes::Together(width) => width,
            Lanes::Apart => Width::One,
        };
        (Source::new().digits().floats("source", 1, self.dtype, width))
            .include(&self.sites.wgsl("").replace("NAME", "source"))
            .constant("PIXELS", PIXELS)
            .constant("LINE", self.line.taps)
            .constant("STEP", self.line.step)
            .flag("IS_FLIPPED", self.line.is_flipped)
            .flag("LANES_ARE_APART", self.lanes == Lanes::Apart)
            .flag("READS_FOUR_CHANNELS", self.lanes == Lanes::Together(Width::Vec4))
            .flag("HAS_VEC4S", self.width == Width::Vec4)
            .include(include_str!("direct_common.wgsl"))
    }
}

impl Operands<'_> {
    /// `together` is how many of a group's channels the kernel can read at once.
    fn direct_source(&self, phase: &Phase, together: Width) -> (SourceShader, DirectSource) {
        let ConvSizes { groups, source_channels, channels, .. } = self.sizes;
        let (sites, all_channels): (Sites, _) =
            (self.windows(phase, self.source.layout.offset), groups * channels);
        let lanes = match [source_channels, channels] {
            [1, 1] if groups.is_multiple_of(4) => Lanes::Depthwise,
            _ if groups == 1 || channels.is_multiple_of(4) => Lanes::Together(together),
            _ => Lanes::Apart,
        };
        let (dtype, width) = (self.source.dtype, Width::dividing(all_channels));
        let (row_len, (line, spacing)) =
            (sites.pixels.inner_size(), Line::of(&sites, source_channels));
        let (channels, strips) = (
            [source_channels, channels],
            sites.pixels.count() / row_len * row_len.div_ceil(PIXELS),
        );
        let params = DirectSource {
            sites: sites.params(),
            channels,
            all_channels,
            row_len,
            strips,
            spacing,
        };
        (SourceShader { dtype, lanes, sites: sites.shader(), width, line }, params)
    }
}

/// The output, or the input's gradient.
pub fn encode(encoder: &mut Encoder, operands: Operands, epilogue: Epilogue) -> Result<()> {
    // As `[taps, source channels, groups, channels]`, so that neighbouring threads read neighbouring values.
    let weight = operands.other;
    let last = weight.layout.shape.len() - 1;
    let order: Dims = (2..last).chain([last, 0, 1]).collect();
    let reordered = encoder.allocate(4 * weight.layout.count())?;
    encoder.with_work_of(weight.layout.count(), |encoder| {
        elementwise::copy(encoder, weight, &weight.layout.permute(&order), DType::F32, &reordered);
    });
    for phase in operands.conv.phases() {
        dispatch(encoder, operands, &phase, &reordered, epilogue);
    }
    Ok(())
}

/// Runs the epilogue on the zeros of a phase without taps.
pub fn store_zeros(encoder: &mut Encoder, operands: Operands, phase: &Phase, epilogue: Epilogue) {
    let ConvSizes { batch, groups, channels, .. } = operands.sizes;
    let pixels: usize = phase.iter().map(|axis| axis.repeats * axis.pixels.count).product();
    encoder.with_work_of(batch * pixels * groups * channels, |encoder| {
        dispatch(encoder, operands, phase, operands.other.gpu_buffer(), epilogue);
    });
}

fn dispatch(
    encoder: &mut Encoder,
    operands: Operands,
    phase: &Phase,
    weight: &GpuBuffer,
    epilogue: Epilogue,
) {
    let source_channels = operands.sizes.source_channels;
    let (shader, source) = operands.direct_source(phase, Width::dividing(source_channels));
    let [taps, repeats] = operands.taps_in_weight(phase, source_channels * source.all_channels);
    let threads = repeats.count() * source.strips * source.all_channels.div_ceil(4);
    let mut args = ProgramArgs::new(2);
    let code =
        args.code(epilogue.program, epilogue.inputs, shader.width, Some(source.all_channels));
    let params = Params {
        source,
        taps: (&taps).into(),
        repeats: (&repeats).into(),
        placement: operands.placement(phase, 1),
        first_weight: taps.offset,
        tap_count: phase.iter().map(|axis| axis.taps.count).product(),
        repeat_count: repeats.count(),
        words: args.take_words(),
    };
    let is_placed = phase.iter().any(|axis| axis.pixels.step > 1);
    let (axes, is_transposed) =
        (operands.conv.geometry.len(), operands.result() == ConvRole::Input);
    let shader = Direct { source: shader, axes, is_placed, is_transposed, code };
    let inputs = args.inputs_after(&[operands.source.gpu_buffer(), weight]);
    encoder.dispatch(shader, &inputs, epilogue.outputs, &params, threads.div_ceil(THREADS));
}

#[derive(PartialEq, Eq, Hash)]
struct Direct {
    source: SourceShader,
    axes: usize,
    is_placed: bool,
    is_transposed: bool,
    code: Code,
}

impl Shader for Direct {
    const NAME: &str = "conv_direct";
    type Params = Params;

    // Pixels and channels are clamped, a site in the padding reads the first pixel, and stores are tested.
    // No size is zero, and each loop counts up to one. The epilogue reads its views at the positions stored.
    fn is_unchecked(&self) -> bool {
        !self.code.program.needs_checks()
    }

    fn source(&self) -> Source {
        (self.source.source().floats("other", 2, DType::F32, self.source.width))
            .constant("AXES", self.axes)
            .flag("IS_PLACED", self.is_placed)
            .flag("IS_TRANSPOSED", self.is_transposed)
            .include(include_str!("direct.wgsl"))
            .epilogue(None, &self.code, DType::F32)
    }
}

pub fn weight_gradient(
    encoder: &mut Encoder,
    operands: Operands,
    epilogue: Epilogue,
) -> Result<()> {
    let (shader, source) = operands.direct_source(&operands.conv.phases()[0], Width::One);
    let columns = operands.sizes.taps * operands.sizes.source_channels;
    let lines = columns / shader.line.taps;
    let own_lines = lines.div_ceil(lines.div_ceil(MAX_COLUMNS / shader.line.taps));
    let (count, strips) = (source.all_channels * columns, source.strips);
    let threads = source.all_channels.div_ceil(4) * lines.div_ceil(own_lines);
    let to_fill = THREADS_TO_FILL * encoder.capabilities().multiprocessors / threads;
    let splits = to_fill.min(strips / THREAD_STRIPS[0]).max(strips.div_ceil(THREAD_STRIPS[1]));

    let partials = encoder.allocate(4 * splits * count)?;
    let params =
        GradientParams { source, grad_offset: operands.other.layout.offset, columns, splits };
    let inputs = [operands.source.gpu_buffer(), operands.other.gpu_buffer()];
    let shader = WeightGradient { source: shader, lines: own_lines };
    encoder.dispatch(shader, &inputs, &[&partials], &params, (splits * threads).div_ceil(THREADS));
    reduce::sum_rows(encoder, partials, [splits, count], epilogue)
}

#[derive(PartialEq, Eq, Hash)]
struct WeightGradient {
    source: SourceShader,
    /// Of a thread.
    lines: usize,
}

impl Shader for WeightGradient {
    const NAME: &str = "conv_direct_backward_weight";
    type Params = GradientParams;

    // As for the other direct kernel.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        (self.source.source().floats("other", 2, self.source.dtype, self.source.width))
            .constant("LINES", self.lines)
            .include(include_str!("direct_backward_weight.wgsl"))
    }
}
