//! Pooling and resizing. A thread gathers four channels of one result, forward and backward.

use super::common::Epilogue;
use crate::Result;
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Array, Code, ProgramArgs, ProgramWords, Shader, Source, THREADS, Width, params,
};
use crate::backend::{Input, Operand, Support};
use crate::ir::{DType, Geometry, Pool, PoolMode, PoolWindows, Program};

/// Lavapipe cuts a longer loop short, and a longer chain of sums loses its small terms.
const MAX_LOOP: usize = 1 << 13;
/// Up to this size, f32 puts the nearest position within one of its place.
const MAX_RESIZED: usize = 1 << 22;

/// Steps and dilations up to this are compiled in, which spares dividing by them.
const MAX_CONSTANT: usize = 2;

params! {
    struct Axis {
        size: usize,
        windows: usize,
        taps: usize,
        step: usize,
        dilation: usize,
        padding: usize,
        /// Of [`PoolWindows::line`].
        slope: usize,
        intercept: isize,
        divisor: usize,
        /// Of [`PoolWindows::nearest_scale`].
        scale: f32,
    }

    struct Params {
        /// Of the results.
        count: usize,
        inner: usize,
        offset: usize,
        axes: Array<Axis> [3],
        words: ProgramWords,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pass {
    Forward,
    /// Finds where each maximum lies, for the pass that follows.
    Argmax,
    Backward,
}

#[derive(PartialEq, Eq, Hash)]
struct PoolShader {
    pass: Pass,
    mode: PoolMode,
    windows: PoolWindows,
    axes: usize,
    /// The step and the dilation of all axes, each 0 unless it is the same and small.
    spacing: [usize; 2],
    dtype: DType,
    code: Code,
}

impl Shader for PoolShader {
    const NAME: &str = "pool";
    type Params = Params;

    // Windows are cut to the input, and ranges of them to the output. No size or step is zero, and each loop counts
    // towards an end. The epilogue reads its views at the positions stored.
    fn is_unchecked(&self) -> bool {
        !self.code.program.needs_checks()
    }

    fn source(&self) -> Source {
        let Self { pass, mode, windows, dtype, ref code, .. } = *self;
        let main = match pass {
            Pass::Backward => include_str!("backward.wgsl"),
            _ => include_str!("forward.wgsl"),
        };
        (Source::new().digits().floats("input", 1, dtype, code.width))
            .constant("AXES", self.axes)
            .constant("STEP", self.spacing[0])
            .constant("DILATION", self.spacing[1])
            .constant("LANES", code.width.lanes())
            .flag("HAS_VEC4S", code.width == Width::Vec4)
            .flag("IS_MAX", mode == PoolMode::Max)
            .flag("FINDS_ARGMAX", pass == Pass::Argmax)
            .flag("COUNTS_PADDING", mode == PoolMode::Mean { counts_padding: true })
            .flag("IS_SLIDING", windows == PoolWindows::Sliding)
            .flag("IS_ADAPTIVE", windows == PoolWindows::Adaptive)
            .flag("IS_LINEAR", matches!(windows, PoolWindows::Linear { .. }))
            .flag("BY_CENTRE", windows == PoolWindows::Nearest { by_centre: true })
            .include(include_str!("windows.wgsl"))
            .include(main)
            .epilogue(None, code, if pass == Pass::Argmax { DType::I32 } else { DType::F32 })
    }
}

pub(super) fn support(
    pool: &Pool,
    inputs: &[Operand],
    capabilities: &Capabilities,
) -> Option<Support> {
    let fits = |axis: &Geometry| {
        let (slope, _, divisor) = pool.windows.line(axis);
        let most = (slope * (axis.windows + 1)).max(divisor * (axis.size + 2));
        axis.size.max(axis.windows) <= MAX_RESIZED && most <= i32::MAX as usize
    };
    let is_too_long = pool.most_taps().max(pool.most_overlaps()) > MAX_LOOP;
    if is_too_long && (capabilities.is_software || pool.mode != PoolMode::Max)
        || pool.windows != PoolWindows::Sliding && !pool.axes.iter().all(fits)
    {
        return None;
    }
    let has_vec4s = inputs[0].layout.inner_size().is_multiple_of(4);
    let writes = if has_vec4s { Support::ALL_NARROW } else { &[] };
    Some(Support { reads: &[DType::F16, DType::BF16], writes, ..Support::PLAIN })
}

pub(super) fn encode(
    encoder: &mut Encoder,
    (pool, is_backward): (&Pool, bool),
    operands: &[Input],
    epilogue: Epilogue,
) -> Result<()> {
    let launch = |encoder: &mut Encoder,
                  pass,
                  input: &Input,
                  winners: Option<&GpuBuffer>,
                  epilogue: Epilogue| {
        let (shape, inner) = (&input.layout.shape, input.layout.inner_size());
        let sizes =
            pool.axes.iter().map(|own| if pass == Pass::Backward { own.size } else { own.windows });
        let (count, width) = (shape[0] * sizes.product::<usize>() * inner, Width::dividing(inner));
        let own = Vec::from_iter([input.gpu_buffer()].into_iter().chain(winners));
        let mut args = ProgramArgs::new(own.len());
        let code = args.code(epilogue.program, epilogue.inputs, width, Some(inner));
        let axes = Geometry::padded_to_axes(&pool.axes).map(|axis| {
            let Geometry { size, windows, taps, spacing, padding: [padding, _] } = axis;
            let ((slope, intercept, divisor), scale) =
                (pool.windows.line(&axis), PoolWindows::nearest_scale(&axis));
            let (step, dilation) = (spacing.step, spacing.dilation);
            Axis { size, windows, taps, step, dilation, padding, slope, intercept, divisor, scale }
        });
        let (offset, words) = (input.layout.offset, args.take_words());
        let params = Params { count, inner, offset, axes: axes.into_iter().collect(), words };
        let Pool { mode, windows, .. } = *pool;
        let spacing =
            [|axis: &Geometry| axis.spacing.step, |axis: &Geometry| axis.spacing.dilation].map(
                |of| {
                    let first = of(&pool.axes[0]);
                    if first <= MAX_CONSTANT && pool.axes.iter().all(|axis| of(axis) == first) {
                        first
                    } else {
                        0
                    }
                },
            );
        let shader = PoolShader {
            pass,
            mode,
            windows,
            axes: pool.axes.len(),
            spacing,
            dtype: input.dtype,
            code,
        };
        let workgroups = count.div_ceil(width.lanes() * THREADS);
        encoder.dispatch(shader, &args.inputs_after(&own), epilogue.outputs, &params, workgroups);
    };
    match operands {
        [grad, x] => {
            let winners = encoder.allocate(4 * grad.layout.count())?;
            let program = &Program::result(DType::I32);
            launch(
                encoder,
                Pass::Argmax,
                x,
                None,
                Epilogue { program, inputs: &[], outputs: &[&winners] },
            );
            launch(encoder, Pass::Backward, grad, Some(&winners), epilogue);
        }
        _ => {
            let pass = if is_backward { Pass::Backward } else { Pass::Forward };
            launch(encoder, pass, &operands[0], None, epilogue);
        }
    }
    Ok(())
}
