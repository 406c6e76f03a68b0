//! Complex arrays. Each is two real ones, with storages and layouts of their own.
//!
//! So no kernel and no part of the planner knows a complex dtype, complex arithmetic fuses as real arithmetic does,
//! and a part is taken, or two are joined, at no cost. Only the host and files see the parts side by side.

use super::array::Storage;
use super::{Array, DeferredChecks};

impl Array {
    /// From real arrays of one shape, dtype and device.
    pub fn complex(re: Self, mut im: Self) -> Self {
        let checks = DeferredChecks::merge([&re.checks, &im.checks]);
        im.forget_checks();
        Self { imaginary: Some(Box::new(im)), checks, ..re }
    }

    /// With an imaginary part of zeros, which needs no memory.
    pub(super) fn into_complex(self) -> Self {
        let zeros = Self::constant(0.into(), self.dtype(), self.shape(), self.device());
        Self::complex(self, zeros)
    }

    pub fn is_complex(&self) -> bool {
        self.imaginary.is_some()
    }

    /// How many real numbers it holds.
    pub fn real_count(&self) -> usize {
        self.count() * self.and_imaginary().count()
    }

    /// The real and the imaginary part. A real array, such as a mask or positions, stands for both.
    pub fn parts(&self) -> [Self; 2] {
        let (storage, layout) = (self.storage.clone(), self.layout.clone());
        let re = Self { storage, layout, checks: self.checks.clone(), imaginary: None };
        let im = self.imaginary.as_deref().unwrap_or(&re).clone().with_checks(re.checks.clone());
        [re, im]
    }

    /// A real array alone, or both parts of a complex one.
    pub fn each_part(&self) -> impl Iterator<Item = Self> + use<> {
        self.parts().into_iter().take(self.and_imaginary().count())
    }

    /// What `linear` makes of a real array, or of each part of a complex one.
    pub fn map_parts(&self, mut linear: impl FnMut(&Self) -> Self) -> Self {
        if !self.is_complex() {
            return linear(self);
        }
        let [re, im] = self.parts();
        Self::complex(linear(&re), linear(&im))
    }

    /// [`Self::map_parts`], of two arrays with one dtype.
    pub fn zip_parts(&self, other: &Self, linear: impl Fn(&Self, &Self) -> Self) -> Self {
        let mut others = other.parts().into_iter();
        self.map_parts(|part| linear(part, &others.next().expect("it has as many parts")))
    }

    /// This array for its real part, and any imaginary one, without another handle on either's storage.
    pub(super) fn and_imaginary(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.imaginary.as_deref())
    }

    pub(super) fn storages(&self) -> impl Iterator<Item = &Storage> {
        self.and_imaginary().map(|part| &*part.storage)
    }

    /// A complex array's parts side by side, along a new last axis. It is row-major, as reads and files need.
    pub fn interleaved(&self) -> Self {
        let shape = [self.shape(), &[1]].concat();
        let [re, im] = self.parts().map(|part| part.reshape(&shape));
        Self::concatenate_row_major(&[&re, &im], shape.len() - 1)
    }

    /// Undoes [`Self::interleaved`], with no copy.
    pub fn deinterleaved(&self) -> Self {
        let last = self.shape().len() - 1;
        let [re, im] =
            [0, 1].map(|part| self.view(self.layout.slice(last, part, 1, 1).without(last)));
        Self::complex(re, im)
    }
}
