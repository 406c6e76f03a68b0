//! The definition of a convolution: a matmul with a copy of its input's windows (im2col), or a sum of
//! the windows that a matmul gives (col2im).

use std::ops::Range;

use super::convolution::SPATIAL;
use crate::ir::{Conv, ConvRole as Role, Dims, Geometry, Layout};
use crate::tensor::Array;

/// A convolution whose windows would take more memory is done in parts.
const MAX_WINDOW_BYTES: usize = 256 << 20;

impl Conv {
    /// Halves the batch, the groups, the channels and then each spatial axis, until the windows are
    /// small enough.
    pub(super) fn by_im2col(&self, operands: [&Array; 2]) -> Array {
        let leading = Role::Input.leading().map(|label| (label, self.size_of(label, operands)));
        let spatial = (SPATIAL..).step_by(2).zip(self.geometry.iter().map(|along| along.windows));
        let mut divisible = leading.into_iter().chain(spatial);
        let taps = self.geometry.iter().map(|along| along.taps);
        let factors = divisible.clone().map(|(_, size)| size).chain(taps);
        let bytes = factors.fold(operands[0].dtype().size(), usize::saturating_mul);
        let is_too_large = bytes > MAX_WINDOW_BYTES.min(operands[0].device().max_bytes());
        let Some((label, size)) = divisible.find(|&(_, size)| is_too_large && size > 1) else {
            return self.at_once(operands);
        };
        let [first, second] =
            [0..size / 2, size / 2..size].map(|half| self.part(operands, label, half));
        match self.roles[2].axis_of(label) {
            Some(axis) if label < SPATIAL || self.roles[2] == Role::Output => {
                Array::concatenate(&[&first, &second], axis)
            }
            _ => {
                let [sum] = Array::map([&first, &second], |[a, b]| [a + b]);
                sum
            }
        }
    }

    /// What some positions of `label` give. Windows overlap, so an input that comes of some of them
    /// has its whole size, to be added to the rest.
    fn part(&self, operands: [&Array; 2], label: usize, positions: Range<usize>) -> Array {
        let (mut geometry, mut of_input) = (self.geometry.to_vec(), positions.clone());
        let spatial = label.checked_sub(SPATIAL).map(|after| after / 2);
        if let Some(axis) = spatial {
            (geometry[axis], of_input) = geometry[axis].restricted(positions.clone());
        }
        let parts = [0, 1].map(|side| {
            let (role, whole) = (self.roles[side], operands[side]);
            let kept = if role == Role::Input { &of_input } else { &positions };
            role.axis_of(label)
                .map_or(whole.clone(), |axis| whole.slice(axis, kept.start, kept.len(), 1))
        });
        let result = Self { geometry: geometry.into(), ..*self }.by_im2col(parts.each_ref());
        let Some(axis) = spatial.filter(|_| self.roles[2] == Role::Input) else { return result };
        let mut shape = Dims::from_slice(result.shape());
        shape[3 + axis] = self.geometry[axis].size;
        let window = |whole: &Layout| whole.slice(3 + axis, of_input.start, of_input.len(), 1);
        result.scalar_like(0.0).expand(&shape).overwritten(window, &result)
    }

    fn at_once(&self, operands: [&Array; 2]) -> Array {
        // The weight goes first, so that the product's rows run along the spatial axes.
        let is_swapped = self.roles[1] == Role::Weight || self.roles[0] == Role::Input;
        let sides = if is_swapped { [1, 0] } else { [0, 1] };
        let factors = sides.map(|side| match self.roles[side] {
            Role::Input => self.windows_of(operands[side]),
            _ => operands[side].clone(),
        });
        let labels =
            [sides[0], sides[1], 2].map(|side| self.roles[side].labels(self.geometry.len()));
        let product = Array::contract(factors.each_ref(), &labels);
        if self.roles[2] == Role::Input { self.sum_of_windows(product) } else { product }
    }

    /// The part of a padded input that is not padding.
    fn interior(&self, padded: &Layout) -> Layout {
        (3..).zip(&*self.geometry).fold(padded.clone(), |layout, (axis, along)| {
            layout.slice(axis, along.padding[0], along.size, 1)
        })
    }

    /// A view `[batch, group, in, windows.., taps..]`.
    fn windows_of(&self, input: &Array) -> Array {
        let spatial = self.geometry.iter().map(Geometry::padded_size);
        let shape: Dims = input.shape()[..3].iter().copied().chain(spatial).collect();
        let padded =
            input.scalar_like(0.0).expand(&shape).overwritten(|whole| self.interior(whole), input);
        let layout =
            (3..).zip(&*self.geometry).fold(padded.layout().clone(), |layout, (axis, along)| {
                layout.unfold(axis, along.taps, along.spacing).slice(axis, 0, along.windows, 1)
            });
        padded.view(layout)
    }

    fn sum_of_windows(&self, windows: Array) -> Array {
        let padded = self.geometry.iter().enumerate().rfold(windows, |windows, (axis, along)| {
            windows.fold(3 + axis, along.spacing, along.padded_size())
        });
        padded.view(self.interior(padded.layout()))
    }
}
