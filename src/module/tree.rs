//! Nested structures of tensors, which transforms take and return.

use std::collections::BTreeMap;
use std::fmt::{Arguments, Display};

use crate::autograd::Tensor;

/// A [`Tensor`], or tensors in tuples, arrays, `Vec`s, `Option`s, `BTreeMap`s and
/// [`Weights`](super::Weights), nested to any depth.
pub trait Tree: Parts + Clone + Send + Sync + 'static {
    /// The same structure, with a `T` in place of each tensor.
    type Of<T: Tree>: Tree;

    #[doc(hidden)]
    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T>;

    /// The tensors, in order.
    fn leaves(&self) -> Vec<Tensor> {
        let mut leaves = Vec::new();
        walk(&mut self.clone(), "", &mut |_, leaf| leaves.push(leaf.clone()));
        leaves
    }

    /// The same structure, with `function` of each tensor.
    #[must_use]
    fn map_leaves(&self, mut function: impl FnMut(&Tensor) -> Tensor) -> Self {
        let mut mapped = self.clone();
        walk(&mut mapped, "", &mut |_, leaf| *leaf = function(leaf));
        mapped
    }

    /// The same structure, with `function` of each tensor and its counterpart in `other`.
    #[must_use]
    #[track_caller]
    fn zip_leaves(
        &self,
        other: &Self,
        mut function: impl FnMut(&Tensor, &Tensor) -> Tensor,
    ) -> Self {
        if let Some(mismatch) = structural_mismatch(self, other) {
            mistake!(Value, "zip_leaves: {mismatch}");
        }
        with_leaves(self, self.leaves().iter().zip(other.leaves()).map(|(a, b)| function(a, &b)))
    }
}

/// No other crate can name this, which seals [`Tree`].
pub trait Parts {
    fn as_leaf(&mut self) -> Option<&mut Tensor> {
        None
    }

    fn has_weights(&mut self) -> bool {
        self.parts().into_iter().any(|(_, part)| part.has_weights())
    }

    /// Each direct part, with its name.
    fn parts(&mut self) -> Vec<(String, &mut dyn Parts)> {
        Vec::new()
    }
}

fn walk(tree: &mut dyn Parts, path: &str, visit: &mut dyn FnMut(&str, &mut Tensor)) {
    if let Some(leaf) = tree.as_leaf() {
        return visit(path, leaf);
    }
    for (name, part) in tree.parts() {
        walk(part, &if path.is_empty() { name } else { format!("{path}.{name}") }, visit);
    }
}

/// Each tensor with its path, such as `1.weight`, which is empty for a tensor by itself.
fn named_leaves(tree: &impl Tree) -> Vec<(String, Tensor)> {
    let mut leaves = Vec::new();
    walk(&mut tree.clone(), "", &mut |path, leaf| leaves.push((path.into(), leaf.clone())));
    leaves
}

/// `tree` with the first of `leaves` in place of its own.
pub(crate) fn with_leaves<T: Tree>(tree: &T, leaves: impl IntoIterator<Item = Tensor>) -> T {
    let mut leaves = leaves.into_iter();
    tree.map_leaves(|_| leaves.next().expect("a tensor for each leaf"))
}

/// Zeros like `tree`, which keep its structure and shapes but none of its memory or history.
pub(crate) fn zeroed<T: Tree>(tree: &T) -> T {
    tree.map_leaves(|leaf| leaf.zeros_of(leaf.shape()))
}

/// How many tensors each direct part has. A tensor is its own only part.
pub(crate) fn part_sizes(tree: &impl Tree) -> Vec<usize> {
    let size = |(_, part): (_, &mut dyn Parts)| {
        let mut size = 0;
        walk(part, "", &mut |_, _| size += 1);
        size
    };
    let mut tree = tree.clone();
    if tree.as_leaf().is_some() { vec![1] } else { tree.parts().into_iter().map(size).collect() }
}

fn structural_mismatch<T: Tree>(own: &T, other: &T) -> Option<String> {
    let paths = |tree| Vec::from_iter(named_leaves(tree).into_iter().map(|(path, _)| path));
    let (own, other) = (paths(own), paths(other));
    (own != other).then(|| format!("one has the tensors {own:?}, and the other {other:?}"))
}

/// Panics with `failure` if `given` differs from `expected` in structure, or in the shape, dtype or
/// device of a tensor that `matters`.
#[track_caller]
pub(crate) fn check_match<T: Tree>(
    given: &T,
    expected: &T,
    matters: impl Fn(&Tensor) -> bool,
    failure: Arguments,
) {
    if let Some(mismatch) = structural_mismatch(given, expected) {
        mistake!(Value, "{failure}: {mismatch}");
    }
    for ((path, given), expected) in named_leaves(given).into_iter().zip(expected.leaves()) {
        if let Some(kind) = given.mismatch(&expected).filter(|_| matters(&expected)) {
            let place = if path.is_empty() { path } else { format!("at {path}, ") };
            kind.raise(format_args!("{failure}: {place}{given:?} is not like {expected:?}"));
        }
    }
}

pub(super) fn named_parts<'a, P: Parts + 'a>(
    parts: impl IntoIterator<Item = (impl Display, &'a mut P)>,
) -> Vec<(String, &'a mut dyn Parts)> {
    parts.into_iter().map(|(name, part)| (name.to_string(), part as &mut dyn Parts)).collect()
}

impl Parts for Tensor {
    fn as_leaf(&mut self) -> Option<&mut Tensor> {
        Some(self)
    }
}

impl Tree for Tensor {
    type Of<T: Tree> = T;

    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> T {
        next()
    }
}

impl Parts for () {}

impl Tree for () {
    type Of<T: Tree> = ();

    fn nest<T: Tree>(&self, _: &mut dyn FnMut() -> T) {}
}

macro_rules! sequences {
    ($($sequence:ty $(where const $len:ident)?),*) => {$(
        impl<P: Tree $(, const $len: usize)?> Parts for $sequence {
            fn parts(&mut self) -> Vec<(String, &mut dyn Parts)> {
                named_parts(self.iter_mut().enumerate())
            }
        }
    )*};
}

sequences!(Option<P>, Vec<P>, [P; N] where const N);

impl<P: Tree> Tree for Option<P> {
    type Of<T: Tree> = Option<P::Of<T>>;

    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T> {
        self.as_ref().map(|part| part.nest(next))
    }
}

impl<P: Tree> Tree for Vec<P> {
    type Of<T: Tree> = Vec<P::Of<T>>;

    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T> {
        self.iter().map(|part| part.nest(next)).collect()
    }
}

impl<P: Tree, const N: usize> Tree for [P; N] {
    type Of<T: Tree> = [P::Of<T>; N];

    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T> {
        self.each_ref().map(|part| part.nest(next))
    }
}

impl<K: Display, P: Tree> Parts for BTreeMap<K, P> {
    fn parts(&mut self) -> Vec<(String, &mut dyn Parts)> {
        named_parts(self)
    }
}

impl<K: Display + Ord + Clone + Send + Sync + 'static, P: Tree> Tree for BTreeMap<K, P> {
    type Of<T: Tree> = BTreeMap<K, P::Of<T>>;

    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T> {
        self.iter().map(|(key, part)| (key.clone(), part.nest(next))).collect()
    }
}
