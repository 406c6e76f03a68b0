//! Reversing, rotating and repeating.

use super::view::ViewKind;
use crate::ir::{Dims, Kind};
use crate::ops::checks::expect_countable;
use crate::ops::{Axes, Integer};
use crate::{DType, Tensor};

impl Tensor {
    /// A view with `axes` reversed.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Self {
        self.viewed(ViewKind::Flip(self.axes("flip", axes)))
    }

    /// Moves each value `shift` positions along `axis`. Those that leave at one end enter at the other.
    #[track_caller]
    pub fn roll(&self, shift: impl Integer, axis: impl Integer) -> Self {
        let axis = self.existing_axis("roll", axis);
        let size = self.shape()[axis];
        let shift = shift.signed().rem_euclid(size.max(1) as isize) as usize;
        if shift == 0 {
            return self.unchanged();
        }
        let kept = size - shift;
        Self::cat(&[self.narrow(axis, kept, shift), self.narrow(axis, 0, kept)], axis)
    }

    /// The whole tensor, `times[axis]` times along each axis. More entries than axes add axes in front.
    #[track_caller]
    pub fn repeat(&self, times: impl AsRef<[usize]>) -> Self {
        let times = times.as_ref();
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
