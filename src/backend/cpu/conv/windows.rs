//! Where the windows of one phase lie in the source.

use std::ops::Range;

use crate::ir::{AxisPhase, ConvSizes, Phase};

#[derive(Clone, Copy)]
pub(super) struct Windows<'a> {
    /// `[batch, depth, height, width, groups, channels]`
    pub source: &'a [f32],
    pub sizes: ConvSizes,
    pub phase: Phase,
    /// Whether a tap outside the source is no term at all, as in a transposed convolution. Padding is a term
    /// of zero, which a weight that is not finite turns into NaN.
    pub omits_outside: bool,
}

/// A pixel's image, and its coordinates among the phase's pixels.
#[derive(Clone, Copy)]
pub(super) struct Pixel {
    image: usize,
    at: [usize; 3],
}

/// Where a tap of a pixel reads along one axis, unless that is in the padding.
#[inline(always)]
fn position(axis: &AxisPhase, pixel: usize, tap: usize) -> Option<usize> {
    let position = axis.origin + (pixel * axis.step) as isize + tap as isize * axis.dilation;
    usize::try_from(position).ok().filter(|&position| position < axis.source_size)
}

impl<'a> Windows<'a> {
    pub fn pixel_count(&self) -> usize {
        self.sizes.batch * self.phase.iter().map(|axis| axis.pixels.count).product::<usize>()
    }

    /// A window has this many lines of taps, which run along the last axis.
    pub fn lines(&self) -> usize {
        self.phase[0].taps.count * self.phase[1].taps.count
    }

    /// The values of one group in such a line.
    pub fn line_len(&self) -> usize {
        self.phase[2].taps.count * self.sizes.source_channels
    }

    pub fn terms(&self) -> usize {
        self.lines() * self.line_len()
    }

    /// The values of a position, in all groups.
    pub fn pitch(&self) -> usize {
        self.sizes.groups * self.sizes.source_channels
    }

    #[inline(always)]
    pub fn pixels(&self, numbers: Range<usize>) -> impl Iterator<Item = Pixel> {
        let [depth, height, width] = self.phase.map(|axis| axis.pixels.count);
        let first = numbers.start;
        let at = [first / width / height % depth, first / width % height, first % width];
        let next = move |pixel: &Pixel| {
            Some(match *pixel {
                Pixel { image, at: [z, y, x] } if x + 1 < width => {
                    Pixel { image, at: [z, y, x + 1] }
                }
                Pixel { image, at: [z, y, _] } if y + 1 < height => {
                    Pixel { image, at: [z, y + 1, 0] }
                }
                Pixel { image, at: [z, ..] } if z + 1 < depth => Pixel { image, at: [z + 1, 0, 0] },
                Pixel { image, .. } => Pixel { image: image + 1, at: [0; 3] },
            })
        };
        let pixel = Pixel { image: first / width / height / depth, at };
        std::iter::successors(Some(pixel), next).take(numbers.len())
    }

    /// The row of the source that one line of a pixel's taps reads, unless that is padding.
    #[inline(always)]
    pub fn row(&self, pixel: Pixel, line: usize) -> Option<&'a [f32]> {
        let [depth, height, width] = &self.phase;
        let (plane, line) = if depth.taps.count == 1 {
            (0, line)
        } else {
            (line / height.taps.count, line % height.taps.count)
        };
        let (z, y) = (position(depth, pixel.at[0], plane)?, position(height, pixel.at[1], line)?);
        let (row, len) = (
            (pixel.image * depth.source_size + z) * height.source_size + y,
            width.source_size * self.pitch(),
        );
        Some(&self.source[row * len..][..len])
    }

    /// The values of all groups that a tap reads in that row.
    #[inline(always)]
    pub fn tap(&self, row: &'a [f32], pixel: Pixel, tap: usize) -> Option<&'a [f32]> {
        Some(&row[position(&self.phase[2], pixel.at[2], tap)? * self.pitch()..][..self.pitch()])
    }

    /// Copies some lines of one group's windows to `panel`, with a row for each pixel.
    pub fn gather(
        &self,
        pixels: Range<usize>,
        group: usize,
        lines: Range<usize>,
        panel: &mut [f32],
    ) {
        let (width, channels, len) = (&self.phase[2], self.sizes.source_channels, self.line_len());
        let is_one_run = width.dilation == 1 && self.sizes.groups == 1;
        for (pixel, window) in self.pixels(pixels).zip(panel.chunks_exact_mut(lines.len() * len)) {
            let ends = [0, width.taps.count - 1].map(|tap| position(width, pixel.at[2], tap));
            for (line, out) in lines.clone().zip(window.chunks_exact_mut(len)) {
                match (self.row(pixel, line), ends) {
                    (None, _) => out.fill(0.0),
                    (Some(row), [Some(first), Some(_)]) if is_one_run => {
                        out.copy_from_slice(&row[first * channels..][..len])
                    }
                    (Some(row), _) => {
                        for (tap, out) in out.chunks_exact_mut(channels).enumerate() {
                            match self.tap(row, pixel, tap) {
                                Some(values) => {
                                    out.copy_from_slice(&values[group * channels..][..channels])
                                }
                                None => out.fill(0.0),
                            }
                        }
                    }
                }
            }
        }
    }
}
