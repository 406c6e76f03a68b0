//! Layouts as functions from a row-major position to an address, which is how programs use them.

use smallvec::{SmallVec, smallvec};

use super::{Dims, Layout, Strides};

impl Layout {
    /// The same function with the fewest axes, so that equal functions are equal layouts.
    pub fn merged(&self) -> Self {
        let mut merged = Self { offset: self.offset, ..Self::repeated(&[]) };
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size != 1)
        {
            match (merged.shape.last_mut(), merged.strides.last_mut()) {
                (Some(run), Some(step)) if *step == stride * size as isize => {
                    (*run, *step) = (*run * size, stride);
                }
                _ => {
                    merged.shape.push(size);
                    merged.strides.push(stride);
                }
            }
        }
        if merged.shape.is_empty() {
            merged.shape.push(1);
            merged.strides.push(0);
        }
        merged
    }

    /// Whether it takes each of `len` positions to itself.
    pub fn is_identity(&self, len: usize) -> bool {
        self.offset == 0 && self.count() == len && self.is_contiguous()
    }

    /// As runs of `len` positions: where each run starts, and how far along it each position lies.
    /// `None` if that differs between runs. The layout is merged, and so are both parts.
    pub fn split(&self, len: usize) -> Option<(Self, Self)> {
        let (mut starts, mut run) = (self.clone(), Self::repeated(&[]));
        while run.count() < len {
            let (wanted, last) = (len / run.count(), starts.shape.len().checked_sub(1)?);
            let (size, stride) = (starts.shape[last], starts.strides[last]);
            let taken = wanted.min(size);
            if !wanted.max(size).is_multiple_of(taken) {
                return None;
            }
            run.shape.insert(0, taken);
            run.strides.insert(0, stride);
            if taken == size {
                starts = starts.without(last);
            } else {
                (starts.shape[last], starts.strides[last]) =
                    (size / taken, stride * taken as isize);
            }
        }
        Some((starts.merged(), run.merged()))
    }

    /// `source` after this layout, whose addresses are the positions of `source`: a view of a
    /// program's output, turned into a view of one of its inputs. `None` if strides cannot express
    /// that. Both layouts are merged, and so is the result.
    pub fn through(&self, source: &Self) -> Option<Self> {
        if self.is_identity(source.count()) {
            return Some(source.clone());
        }
        // A position is a number with a digit for each axis of `source`. Addresses are linear in
        // those digits, and so in the steps of this view as long as no digit carries.
        let digits = |mut position: usize| -> Strides {
            let mut digits: Strides = smallvec![0; source.shape.len()];
            for (axis, &size) in source.shape.iter().enumerate().skip(1).rev() {
                (digits[axis], position) = ((position % size) as isize, position / size);
            }
            digits[0] = position as isize;
            digits
        };
        let distance = |digits: &Strides| {
            digits.iter().zip(&source.strides).map(|(d, s)| d * s).sum::<isize>()
        };

        let first = digits(self.offset);
        let mut extremes: SmallVec<[_; 4]> = first.iter().map(|&digit| [digit; 2]).collect();
        let offset = source.offset.wrapping_add_signed(distance(&first));
        let mut composed = Self { offset, ..Self::repeated(&[]) };
        for (size, stride) in self.axes_cut_at(&source.shape) {
            let step: Strides =
                digits(stride.unsigned_abs()).iter().map(|digit| digit * stride.signum()).collect();
            for (extremes, step) in extremes.iter_mut().zip(&step) {
                extremes[usize::from(stride > 0)] += step * (size as isize - 1);
            }
            composed.shape.push(size);
            composed.strides.push(distance(&step));
        }
        let mut each = extremes.iter().zip(&source.shape);
        each.all(|(&[least, most], &size)| least >= 0 && most < size as isize)
            .then(|| composed.merged())
    }

    /// Its sizes and strides, with an axis cut in two wherever it passes evenly from one axis of
    /// `shape` into the next.
    fn axes_cut_at(&self, shape: &Dims) -> SmallVec<[(usize, isize); 4]> {
        let mut axes = SmallVec::<[_; 4]>::new();
        for (mut size, mut stride) in self.shape.iter().copied().zip(self.strides.clone()).rev() {
            let mut boundary = 1usize;
            for inner in shape.iter().skip(1).rev() {
                boundary *= inner;
                let steps = boundary.checked_div(stride.unsigned_abs()).unwrap_or(0);
                let is_even =
                    steps * stride.unsigned_abs() == boundary && size.is_multiple_of(steps);
                if is_even && 1 < steps && steps < size {
                    axes.push((steps, stride));
                    (size, stride) = (size / steps, stride * steps as isize);
                }
            }
            axes.push((size, stride));
        }
        axes.reverse();
        axes
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn address(layout: &Layout, position: usize) -> usize {
        let (mut rest, mut address) = (position, layout.offset);
        for (&size, &stride) in layout.shape.iter().zip(&layout.strides).rev() {
            address = address.wrapping_add_signed((rest % size) as isize * stride);
            rest /= size;
        }
        address
    }

    /// A random view of `count` dense positions.
    fn view_of(count: usize, rng: &mut StdRng) -> Layout {
        let mut shape = vec![count];
        for _ in 0..rng.random_range(0..4) {
            let factors: Vec<_> = (1..=shape[0]).filter(|&f| shape[0].is_multiple_of(f)).collect();
            let factor = *factors.choose(rng).unwrap();
            shape[0] /= factor;
            shape.push(factor);
        }
        let mut view = Layout::dense(&shape);
        for _ in 0..rng.random_range(0..4) {
            let axis = rng.random_range(0..view.shape.len());
            let (size, mut order) = (view.shape[axis], Vec::from_iter(0..view.shape.len()));
            order.shuffle(rng);
            let (start, step) = (rng.random_range(0..size), rng.random_range(1..4));
            view = match rng.random_range(0..4) {
                0 => view.permute(&order),
                1 => view.flip(axis),
                2 => view.slice(axis, start, (size - start).div_ceil(step), step),
                _ => view.expand(&[&[2], &view.shape[..]].concat()),
            };
        }
        view.merged()
    }

    #[test]
    fn composed_and_split_layouts_lead_to_the_same_addresses() {
        let (rng, mut composed, mut split) = (&mut StdRng::seed_from_u64(0), 0, 0);
        for _ in 0..20_000 {
            let source = view_of(rng.random_range(1..=10) * 12, rng);
            let view = view_of(source.count(), rng);
            if let Some(both) = view.through(&source) {
                composed += 1;
                assert_eq!(both.count(), view.count());
                for position in 0..view.count() {
                    let expected = address(&source, address(&view, position));
                    assert_eq!(address(&both, position), expected, "{view:?} through {source:?}");
                }
            }
            let len = rng.random_range(1..=12);
            if view.count().is_multiple_of(len)
                && let Some((starts, run)) = view.split(len)
            {
                split += 1;
                assert_eq!((starts.count() * len, run.count()), (view.count(), len));
                for position in 0..view.count() {
                    let found = address(&starts, position / len)
                        .wrapping_add(address(&run, position % len));
                    assert_eq!(found, address(&view, position), "{view:?} in runs of {len}");
                }
            }
        }
        assert!(composed > 15_000 && split > 5_000, "{composed} composed, {split} split");
    }

    #[test]
    fn a_slice_of_rows_passes_through_a_broadcast_row() {
        let bias = Layout::dense(&[5]).expand(&[4, 5]).merged();
        let rows = Layout::dense(&[4, 5]).slice(0, 1, 3, 1).merged();
        assert_eq!(rows.through(&bias), Some(Layout::dense(&[5]).expand(&[3, 5])));
    }
}
