//! Sampling an image at the points of a grid. `gpu/kernels/grid_sample` is its twin.

use bytemuck::cast_slice_mut;

use super::{Call, TASK, elements, for_each_task};
use crate::backend::Input;
use crate::ir::{GridPadding, GridPass, GridSample, MAX_AXES};

/// A pixel that a point reads. Outside the image there is none.
#[derive(Clone, Copy, Default)]
struct Tap {
    pixel: Option<usize>,
    weight: f32,
    /// Of the weight, by each coordinate.
    derivatives: [f32; MAX_AXES],
}

/// The element of a strided input of three axes.
fn reader<'a>(input: &'a Input) -> impl Fn([usize; 3]) -> f32 + Sync + 'a {
    let (values, layout) = (elements::<f32>(input.buffer()), input.layout);
    let (offset, strides) = (layout.offset, [0, 1, 2].map(|axis| layout.strides[axis]));
    move |index| {
        let step = |axis: usize| index[axis] as isize * strides[axis];
        values[offset.wrapping_add_signed(step(0) + step(1) + step(2))]
    }
}

pub(super) fn run(Call { inputs, outputs, .. }: Call, sampling: GridSample, pass: GridPass) {
    let &[batch, points, axes] = &inputs[0].layout.shape[..] else {
        unreachable!("it has three axes")
    };
    let (channels, output) = (inputs[1].layout.inner_size(), cast_slice_mut::<_, f32>(outputs[0]));
    let [grid, source, last] = [0, 1, inputs.len() - 1].map(|input| reader(&inputs[input]));
    let find_taps = |taps: &mut Vec<Tap>, example, point| {
        taps.clear();
        taps.push(Tap { pixel: Some(0), weight: 1.0, ..Tap::default() });
        (0..axes).rev().for_each(|axis| spread(taps, sampling, axis, grid([example, point, axis])));
    };
    if pass == GridPass::ImageGradient {
        return for_each_task(output.chunks_mut(output.len() / batch), |example, image| {
            let mut taps = Vec::new();
            image.fill(0.0);
            for point in 0..points {
                find_taps(&mut taps, example, point);
                for (pixel, weight) in taps.iter().filter_map(|tap| Some((tap.pixel?, tap.weight)))
                {
                    for (channel, sum) in
                        image[pixel * channels..][..channels].iter_mut().enumerate()
                    {
                        *sum += weight * source([example, point, channel]);
                    }
                }
            }
        });
    }
    let (width, per_task) = (output.len() / (batch * points), (TASK / 16).div_ceil(channels));
    for_each_task(output.chunks_mut(per_task * width), |task, rows| {
        let mut taps = Vec::new();
        rows.fill(0.0);
        for (index, row) in (task * per_task..).zip(rows.chunks_mut(width)) {
            let (example, point) = (index / points, index % points);
            find_taps(&mut taps, example, point);
            for tap in &taps {
                let value =
                    |channel| tap.pixel.map_or(0.0, |pixel| source([example, pixel, channel]));
                if pass == GridPass::Forward {
                    row.iter_mut()
                        .enumerate()
                        .for_each(|(channel, sum)| *sum += tap.weight * value(channel));
                } else {
                    let pull: f32 = (0..channels)
                        .map(|channel| value(channel) * last([example, point, channel]))
                        .sum();
                    row.iter_mut()
                        .zip(tap.derivatives)
                        .for_each(|(sum, derivative)| *sum += derivative * pull);
                }
            }
        }
    });
}

/// Replaces each of the `taps` along the outer axes by those around `coordinate` along `axis`.
fn spread(taps: &mut Vec<Tap>, sampling: GridSample, axis: usize, coordinate: f32) {
    let size = sampling.sizes[axis] as usize;
    let last = (size - 1) as f32;
    let scale = 0.5 * if sampling.aligns_corners { last } else { size as f32 };
    let place = coordinate * scale + 0.5 * last;
    let (inside, direction) = brought_inside(sampling, place, last);
    let count = taps.len();
    for tap in 0..sampling.taps {
        let offset = f32::from(tap);
        let (at, weight, derivative) = match sampling.taps {
            1 => (inside.round_ties_even(), if place.is_nan() { place } else { 1.0 }, 0.0),
            2 if tap == 0 => (inside.floor(), 1.0 - (inside - inside.floor()), -direction),
            2 => (inside.floor() + 1.0, inside - inside.floor(), direction),
            _ => {
                let (weight, derivative) = cubic(place - place.floor() - (offset - 1.0), tap);
                (
                    brought_inside(sampling, place.floor() + (offset - 1.0), last).0,
                    weight,
                    derivative,
                )
            }
        };
        // A NaN reads the first pixel, and spoils the result by its weight.
        let own =
            (at.is_nan() || (0.0..=last).contains(&at)).then_some((at as usize).min(size - 1));
        for index in 0..count {
            let outer = taps[index];
            let mut derivatives = outer.derivatives.map(|other| other * weight);
            derivatives[axis] = outer.weight * derivative * scale;
            let pixel = outer.pixel.zip(own).map(|(start, own)| start * size + own);
            taps.push(Tap { pixel, weight: outer.weight * weight, derivatives });
        }
    }
    taps.drain(..count);
}

/// The place among the pixels from 0 to `last` that stands in for this one, and its derivative.
fn brought_inside(sampling: GridSample, mut place: f32, last: f32) -> (f32, f32) {
    let margin = if sampling.aligns_corners { 0.0 } else { 0.5 };
    let (span, mut direction) = (last + 2.0 * margin, 1.0);
    match sampling.padding {
        GridPadding::Zeros => return (place, 1.0),
        GridPadding::Reflection if span > 0.0 => {
            let phase = (place + margin).abs() % (2.0 * span);
            direction = if (place + margin < 0.0) == (phase < span) { -1.0 } else { 1.0 };
            place = if phase < span { phase } else { 2.0 * span - phase } - margin;
        }
        _ => {}
    }
    (place.clamp(0.0, last), if place > 0.0 && place < last { direction } else { 0.0 })
}

/// The weight of one of the four taps, which the point lies `past`, and its derivative.
fn cubic(past: f32, tap: u8) -> (f32, f32) {
    const A: f32 = GridSample::SHARPNESS as f32;
    let side = if tap > 1 { -1.0 } else { 1.0 };
    let d = side * past;
    match tap {
        1 | 2 => (
            ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0,
            side * (3.0 * (A + 2.0) * d - 2.0 * (A + 3.0)) * d,
        ),
        _ => (A * (d - 1.0) * (d - 2.0) * (d - 2.0), side * A * (d - 2.0) * (3.0 * d - 4.0)),
    }
}
