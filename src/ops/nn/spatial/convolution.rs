//! The primitive behind every convolution, which runs as a matmul over the input's windows.
//!
//! A convolution relates three arrays, and any two give the third. So its gradients, its transpose
//! and all their derivatives are this one primitive, and it never saves the windows.

use std::ops::Range;
use std::sync::Arc;

use super::sweep::Sweep;
use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Dims, Layout};
use crate::tensor::Array;

/// A convolution whose windows would take more memory is done in parts.
const MAX_WINDOW_BYTES: usize = 256 << 20;

/// The labels of the axes before the spatial ones.
const BATCH: usize = 0;
const GROUP: usize = 1;
const IN: usize = 2;
const OUT: usize = 3;
/// Spatial axis `i` labels its windows `SPATIAL + 2i`, and its taps one more.
const SPATIAL: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Weight,
    Output,
}

impl Role {
    /// The three axes that come before its spatial ones.
    fn leading(self) -> [usize; 3] {
        match self {
            Self::Input => [BATCH, GROUP, IN],
            Self::Weight => [GROUP, OUT, IN],
            Self::Output => [BATCH, GROUP, OUT],
        }
    }

    /// Its axis for a leading label, or for a label of windows.
    fn axis_of(self, label: usize) -> Option<usize> {
        match label.checked_sub(SPATIAL) {
            None => self.leading().iter().position(|&own| own == label),
            Some(after) => (self != Self::Weight).then_some(3 + after / 2),
        }
    }

    /// A label for each axis. The input's are those of its windows.
    fn labels(self, axes: usize) -> Dims {
        let windows = (0..axes).map(|axis| SPATIAL + 2 * axis).filter(|_| self != Self::Weight);
        let taps = (0..axes).map(|axis| SPATIAL + 2 * axis + 1).filter(|_| self != Self::Output);
        self.leading().into_iter().chain(windows).chain(taps).collect()
    }
}

#[derive(Clone)]
pub(super) struct Convolution {
    pub sweeps: Arc<[Sweep]>,
    /// Those of the two operands, and of the result.
    pub roles: [Role; 3],
}

impl Convolution {
    #[track_caller]
    pub fn of(&self, operands: [&Tensor; 2]) -> Tensor {
        apply(self.clone(), &operands)
    }

    fn size_of(&self, label: usize, operands: [&Array; 2]) -> usize {
        let sizes =
            [0, 1].map(|side| Some(operands[side].shape()[self.roles[side].axis_of(label)?]));
        sizes[0].or(sizes[1]).expect("any two roles have every label")
    }

    /// Halves the batch, the groups, the channels and then each spatial axis, until the windows are
    /// small enough.
    fn in_parts(&self, operands: [&Array; 2]) -> Array {
        let leading = Role::Input.leading().map(|label| (label, self.size_of(label, operands)));
        let spatial = (SPATIAL..).step_by(2).zip(self.sweeps.iter().map(|sweep| sweep.windows));
        let mut divisible = leading.into_iter().chain(spatial);
        let factors = divisible
            .clone()
            .map(|(_, size)| size)
            .chain(self.sweeps.iter().map(|sweep| sweep.taps));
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
        let (mut sweeps, mut of_input) = (self.sweeps.to_vec(), positions.clone());
        let spatial = label.checked_sub(SPATIAL).map(|after| after / 2);
        if let Some(axis) = spatial {
            (sweeps[axis], of_input) = sweeps[axis].restricted(positions.clone());
        }
        let parts = [0, 1].map(|side| {
            let (role, whole) = (self.roles[side], operands[side]);
            let kept = if role == Role::Input { &of_input } else { &positions };
            role.axis_of(label)
                .map_or(whole.clone(), |axis| whole.slice(axis, kept.start, kept.len(), 1))
        });
        let result = Self { sweeps: sweeps.into(), ..*self }.in_parts(parts.each_ref());
        let Some(axis) = spatial.filter(|_| self.roles[2] == Role::Input) else { return result };
        let mut shape = Dims::from_slice(result.shape());
        shape[3 + axis] = self.sweeps[axis].size;
        let window = |whole: &Layout| whole.slice(3 + axis, of_input.start, of_input.len(), 1);
        result.scalar_like(0.0).expand(&shape).overwritten(window, &result)
    }

