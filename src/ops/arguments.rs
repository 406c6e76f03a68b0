//! Axes, shapes and sizes as users write them.

use std::ops::RangeFull;

use smallvec::SmallVec;

use crate::Tensor;
use crate::ir::Dims;

type Signed = SmallVec<[isize; 4]>;

/// An axis, a position or a size: `i32`, `i64`, `isize` or `usize`. Where it picks an axis or a
/// position, a negative one counts from the end.
pub trait Integer: sealed::Integer {}

/// Several axes: one [`Integer`], an array, slice or `Vec` of them, or `..` for all.
pub trait Axes: sealed::Axes {}

/// A list of [`Integer`]s, which may be negative: one alone, an array, a slice, a `Vec`, or a tuple that
/// mixes their types, such as `(batch, -1)`.
pub trait Integers: sealed::List {}

/// A list of sizes: a tuple of `usize`, or anything that lends a slice of them, such as an array or another
/// tensor's shape. `Form` is inferred. It only keeps the compiler from confusing the two kinds.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of sizes",
    note = "use an array, a slice, a `Vec` or a tuple of `usize`"
)]
pub trait Shape<Form>: sealed::Shape<Form> {}

/// A size for each spatial axis: one `usize` for all of them, or an array, a slice or a tuple.
pub trait Sizes: sealed::Sizes {}

mod sealed {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum PerAxis {
        All(usize),
        Each(Vec<usize>),
    }

    pub trait Sizes {
        fn per_axis(self) -> PerAxis;
    }

    pub enum Borrowed {}
    pub enum Tuple {}

    pub trait Shape<Form> {
        fn sizes(&self) -> super::Dims;
    }

    pub trait Integer: Copy {
        fn signed(self) -> isize;
    }

    pub trait List {
        fn list(&self) -> super::Signed;
    }

    pub trait Axes {
        /// `None` for all.
        fn listed(&self) -> Option<super::Signed>;
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Integer for $integer {}
        impl Axes for $integer {}

        impl sealed::Integer for $integer {
            fn signed(self) -> isize {
                (self as i128).clamp(isize::MIN as i128, isize::MAX as i128) as isize
            }
        }

        impl sealed::Axes for $integer {
            fn listed(&self) -> Option<Signed> {
                Some(Signed::from_slice(&[sealed::Integer::signed(*self)]))
            }
        }
    )*};
}

integers!(i32, i64, isize, usize);

#[diagnostic::do_not_recommend]
impl<I: Integer> Integers for I {}

impl<I: Integer> sealed::List for I {
    fn list(&self) -> Signed {
        Signed::from_slice(&[sealed::Integer::signed(*self)])
    }
}

impl<S: AsRef<[usize]>> Shape<sealed::Borrowed> for S {}

impl<S: AsRef<[usize]>> sealed::Shape<sealed::Borrowed> for S {
    fn sizes(&self) -> Dims {
        Dims::from_slice(self.as_ref())
    }
}

macro_rules! tuple_shapes {
    ($($len:literal: $tuple:ty;)*) => {$(
        impl Shape<sealed::Tuple> for $tuple {}

        impl sealed::Shape<sealed::Tuple> for $tuple {
            fn sizes(&self) -> Dims {
                Dims::from_slice(&<[usize; $len]>::from(*self))
            }
        }
    )*};
}

tuple_shapes! {
    1: (usize,);
    2: (usize, usize);
    3: (usize, usize, usize);
    4: (usize, usize, usize, usize);
    5: (usize, usize, usize, usize, usize);
    6: (usize, usize, usize, usize, usize, usize);
}

impl Shape<sealed::Tuple> for () {}

impl sealed::Shape<sealed::Tuple> for () {
    fn sizes(&self) -> Dims {
        Dims::new()
    }
}

macro_rules! lists {
    ($(impl<$($item:ident),*> $list:ty => |$this:ident| $signed:expr;)*) => {$(
        impl<$($item: Integer),*> Integers for $list {}
        impl<$($item: Integer),*> Axes for $list {}

        impl<$($item: Integer),*> sealed::List for $list {
            fn list(&self) -> Signed {
                let $this = self;
                $signed.into_iter().collect()
            }
        }

        impl<$($item: Integer),*> sealed::Axes for $list {
            fn listed(&self) -> Option<Signed> {
                Some(sealed::List::list(self))
            }
        }
    )*};
}

macro_rules! arrays {
    ($($len:literal)*) => {
        lists! { $(impl<A> [A; $len] => |list| list.map(A::signed);)* }
        lists! { $(impl<A> &[A; $len] => |list| list.map(A::signed);)* }
    };
}

// One length at a time, so that `[]` has a single meaning and needs no annotation.
arrays!(1 2 3 4 5 6 7 8 9 10 11 12);

