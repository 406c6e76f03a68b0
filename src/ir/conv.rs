//! Convolution, its transpose and its gradients.

use std::sync::Arc;

use super::{Geometry, MAX_AXES};

/// A convolution relates an input, a weight and an output, and any two give the third. The operands
/// are neither padded nor unfolded, and have one dtype.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conv {
    /// For each spatial axis.
    pub geometry: Arc<[Geometry]>,
    /// Those of the two operands, and of the result.
    pub roles: [ConvRole; 3],
}

/// With the shape that a kernel sees, in which the channels are last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConvRole {
    /// `[batch, sizes.., groups, in]`
    Input,
    /// `[groups, out, taps.., in]`, or `[groups, in, taps.., out]` where the result is the input.
    Weight,
    /// `[batch, windows.., groups, out]`
    Output,
}

/// The sizes of a convolution other than its spatial ones. Channels are those of one group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConvSizes {
    pub batch: usize,
    pub groups: usize,
    /// Of the array whose windows are read: the input, unless that is the result.
    pub source_channels: usize,
    /// Of the other one of input and output.
    pub channels: usize,
    pub taps: usize,
}

/// Some of a result's pixels, each a sum over the same taps of the source. Unused axes come first, with
/// size one.
pub(crate) type Phase = [AxisPhase; MAX_AXES];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AxisPhase {
    /// Among the positions of the result.
    pub pixels: Progression,
    /// Among the taps of the weight. There may be none.
    pub taps: Progression,
    /// Tap `t` of pixel `p` reads the source at `origin + p · step + t · dilation`, or else zero.
    pub origin: isize,
    pub step: usize,
    pub dilation: isize,
    pub source_size: usize,
    /// It stands for this many phases, each a position and a tap further than the last.
    pub repeats: usize,
}

/// `count` of `size` positions, from `first`, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Progression {
    pub first: usize,
    pub step: usize,
    pub count: usize,
    pub size: usize,
}

impl Progression {
    fn all(size: usize) -> Self {
        Self::to_end(0, 1, size)
    }

    fn to_end(first: usize, step: usize, size: usize) -> Self {
        Self { first, step, count: (size - first).div_ceil(step), size }
    }
}

impl Conv {
    pub fn name(&self) -> &'static str {
        match self.roles[2] {
            ConvRole::Output => "conv",
            ConvRole::Input => "conv_backward_input",
            ConvRole::Weight => "conv_backward_weight",
        }
    }

    /// Which operand has the windows that are read. The other is the weight, or the output's gradient.
    pub fn source_side(&self) -> usize {
        let role =
            if self.roles[2] == ConvRole::Input { ConvRole::Output } else { ConvRole::Input };
        usize::from(self.roles[1] == role)
    }

    /// From the shapes of the operands.
    pub fn sizes(&self, shapes: [&[usize]; 2]) -> ConvSizes {
        let (source, other) = (shapes[self.source_side()], shapes[1 - self.source_side()]);
        let &[batch, .., groups, source_channels] = source else { unreachable!("it has channels") };
        let channels = other[if self.roles[2] == ConvRole::Weight { other.len() - 1 } else { 1 }];
        let taps = self.geometry.iter().map(|axis| axis.taps).product();
        ConvSizes { batch, groups, source_channels, channels, taps }
    }

    /// Those of one image of the output.
    pub fn windows(&self) -> usize {
        self.geometry.iter().map(|axis| axis.windows).product()
    }

    /// About how many taps a kernel visits for each one inside its source. Every position of an input tries
    /// all the taps of its phase, however few the windows are.
    pub fn redundancy(&self) -> f64 {
        let of_axis = |axis: &Geometry| {
            (axis.size as f64 / axis.spacing.step as f64 / axis.windows as f64).max(1.0)
        };
        if self.roles[2] == ConvRole::Input {
            self.geometry.iter().map(of_axis).product()
        } else {
            1.0
        }
    }

    /// One phase that covers the output, unless the result is the input. A stride then sends each of its
    /// positions only some of the taps, and positions with the same taps form a phase.
    pub fn phases(&self) -> Vec<Phase> {
        let axes = Geometry::padded_to_axes(&self.geometry).map(|axis| match self.roles[2] {
            ConvRole::Input => AxisPhase::backward(axis),
            _ => vec![AxisPhase::forward(axis)],
        });
        let mut phases = Vec::new();
        for &depth in &axes[0] {
            for &height in &axes[1] {
                phases.extend(axes[2].iter().map(|&width| [depth, height, width]));
            }
        }
        phases
    }
}

impl AxisPhase {
    fn forward(axis: Geometry) -> Self {
        Self {
            pixels: Progression::all(axis.windows),
            taps: Progression::all(axis.taps),
            origin: -(axis.padding[0] as isize),
            step: axis.spacing.step,
            dilation: axis.spacing.dilation as isize,
            source_size: axis.size,
            repeats: 1,
        }
    }

    fn backward(axis: Geometry) -> Vec<Self> {
        let (step, dilation) = (axis.spacing.step, axis.spacing.dilation);
        let common = super::gcd(step, dilation);
        let unreached = |first| Self {
            pixels: Progression::to_end(first, step, axis.size),
            taps: Progression { count: 0, ..Progression::all(axis.taps) },
            origin: 0,
            step: 1,
            dilation: -((dilation / common) as isize),
            source_size: axis.windows,
            repeats: 1,
        };
        let mut phases = Vec::from_iter((0..step.min(axis.size)).map(unreached));
        for tap in 0..axis.taps.min(step / common) {
            let position = (tap * dilation) as isize - axis.padding[0] as isize;
            if let Some(phase) = phases.get_mut(position.rem_euclid(step as isize) as usize) {
                phase.taps = Progression::to_end(tap, step / common, axis.taps);
                phase.origin = -position.div_euclid(step as isize);
            }
        }
        phases.dedup_by(|next, run| {
            let form = |own: &Self| (own.pixels.count, own.taps.count, own.origin);
            let continues = form(next) == form(run)
                && (run.taps.count == 0 || next.taps.first == run.taps.first + run.repeats);
            run.repeats += usize::from(continues);
            continues
        });
        phases
    }

    /// Whether each pixel reads its own position, and no other.
    pub fn is_pointwise(&self) -> bool {
        (self.taps.count, self.origin, self.step, self.pixels.count) == (1, 0, 1, self.source_size)
    }
}