    fn at_once(&self, operands: [&Array; 2]) -> Array {
        // The weight goes first, so that the product's rows run along the spatial axes.
        let sides = if self.roles[1] == Role::Weight || self.roles[0] == Role::Input {
            [1, 0]
        } else {
            [0, 1]
        };
        let factors = sides.map(|side| match self.roles[side] {
            Role::Input => self.windows_of(operands[side]),
            _ => operands[side].clone(),
        });
        let labels = [sides[0], sides[1], 2].map(|side| self.roles[side].labels(self.sweeps.len()));
        let product = Array::contract(factors.each_ref(), &labels);
        if self.roles[2] == Role::Input { self.sum_of_windows(product) } else { product }
    }

    /// The part of a padded input that is not padding.
    fn interior(&self, padded: &Layout) -> Layout {
        (3..).zip(&*self.sweeps).fold(padded.clone(), |layout, (axis, sweep)| {
            layout.slice(axis, sweep.padding[0], sweep.size, 1)
        })
    }

    /// A view `[batch, group, in, windows.., taps..]`.
    fn windows_of(&self, input: &Array) -> Array {
        let shape: Dims = input.shape()[..3]
            .iter()
            .copied()
            .chain(self.sweeps.iter().map(Sweep::padded_size))
            .collect();
        let padded =
            input.scalar_like(0.0).expand(&shape).overwritten(|whole| self.interior(whole), input);
        let layout =
            (3..).zip(&*self.sweeps).fold(padded.layout().clone(), |layout, (axis, sweep)| {
                layout.unfold(axis, sweep.taps, sweep.spacing).slice(axis, 0, sweep.windows, 1)
            });
        padded.view(layout)
    }

    fn sum_of_windows(&self, windows: Array) -> Array {
        let padded = self.sweeps.iter().enumerate().rfold(windows, |windows, (axis, sweep)| {
            windows.fold(3 + axis, sweep.spacing, sweep.padded_size())
        });
        padded.view(self.interior(padded.layout()))
    }
}

impl Primitive for Convolution {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        self.in_parts([inputs[0], inputs[1]])
    }

    fn saves(&self, input: usize) -> Saves {
        Saves::input(1 - input)
    }

    /// An operand and the result trade roles.
    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let mut adjoint = self.clone();
        adjoint.roles.swap(input, 2);
        adjoint.of(saved.pair_with(input, grad))
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.of(saved.pair_with(input, tangent))
    }

    /// The examples join the axis that the batched operands and the result alone have.
    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let is_batched = [inputs[0].is_batched, inputs[1].is_batched, true];
        let suits =
            |&label: &usize| self.roles.map(|role| role.axis_of(label).is_some()) == is_batched;
        let label = [BATCH, GROUP, IN, OUT]
            .into_iter()
            .find(suits)
            .expect("a label for each pair of roles");
        let (mut operands, mut split) = (Vec::new(), [0; 2]);
        for (input, role) in inputs.iter().zip(self.roles) {
            operands.push(role.axis_of(label).map_or(input.value.clone(), |axis| {
                split = [input.value.shape()[0], input.value.shape()[axis + 1]];
                input.value.movedim(0, axis).flatten(axis, axis + 1)
            }));
        }
        let result = self.of([&operands[0], &operands[1]]);
        let (axis, shape) =
            (self.roles[2].axis_of(label).expect("the result has the label"), result.shape());
        result.with_shape(&[&shape[..axis], &split, &shape[axis + 1..]].concat()).movedim(axis, 0)
    }
}
