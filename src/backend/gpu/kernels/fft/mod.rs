//! Fourier transforms of lines that fit in workgroup memory, by Stockham's algorithm. A real signal of even
//! length is transformed as a complex one of half the length.

use smallvec::SmallVec;

use super::common::Call;
use crate::backend::Support;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::gpu::shader::{Axes, Shader, Source, THREADS, params};
use crate::ir::{Fft, FftKind, Walk};

const RADICES: [usize; 6] = [8, 4, 2, 3, 5, 7];
/// The complex values of a thread, unless a line is longer than a workgroup then holds.
const POINTS_A_THREAD: usize = 8;
const MAX_POINTS: usize = 4096;
const POINT_BYTES: usize = 8;

params! {
    struct Params {
        lines: usize,
        rank: usize,
        /// Of the real and of the imaginary part.
        offsets: [usize; 2],
        strides: [usize; 2],
        scale: f32,
        paired_scale: f32,
        axes: Axes,
    }
}

/// The length of the complex transform that the workgroup runs.
fn points(fft: Fft) -> Option<usize> {
    match fft.kind {
        FftKind::Forward | FftKind::Inverse => Some(fft.len),
        FftKind::FromReal | FftKind::ToReal => fft.len.is_multiple_of(2).then_some(fft.len / 2),
    }
}

/// That of each pass, unless `points` has a larger prime factor.
fn radices(mut points: usize) -> Option<Vec<usize>> {
    let mut passes = Vec::new();
    while points > 1 {
        points /=
            *passes.push_mut(RADICES.into_iter().find(|&radix| points.is_multiple_of(radix))?);
    }
    Some(passes)
}

pub fn support(fft: Fft, capabilities: &Capabilities) -> Option<Support> {
    let most = MAX_POINTS.min(capabilities.workgroup_bytes / POINT_BYTES);
    radices(points(fft).filter(|&points| points <= most)?).map(|_| Support::PLAIN)
}

#[derive(PartialEq, Eq, Hash)]
struct Stockham {
    kind: FftKind,
    points: usize,
    /// Whether neighbouring threads load from neighbouring lines, which then lie closer than a line's values.
    loads_across: bool,
}

impl Stockham {
    /// The threads of a line.
    fn lanes(&self) -> usize {
        self.points.div_ceil(POINTS_A_THREAD).min(THREADS)
    }

    /// Those of a workgroup.
    fn lines(&self) -> usize {
        THREADS / self.lanes()
    }
}

impl Shader for Stockham {
    const NAME: &str = "fft";
    type Params = Params;

    /// Its loops have constant bounds, and lines past the last are neither read nor written.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let mut source = Source::new()
            .axes()
            .constant("POINTS", self.points)
            .constant("LANES", self.lanes())
            .constant("LINES", self.lines())
            .flag("LOADS_ACROSS", self.loads_across)
            .flag("IS_INVERSE", matches!(self.kind, FftKind::Inverse | FftKind::ToReal))
            .flag("FROM_REAL", self.kind == FftKind::FromReal)
            .flag("TO_REAL", self.kind == FftKind::ToReal)
            .include(include_str!("butterflies.wgsl"))
            .include(include_str!("fft.wgsl"));
        let (mut span, mut calls) = (1, String::new());
        for radix in radices(self.points).expect("`support` has seen it") {
            // A pass keeps its values in registers, so it needs a copy of its code with its own constants.
            let pass = include_str!("pass.wgsl")
                .replace("IS_EVEN_RADIX", &radix.is_multiple_of(2).to_string())
                .replace("BUTTERFLY", &format!("butterfly_{radix}"))
                .replace("RADIX", &format!("{radix}u"))
                .replace("SPAN", &format!("{span}u"))
                .replace("PASS", &format!("pass_{span}"));
            calls += &format!("pass_{span}(line, lane);");
            (source, span) = (source.include(&pass), span * radix);
        }
        source.include(&format!("fn all_passes(line: u32, lane: u32) {{ {calls} }}"))
    }
}

pub fn encode(encoder: &mut Encoder, fft: Fft, call: Call) {
    // A real input stands for both parts.
    let [re, im] = [0, call.inputs.len() - 1].map(|part| call.inputs[part].layout);
    let last = re.shape.len() - 1;
    let starts = Walk::new(&re.shape[..last], [&re.strides[..last], &im.strides[..last]]);
    let loads_across = (1..re.inner_stride().abs()).contains(&starts.inner_stride(0).abs());
    let shader = Stockham {
        kind: fft.kind,
        points: points(fft).expect("`support` has seen it"),
        loads_across,
    };
    let params = Params {
        lines: starts.count(),
        rank: starts.rank(),
        offsets: [re.offset, im.offset],
        strides: [re, im].map(|part| part.inner_stride() as usize),
        scale: fft.scale.to_f32(),
        paired_scale: fft.paired_scale.to_f32(),
        axes: (&starts).into(),
    };
    let inputs: SmallVec<[_; 2]> = call.inputs.iter().map(|input| input.gpu_buffer()).collect();
    let workgroups = params.lines.div_ceil(shader.lines());
    encoder.dispatch(shader, &inputs, call.outputs, &params, workgroups);
}
