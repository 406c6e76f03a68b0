//! Depthwise and other thin convolutions, in plain f32. A thread takes four channels of the result, which
//! may belong to different groups.

use super::Operands;
use super::sites::{SiteParams, SiteShader, Sites};
use crate::Result;
use crate::backend::gpu::kernels::common::{Digits, Epilogue};
use crate::backend::gpu::kernels::gemm::Placement;
use crate::backend::gpu::kernels::{elementwise, reduce};
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, params,
};
use crate::ir::{ConvSizes, DType, Dims, Phase};

/// The pixels of a thread, which share its loads of the weight.
const PIXELS: usize = 4;
/// The most taps and channels whose gradients a thread sums. It suits windows of 3 × 3.
const MAX_COLUMNS: usize = 9;
/// The threads for each multiprocessor that a weight's gradient is divided among,
const THREADS_TO_FILL: usize = 1024;
/// as far as each has between these numbers of pixels. The most bounds the error of its sum.
const THREAD_PIXELS: [usize; 2] = [32, 2048];

params! {
    struct DirectSource {
        sites: SiteParams,
        /// Of one group: the source's, and the other array's.
        channels: [usize; 2],
        /// The other array's, in all groups.
        all_channels: usize,
        pixels: usize,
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
        let (channels, pixels) = ([source_channels, channels], sites.pixels.count());
        let params = DirectSource { sites: sites.params(), channels, all_channels, pixels };
        (SourceShader { dtype, lanes, sites: sites.shader(), width }, params)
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
    let threads =
        repeats.count() * source.pixels.div_ceil(PIXELS) * source.all_channels.div_ceil(4);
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
    let shader = Direct { source: shader, axes: operands.conv.geometry.len(), is_placed, code };
    let inputs = args.inputs_after(&[operands.source.gpu_buffer(), weight]);
    encoder.dispatch(shader, &inputs, epilogue.outputs, &params, threads.div_ceil(THREADS));
}

#[derive(PartialEq, Eq, Hash)]
struct Direct {
    source: SourceShader,
    axes: usize,
    is_placed: bool,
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
            .constant("PIXELS", PIXELS)
            .constant("AXES", self.axes)
            .flag("IS_PLACED", self.is_placed)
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
    let own_columns = columns.div_ceil(columns.div_ceil(MAX_COLUMNS));
    let (count, pixels) = (source.all_channels * columns, source.pixels);
    let threads = source.all_channels.div_ceil(4) * columns.div_ceil(own_columns);
    let to_fill = THREADS_TO_FILL * encoder.capabilities().multiprocessors / threads;
    let splits = to_fill.min(pixels / THREAD_PIXELS[0]).max(pixels.div_ceil(THREAD_PIXELS[1]));

    let partials = encoder.allocate(4 * splits * count)?;
    let params =
        GradientParams { source, grad_offset: operands.other.layout.offset, columns, splits };
    let inputs = [operands.source.gpu_buffer(), operands.other.gpu_buffer()];
    let shader = WeightGradient { source: shader, columns: own_columns };
    encoder.dispatch(shader, &inputs, &[&partials], &params, (splits * threads).div_ceil(THREADS));
    reduce::sum_rows(encoder, partials, [splits, count], epilogue)
}

#[derive(PartialEq, Eq, Hash)]
struct WeightGradient {
    source: SourceShader,
    /// Of a thread.
    columns: usize,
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
            .constant("COLUMNS", self.columns)
            .include(include_str!("direct_backward_weight.wgsl"))
    }
}
