//! Where a view's elements lie in its storage. Callers have checked every argument.

use smallvec::{SmallVec, smallvec};

use super::Spacing;

pub(crate) type Dims = SmallVec<[usize; 4]>;
pub(crate) type Strides = SmallVec<[isize; 4]>;

/// Strides and the offset count elements.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub shape: Dims,
    pub strides: Strides,
    pub offset: usize,
}

/// Recording an op copies many layouts, and `SmallVec::clone` takes several times as long as this.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

/// `SmallVec::from_slice`, without its call to copy a few words.
#[inline]
pub(crate) fn copied<T: Copy + Default>(axes: &[T]) -> SmallVec<[T; 4]> {
    let zero = T::default();
    match *axes {
        [] => SmallVec::new(),
        [a] => SmallVec::from_buf_and_len([a, zero, zero, zero], 1),
        [a, b] => SmallVec::from_buf_and_len([a, b, zero, zero], 2),
        [a, b, c] => SmallVec::from_buf_and_len([a, b, c, zero], 3),
        [a, b, c, d] => SmallVec::from_buf([a, b, c, d]),
        _ => SmallVec::from_slice(axes),
    }
}

impl Layout {
    /// Row-major, from the start of the storage.
    pub fn dense(shape: &[usize]) -> Self {
        let (mut dense, mut stride) = (Self::repeated(shape), 1);
        for (slot, &size) in dense.strides.iter_mut().zip(shape).rev() {
            *slot = stride;
            stride *= size.max(1) as isize;
        }
        dense
    }

    /// One element, seen at every position.
    #[inline]
    pub fn repeated(shape: &[usize]) -> Self {
        let strides = match shape.len() {
            rank @ ..=4 => SmallVec::from_buf_and_len([0; 4], rank),
            rank => smallvec![0; rank],
        };
        Self { shape: copied(shape), strides, offset: 0 }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Of a layout that has axes.
    pub fn inner_size(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    pub fn inner_stride(&self) -> isize {
        self.strides[self.strides.len() - 1]
    }

    /// The stride of `axis`, or 0 if it has one element and so may be broadcast.
    pub fn broadcast_stride(&self, axis: usize) -> isize {
        if self.shape[axis] == 1 { 0 } else { self.strides[axis] }
    }

    /// Row-major without gaps, at any offset.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.shape.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == expected;
            expected *= size as isize;
            fits
        })
    }

    /// Whether it is `[batch, channels, ..]` with the channels side by side in memory, and is not broadcast.
    pub fn is_channels_last(&self) -> bool {
        let moving = |axes: std::ops::Range<usize>| axes.filter(|&axis| self.shape[axis] > 1);
        let rank = self.shape.len();
        rank > 2
            && self.shape[1] > 1
            && self.strides[1] == 1
            && moving(2..rank).count() > 0
            && moving(0..1).chain(moving(2..rank)).all(|axis| self.strides[axis].abs() > 1)
    }

    /// Its axes, from the one with the longest steps through memory to the one with the shortest.
    pub fn memory_order(&self) -> Dims {
        let mut order: Dims = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].abs()));
        order
    }

    pub fn permute(&self, order: &[usize]) -> Self {
        let mut permuted = Self { offset: self.offset, ..Self::repeated(order) };
        let slots = permuted.shape.iter_mut().zip(&mut permuted.strides);
        for ((size, stride), &axis) in slots.zip(order) {
            (*size, *stride) = (self.shape[axis], self.strides[axis]);
        }
        permuted
    }

    /// Undoes [`Self::permute`].
    pub fn unpermute(&self, order: &[usize]) -> Self {
        let mut original = self.clone();
        for (place, &axis) in order.iter().enumerate() {
            (original.shape[axis], original.strides[axis]) =
                (self.shape[place], self.strides[place]);
        }
        original
    }

    pub fn expand(&self, shape: &[usize]) -> Self {
        let mut expanded = Self { offset: self.offset, ..Self::repeated(shape) };
        let own_axes = self.shape.iter().zip(&self.strides).rev();
        for (slot, (&size, &stride)) in expanded.strides.iter_mut().rev().zip(own_axes) {
            if size != 1 {
                *slot = stride;
            }
        }
        expanded
    }

    /// `len` positions of `axis`, from `start`, `step` apart.
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        let mut sliced = self.clone();
        sliced.shape[axis] = len;
        if len > 0 {
            sliced.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if len > 1 {
            sliced.strides[axis] *= step as isize;
        }
        sliced
    }

    pub fn flip(&self, axis: usize) -> Self {
        let size = self.shape[axis];
        let mut flipped = self.slice(axis, size.saturating_sub(1), size, 1);
        flipped.strides[axis] *= -1;
        flipped
    }

    /// Replaces two axes with a last one that steps along both.
    pub fn diagonal(&self, first: usize, second: usize) -> Self {
        let mut diagonal = self.without(first.max(second)).without(first.min(second));
        diagonal.shape.push(self.shape[first].min(self.shape[second]));
        diagonal.strides.push(self.strides[first] + self.strides[second]);
        diagonal
    }

    /// Every whole window of `taps` positions along `axis`, with the taps as a new last axis.
    pub fn unfold(&self, axis: usize, taps: usize, spacing: Spacing) -> Self {
        let (Spacing { step, dilation }, span) = (spacing, spacing.span(taps));
        let mut windows = self.slice(axis, 0, (self.shape[axis] - span) / step + 1, step);
        windows.shape.push(taps);
        windows.strides.push(self.slice(axis, 0, taps, dilation).strides[axis]);
        windows
    }

    /// The first position of `axis`, which is removed.
    pub fn without(&self, axis: usize) -> Self {
        let mut rest = self.clone();
        rest.shape.remove(axis);
        rest.strides.remove(axis);
        rest
    }

    /// Each broadcast axis cut to size one.
    pub fn compact(&self) -> Self {
        let size =
            |(&size, &stride): (&usize, &isize)| if stride == 0 { size.min(1) } else { size };
        Self { shape: self.shape.iter().zip(&self.strides).map(size).collect(), ..self.clone() }
    }

    /// The same elements under `shape`, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self::dense(shape);
        reshaped.offset = self.offset;
        if self.count() == 0 || self.is_contiguous() {
            return Some(reshaped);
        }
        // Each evenly strided run of old axes must be cut, whole, into new axes.
        let merged = self.merged();
        let mut runs = merged.shape.iter().copied().zip(merged.strides.iter().copied()).rev();
        let (mut left, mut stride) = (1, 0);
        for (slot, &size) in reshaped.strides.iter_mut().zip(shape).rev() {
            if left == 1 && size != 1 {
                (left, stride) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            *slot = stride;
            left /= size;
            stride *= size as isize;
        }
        Some(reshaped)
    }
}

/// NumPy's rule: align at the right, and stretch sizes of one.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = copied(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}

/// The number of elements, unless strides or byte counts for `shape` could overflow.
pub(crate) fn checked_count(shape: &[usize]) -> Option<usize> {
    const WIDEST_ELEMENT: isize = 8;
    let grow = |bytes: isize, &size: &usize| bytes.checked_mul(isize::try_from(size.max(1)).ok()?);
    shape.iter().try_fold(WIDEST_ELEMENT, grow)?;
    Some(shape.iter().product())
}