lists! {
    impl<> [usize; 0] => |list| list.map(sealed::Integer::signed);
    impl<A> &[A] => |list| list.iter().map(|item| item.signed());
    impl<A> Vec<A> => |list| list.iter().map(|item| item.signed());
    impl<A> &Vec<A> => |list| list.iter().map(|item| item.signed());
    impl<A> (A,) => |t| [t.0.signed()];
    impl<A, B> (A, B) => |t| [t.0.signed(), t.1.signed()];
    impl<A, B, C> (A, B, C) => |t| [t.0.signed(), t.1.signed(), t.2.signed()];
    impl<A, B, C, D> (A, B, C, D) => |t| [t.0.signed(), t.1.signed(), t.2.signed(), t.3.signed()];
    impl<A, B, C, D, E> (A, B, C, D, E) =>
        |t| [t.0.signed(), t.1.signed(), t.2.signed(), t.3.signed(), t.4.signed()];
    impl<A, B, C, D, E, F> (A, B, C, D, E, F) =>
        |t| [t.0.signed(), t.1.signed(), t.2.signed(), t.3.signed(), t.4.signed(), t.5.signed()];
}

impl Axes for RangeFull {}

impl sealed::Axes for RangeFull {
    fn listed(&self) -> Option<Signed> {
        None
    }
}

pub(crate) use sealed::PerAxis;

macro_rules! sizes {
    ($(impl<$(const $len:ident)?> $source:ty => |$this:ident| $per_axis:expr;)*) => {$(
        impl<$(const $len: usize)?> Sizes for $source {}

        impl<$(const $len: usize)?> sealed::Sizes for $source {
            fn per_axis(self) -> PerAxis {
                let $this = self;
                $per_axis
            }
        }
    )*};
}

sizes! {
    impl<> usize => |size| PerAxis::All(size);
    impl<const N> [usize; N] => |sizes| PerAxis::Each(sizes.into());
    impl<> &[usize] => |sizes| PerAxis::Each(sizes.into());
    impl<> (usize, usize) => |sizes| PerAxis::Each(vec![sizes.0, sizes.1]);
    impl<> (usize, usize, usize) => |sizes| PerAxis::Each(vec![sizes.0, sizes.1, sizes.2]);
    impl<> PerAxis => |sizes| sizes;
}

impl PerAxis {
    /// The `setting`'s size along each of `axes` axes. None may be under `least`.
    #[track_caller]
    pub(crate) fn resolve(&self, op: &str, setting: &str, axes: usize, least: usize) -> Dims {
        let sizes = match self {
            Self::All(size) => Dims::from_elem(*size, axes),
            Self::Each(sizes) => Dims::from_slice(sizes),
        };
        let fits = sizes.len() == axes;
        check_value!(fits, "{op}: {setting} {sizes:?} does not fit {axes} spatial axes");
        check_value!(
            sizes.iter().all(|size| (least..=i32::MAX as usize).contains(size)),
            "{op}: {setting} must be from {least} to 2³¹ − 1, but is {sizes:?}"
        );
        sizes
    }
}

/// `position` among `count` places, counted from the end if it is negative.
pub(crate) fn wrapped(position: isize, count: usize) -> Option<usize> {
    let from_start =
        if position < 0 { count.checked_add_signed(position)? } else { position as usize };
    (from_start < count).then_some(from_start)
}

impl Tensor {
    /// `axis` counted from the start. As in PyTorch, a scalar accepts 0 and -1, and gives 0.
    #[track_caller]
    pub(crate) fn axis(&self, op: &str, axis: impl Integer) -> usize {
        let axis = axis.signed();
        let Some(from_start) = wrapped(axis, self.ndim().max(1)) else {
            mistake!(Index, "{op}: axis {axis} is out of range for shape {:?}", self.shape());
        };
        from_start
    }

    /// [`Self::axis`], for ops that take no scalar.
    #[track_caller]
    pub(super) fn existing_axis(&self, op: &str, axis: impl Integer) -> usize {
        self.expect_axes(op, 1);
        self.axis(op, axis)
    }

    /// `axes` counted from the start, and sorted.
    #[track_caller]
    pub(super) fn axes(&self, op: &str, axes: impl Axes) -> Dims {
        let Some(listed) = axes.listed() else { return (0..self.ndim()).collect() };
        let mut axes = Dims::new();
        for &axis in &listed {
            let axis = self.axis(op, axis);
            let (is_new, shape) = (!axes.contains(&axis), self.shape());
            check_value!(is_new, "{op}: axes {listed:?} repeat an axis of shape {shape:?}");
            axes.push(axis);
        }
        axes.retain(|&mut axis| axis < self.ndim());
        axes.sort_unstable();
        axes
    }
}
