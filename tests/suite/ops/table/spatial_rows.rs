//! The rows of sampling, resizing, patches and volumes.

use tapegrad::Interpolation::{Bicubic, Bilinear, Nearest, NearestExact};
use tapegrad::{
    ConvOptions, GridPadding, GridSampleOptions, InterpolateOptions, Interpolation, PadMode,
    PoolOptions, nn,
};

use super::Trait::*;
use super::samples::{Input, between, real};
use super::{Row, row, rows_of};

const IMAGES: [Input; 1] = [real(&[2, 3, 4, 7])];
const LARGE: [Input; 1] = [real(&[1, 2, 13, 23])];
const VOLUMES: [Input; 1] = [real(&[2, 3, 4, 5, 6])];
/// With points on both sides of each edge, and some that reflect twice.
const SAMPLED: [Input; 2] = [real(&[2, 3, 4, 5]), between(-1.4, 1.4, &[2, 3, 7, 2])];
const FAR: [Input; 2] = [real(&[2, 3, 4, 5]), between(-4.0, 4.0, &[2, 3, 7, 2])];

fn sampling(mode: Interpolation, padding: GridPadding, aligns_corners: bool) -> GridSampleOptions {
    GridSampleOptions::new(mode).padding_mode(padding).align_corners(aligns_corners)
}

fn antialiased(mode: Interpolation) -> InterpolateOptions {
    InterpolateOptions::new(mode).antialias(true)
}

