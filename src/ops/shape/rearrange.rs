//! Reversing, rotating and repeating.

use super::view::ViewKind;
use crate::ir::{Dims, Kind};
use crate::ops::checks::expect_countable;
use crate::ops::{Axes, Integer, Integers, Shape};
use crate::tensor::Site;
use crate::{DType, Tensor};

impl Tensor {
    /// A view with `axes` reversed.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Self {
        self.viewed(ViewKind::Flip(self.axes("flip", axes)))
    }

    /// Moves each value along each of `axes` by its shift. Those that leave at one end enter at the other.
    #[track_caller]
    pub fn roll(&self, shifts: impl Integers, axes: impl Integers) -> Self {
        let (shifts, axes, mut rolled) = (shifts.list(), axes.list(), self.unchanged());
        check_value!(
            shifts.len() == axes.len(),
            "roll: shifts {shifts:?} do not fit axes {axes:?}"
        );
        for (shift, axis) in shifts.into_iter().zip(axes) {
            let axis = self.existing_axis("roll", axis);
            let size = self.shape()[axis];
            let shift = shift.rem_euclid(size.max(1) as isize) as usize;
            if shift > 0 {
                let kept = size - shift;
                rolled = Self::cat(
                    &[rolled.narrow(axis, kept, shift), rolled.narrow(axis, 0, kept)],
                    axis,
                );
            }
        }
        rolled
    }

    /// The whole tensor, `times[axis]` times along each axis. More entries than axes add axes in front.
    #[track_caller]
    pub fn repeat<Form>(&self, times: impl Shape<Form>) -> Self {
        let times = &times.sizes();
        let Some(added) = times.len().checked_sub(self.ndim()) else {
            let shape = self.shape();
            mistake!(Shape, "repeat: {times:?} lacks an entry for some axis of shape {shape:?}");
        };
        let sizes = || std::iter::repeat_n(1, added).chain(self.shape().iter().copied());
        let spread: Dims = sizes().zip(times).flat_map(|(size, &times)| [times, size]).collect();
        expect_countable("repeat", &spread);
        let shape: Dims = sizes().zip(times).map(|(size, times)| size * times).collect();
        let spaced: Dims = sizes().flat_map(|size| [1, size]).collect();
        self.with_shape(&spaced).expanded(&spread).with_shape(&shape)
    }

    /// A view of each of these vectors, repeated along the axes of the others: `let [y, x] = Tensor::meshgrid([&ys, &xs])`.
    /// That is PyTorch's `indexing="ij"`. For `"xy"`, swap the first two on both sides.
    #[track_caller]
    pub fn meshgrid<const N: usize>(vectors: [&Self; N]) -> [Self; N] {
        const OP: &str = "meshgrid";
        let _site = Site::of(OP).enter();
        for vector in vectors {
            vectors[0].expect_same_device(OP, vector);
            check_shape!(vector.ndim() <= 1, "{OP}: needs vectors, not shape {:?}", vector.shape());
        }
        let shape = vectors.map(Self::numel);
        expect_countable(OP, &shape);
        std::array::from_fn(|axis| vectors[axis].along(axis, N).expanded(&shape))
    }

    /// From `[.., channels · factor², height, width]` to `[.., channels, height · factor, width · factor]`.
    #[track_caller]
    pub fn pixel_shuffle(&self, factor: usize) -> Self {
        const OP: &str = "pixel_shuffle";
        let area = factor.saturating_mul(factor);
        let split = self
            .shape()
            .split_last_chunk()
            .filter(|(_, [channels, _, _])| area > 0 && channels % area == 0);
        let Some((batch, &[channels, height, width])) = split else {
            mistake!(
                Shape,
                "{OP}: shape {:?} is not [.., channels · {factor}², height, width]",
                self.shape()
            );
        };
        let blocks =
            [batch.iter().product::<usize>() * channels / area, factor, factor, height, width];
        let shape = [batch, &[channels / area, height * factor, width * factor]].concat();
        self.with_shape(&blocks).permute([0, 3, 1, 4, 2]).with_shape(&shape)
    }

    /// Undoes [`Tensor::pixel_shuffle`].
    #[track_caller]
    pub fn pixel_unshuffle(&self, factor: usize) -> Self {
        const OP: &str = "pixel_unshuffle";
        let divides = |[_, height, width]: [usize; 3]| {
            factor > 0 && height % factor == 0 && width % factor == 0
        };
        let Some((batch, &[channels, height, width])) =
            self.shape().split_last_chunk().filter(|(_, own)| divides(**own))
        else {
            mistake!(
                Shape,
                "{OP}: shape {:?} is not [.., channels, height · {factor}, width · {factor}]",
                self.shape()
            );
        };
        let blocks = [
            batch.iter().product::<usize>() * channels,
            height / factor,
            factor,
            width / factor,
            factor,
        ];
        expect_countable(OP, &blocks);
        let shape =
            [batch, &[channels * factor * factor, height / factor, width / factor]].concat();
        self.with_shape(&blocks).permute([0, 2, 4, 1, 3]).with_shape(&shape)
    }

    /// Each position of `axis`, `times` times in a row.
    #[track_caller]
    pub fn repeat_interleave(&self, times: usize, axis: impl Integer) -> Self {
        const OP: &str = "repeat_interleave";
        let axis = self.existing_axis(OP, axis);
        let spaced = self.unsqueeze(axis + 1);
        let spread = spaced.shape_with(axis + 1, times);
        expect_countable(OP, &spread);
        spaced.expanded(&spread).flatten(axis, axis + 1)
    }

    /// Each position of `axis`, as many times in a row as the integer vector `times` says.
    ///
    /// `output_size` is their sum, given so that nothing need be read. Another sum is a fault.
    #[track_caller]
    pub fn repeat_interleave_by(
        &self,
        times: &Self,
        axis: impl Integer,
        output_size: usize,
    ) -> Self {
        const OP: &str = "repeat_interleave_by";
        self.expect_axes(OP, 1);
        self.expect_same_device(OP, times);
        let axis = self.axis(OP, axis);
        let (dtype, counts, shape) = (times.dtype(), times.shape(), self.shape());
        check_dtype!(dtype.kind() == Kind::Int, "{OP}: needs integer counts, not {dtype}");
        let fits = counts.len() <= 1 && [1, shape[axis]].contains(&times.numel());
        check_shape!(fits, "{OP}: counts {counts:?} do not fit axis {axis} of shape {shape:?}");
        let times = times.to_dtype(DType::I64).expanded(&self.shape()[axis..=axis]);
        let is_valid = ((times.ge(0) & times.le(output_size)).all(0)
            & times.sum(0).eq(output_size))
        .verified(OP, "the counts must not be negative, and must add up to output_size");
        let sources =
            times.cumsum(0).searchsorted(&Self::positions(OP, output_size, self.device()), true);
        self.selected(axis, &is_valid.where_(sources, 0).to_dtype(DType::I32))
    }
}
