//! Visiting several strided views of one shape in step.

use smallvec::{SmallVec, smallvec};

use super::{Dims, Layout, Strides};

/// A shape reduced to its fewest axes (but at least one), with each view's strides along them.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    pub sizes: Dims,
    pub strides: SmallVec<[Strides; 4]>,
}

impl Walk {
    /// Drops axes of size one, and merges neighbours that every view steps through evenly.
    pub fn new<'a>(shape: &[usize], views: impl IntoIterator<Item = &'a [isize]>) -> Self {
        let views: SmallVec<[&[isize]; 8]> = views.into_iter().collect();
        let mut walk = Self { sizes: Dims::new(), strides: smallvec![Strides::new(); views.len()] };
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let continues = |(kept, view): (&Strides, &&[isize])| {
                kept.last() == Some(&(view[axis] * size as isize))
            };
            let mut merged_size = size;
            if walk.strides.iter().zip(&views).all(continues) {
                merged_size *= walk.sizes.pop().unwrap_or(1);
                walk.strides.iter_mut().for_each(|kept| _ = kept.pop());
            }
            walk.sizes.push(merged_size);
            walk.strides.iter_mut().zip(&views).for_each(|(kept, view)| kept.push(view[axis]));
        }
        if walk.sizes.is_empty() {
            walk.sizes.push(1);
            walk.strides.iter_mut().for_each(|kept| kept.push(0));
        }
        walk
    }

    pub fn of(view: &Layout) -> Self {
        Self::new(&view.shape, [&view.strides[..]])
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    pub fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    pub fn inner_size(&self) -> usize {
        self.sizes[self.rank() - 1]
    }

    pub fn inner_stride(&self, view: usize) -> isize {
        self.strides[view][self.rank() - 1]
    }

    /// How far from its first element `view` holds the row-major `position`.
    pub fn distance(&self, view: usize, mut position: usize) -> isize {
        let mut distance = 0;
        for axis in (1..self.rank()).rev() {
            distance += (position % self.sizes[axis]) as isize * self.strides[view][axis];
            position /= self.sizes[axis];
        }
        distance + position as isize * self.strides[view][0]
    }

    /// Cuts `positions` into runs along the innermost axis: each one's distance, and its place
    /// within `positions`.
    pub fn runs(
        &self,
        view: usize,
        positions: std::ops::Range<usize>,
    ) -> impl Iterator<Item = (isize, std::ops::Range<usize>)> {
        let (sizes, strides) = (&self.sizes[..], &self.strides[view][..]);
        let (inner, len) = (sizes.len() - 1, positions.len());
        // An odometer, since dividing for each of a window's short runs would outweigh reading it.
        let (mut digits, mut rest): (Dims, _) = (smallvec![0; sizes.len()], positions.start);
        for (digit, &size) in digits.iter_mut().zip(sizes).rev() {
            (*digit, rest) = (rest % size.max(1), rest / size.max(1));
        }
        let mut row: isize = (0..inner).map(|axis| digits[axis] as isize * strides[axis]).sum();
        let (mut skipped, mut next) = (digits[inner], 0);
        std::iter::from_fn(move || {
            if next == len {
                return None;
            }
            let (start, distance) = (next, row + skipped as isize * strides[inner]);
            (next, skipped) = (len.min(start + sizes[inner] - skipped), 0);
            for (axis, digit) in digits[..inner].iter_mut().enumerate().rev() {
                if *digit + 1 < sizes[axis] {
                    (*digit, row) = (*digit + 1, row + strides[axis]);
                    break;
                }
                (*digit, row) = (0, row - *digit as isize * strides[axis]);
            }
            Some((distance, start..next))
        })
    }
}

/// Views taken as rows along one axis, beside a dense output that differs along that axis alone.
pub(crate) struct AxisRows {
    /// From the number of a row to where it starts in each view.
    pub starts: Walk,
    /// The output's stride along the axis: this many rows lie side by side in it.
    pub inner: usize,
}

impl AxisRows {
    /// The views have one shape.
    pub fn new(axis: usize, views: &[&Layout]) -> Self {
        let rests: SmallVec<[_; 2]> = views.iter().map(|view| view.without(axis)).collect();
        Self {
            starts: Walk::new(&rests[0].shape, rests.iter().map(|rest| &rest.strides[..])),
            inner: rests[0].shape[axis..].iter().product(),
        }
    }

    pub fn count(&self) -> usize {
        self.starts.count()
    }
}