fn spaced() -> ConvOptions {
    ConvOptions::new().stride((1, 2)).padding((1, 2)).dilation((2, 1))
}

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    row("grid_sample", SAMPLED, "F.grid_sample(a, b)", |[a, b]| a.grid_sample(b, Bilinear))
        .refuses("grid [1, 3, 7, 2] does not fit input [2, 3, 4, 5]", |[a, b]| a.grid_sample(&b.narrow(0, 0, 1), Bilinear))
        .refuses("and a grid [batch, .., axes]", |[a, b]| a.grid_sample(&b.transpose(2, 3), Bilinear)),
    row("grid_sample: of many channels", [real(&[2, 8, 4, 5]), between(-1.4, 1.4, &[2, 3, 3, 2])], "F.grid_sample(a, b, align_corners=True)", |[a, b]| a.grid_sample(b, sampling(Bilinear, GridPadding::Zeros, true))).is(Fixed),
    row("grid_sample: at the border", SAMPLED, "F.grid_sample(a, b, 'bilinear', 'border')", |[a, b]| a.grid_sample(b, sampling(Bilinear, GridPadding::Border, false))).is(Fixed),
    row("grid_sample: reflected", FAR, "F.grid_sample(a, b, 'bilinear', 'reflection')", |[a, b]| a.grid_sample(b, sampling(Bilinear, GridPadding::Reflection, false))).is(Fixed),
    row("grid_sample: nearest", FAR, "F.grid_sample(a, b, 'nearest', 'reflection', True)", |[a, b]| a.grid_sample(b, sampling(Nearest, GridPadding::Reflection, true))).is(Fixed),
    row("grid_sample: cubic", SAMPLED, "F.grid_sample(a, b, 'bicubic')", |[a, b]| a.grid_sample(b, Bicubic)).is(Fixed),
    row("grid_sample: cubic and reflected", FAR, "F.grid_sample(a, b, 'bicubic', 'reflection')", |[a, b]| a.grid_sample(b, sampling(Bicubic, GridPadding::Reflection, false))).is(Fixed),
    row("grid_sample: of volumes", [real(&[2, 2, 3, 4, 5]), between(-1.3, 1.3, &[2, 2, 3, 2, 3])], "F.grid_sample(a, b)", |[a, b]| a.grid_sample(b, Bilinear)).is(Fixed),
    row("affine_grid", [real(&[4, 2, 3])], "F.affine_grid(a, (4, 1, 3, 5))", |[a]| a.affine_grid([4, 1, 3, 5], false)).is(Widens)
        .refuses("matrices [4, 2, 3] do not fit an output of [3, 1, 3, 5]", |[a]| a.affine_grid([3, 1, 3, 5], false)),
    row("affine_grid: of volumes", [real(&[2, 3, 4])], "F.affine_grid(a, (2, 1, 2, 1, 5), True)", |[a]| a.affine_grid([2, 1, 2, 1, 5], true)).is(Fixed),

    row("interpolate: cubic", IMAGES, "F.interpolate(a, (9, 5), mode='bicubic')", |[a]| a.interpolate((9, 5), Bicubic)).is(FloatsOnly),
    row("interpolate: cubic, by corners", IMAGES, "F.interpolate(a, (4, 12), mode='bicubic', align_corners=True)", |[a]| a.interpolate([4, 12], InterpolateOptions::new(Bicubic).align_corners(true))).is(Fixed),
    row("interpolate: antialiased", LARGE, "F.interpolate(a, (5, 30), mode='bilinear', antialias=True)", |[a]| a.interpolate([5, 30], antialiased(Bilinear))).is(Fixed)
        .refuses("antialias needs a linear or cubic mode, not Nearest", |[a]| a.interpolate([5, 30], antialiased(Nearest))),
    row("interpolate: cubic and antialiased", LARGE, "F.interpolate(a, (6, 4), mode='bicubic', antialias=True)", |[a]| a.interpolate([6, 4], antialiased(Bicubic))).is(Fixed),
    row("interpolate_by", IMAGES, "F.interpolate(a, scale_factor=(1.7, 0.6), mode='bilinear')", |[a]| a.interpolate_by([1.7, 0.6], Bilinear)).is(FloatsOnly)
        .refuses("size must be from 1", |[a]| a.interpolate_by([0.1, -2.0], Bilinear)),
    row("interpolate_by: a whole factor", IMAGES, "F.interpolate(a, scale_factor=2.)", |[a]| a.interpolate_by([2.0; 2], Nearest)).is(Fixed),
    row("interpolate_by: nearest", IMAGES, "F.interpolate(a, scale_factor=(1.7, 0.6))", |[a]| a.interpolate_by([1.7, 0.6], Nearest)).is(Fixed),
    row("interpolate_by: by centres", IMAGES, "F.interpolate(a, scale_factor=(1.7, 0.6), mode='nearest-exact')", |[a]| a.interpolate_by([1.7, 0.6], NearestExact)).is(Fixed),
    row("interpolate_by: cubic", IMAGES, "F.interpolate(a, scale_factor=(1.1, 1.6), mode='bicubic')", |[a]| a.interpolate_by([1.1, 1.6], Bicubic)).is(Fixed),

    row("unfold: patches", IMAGES, "F.unfold(a, (2, 3), (2, 1), (1, 2), (1, 2))", |[a]| nn::unfold(a, (2, 3), &spaced()))
        .refuses("takes no groups", |[a]| nn::unfold(a, 2, &spaced().groups(3))),
    row("fold", [real(&[2, 12, 20])], "F.fold(a, (4, 7), (2, 3), (2, 1), (1, 2), (1, 2))", |[a]| nn::fold(a, (4, 7), (2, 3), &spaced())).is(FloatsOnly)
        .refuses("needs [batch, channels · 6, 25]", |[a]| nn::fold(a, (5, 7), (2, 3), &spaced())),
    row("conv2d: with reflected edges", [real(&[2, 3, 4, 5]), real(&[2, 3, 3, 2])], "F.conv2d(F.pad(a, (2, 2, 1, 1), 'reflect'), b, None, (1, 2), 0, (2, 1))",
        |[a, b]| a.conv2d(b, None, &spaced().padding_mode(PadMode::Reflect))).is(Fixed)
        .refuses("too short for Reflect padding of 4", |[a, b]| a.conv2d(b, None, &spaced().padding(4).padding_mode(PadMode::Reflect))),
    row("conv1d: circular, to the same size", [real(&[2, 3, 5]), real(&[2, 3, 4])], "F.conv1d(F.pad(a, (1, 2), 'circular'), b)",
        |[a, b]| a.conv1d(b, None, &ConvOptions::new().same_padding().padding_mode(PadMode::Circular))).is(Fixed),
    row("conv_transpose3d", [real(&[2, 3, 2, 3, 2]), real(&[3, 2, 2, 1, 3]), real(&[2])], "F.conv_transpose3d(a, b, c, 2, (0, 0, 1))",
        |[a, b, c]| a.conv_transpose3d(b, Some(c), &ConvOptions::new().stride(2).padding((0, 0, 1)))).is(Fixed)
        .refuses("takes no padding_mode", |[a, b, _]| a.conv_transpose3d(b, None, &ConvOptions::new().padding_mode(PadMode::Circular))),
    row("max_pool3d", VOLUMES, "F.max_pool3d(a, (2, 3, 2), 2, 1, ceil_mode=True)", |[a]| a.max_pool3d(PoolOptions::new((2, 3, 2)).stride(2).padding(1).ceil_mode(true))),
    row("avg_pool3d", VOLUMES, "F.avg_pool3d(a, (2, 3, 2), (1, 2, 2))", |[a]| a.avg_pool3d(PoolOptions::new((2, 3, 2)).stride((1, 2, 2)))).is(FloatsOnly),
    row("adaptive_max_pool3d", VOLUMES, "F.adaptive_max_pool3d(a, (3, 2, 4))", |[a]| a.adaptive_max_pool3d((3, 2, 4))),
    row("adaptive_avg_pool3d", VOLUMES, "F.adaptive_avg_pool3d(a, (3, 2, 4))", |[a]| a.adaptive_avg_pool3d((3, 2, 4))).is(FloatsOnly),
]}
