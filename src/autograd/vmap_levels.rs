//! Which tensors belong to the examples of a `vmap`, and so which random draws differ between them.

use super::level::Level;
use super::{Role, Tensor, Transform};
use crate::tensor::Scope;

/// Whether a random draw inside [`vmap`](super::vmap) differs between examples. Set it with [`with_randomness`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Randomness {
    /// A draw for a tensor that derives from an example differs, as its `dropout` or `randn_like` does.
    /// All examples share any other, such as [`Tensor::randn`] or the dropout of a captured weight.
    #[default]
    Auto,
    /// All examples share every draw.
    Same,
    /// Every draw differs.
    Different,
}

/// Runs `body` with `randomness` for the draws that it makes inside any `vmap`, on this thread. The scope
/// may lie around the call of a mapped function, or inside it.
///
/// ```
/// use tapegrad::autograd::{Randomness, vmap, with_randomness};
/// use tapegrad::prelude::*;
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let batch = Tensor::ones([2, 50], rng.device());
/// let masks = with_randomness(Randomness::Same, || vmap(|x: &Tensor| x.dropout(0.5, &rng))(&batch));
/// assert_eq!(masks.select(0, 0).to_vec::<f32>()?, masks.select(0, 1).to_vec::<f32>()?);
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub fn with_randomness<R>(randomness: Randomness, body: impl FnOnce() -> R) -> R {
    let _randomness = Scope::enter(randomness);
    body()
}

/// Levels of `vmap`, oldest first, each with its number of examples.
#[derive(Clone, Default)]
pub(crate) struct VmapLevels(Vec<(Level, usize)>);

impl VmapLevels {
    /// Those that `tensor` derives from.
    fn of(tensor: &Tensor) -> Self {
        let own = tensor.wrappers().filter_map(|trace| match trace.role {
            Role::Batch => Some((trace.level.clone(), trace.value.shape()[0])),
            Role::Shared { size } if !trace.is_inactive() => Some((trace.level.clone(), size)),
            _ => None,
        });
        let mut levels = Vec::from_iter(own);
        levels.reverse();
        Self(levels)
    }

    /// Those of the user's `vmap`s that are running on this thread.
    pub fn running() -> Self {
        Scope::with_innermost(|running: &mut Self| running.clone()).unwrap_or_default()
    }

    /// Those along which a random draw varies. `tensor` is the one that it is made for, if any.
    pub fn of_draw(tensor: Option<&Tensor>) -> Self {
        match Scope::with_innermost(|randomness| *randomness).unwrap_or_default() {
            Randomness::Auto => tensor.map(Self::of).unwrap_or_default(),
            Randomness::Same => Self::default(),
            Randomness::Different => Self::running(),
        }
    }

    /// Until the result drops, every draw varies along these.
    pub fn varying(self) -> impl Sized {
        let levels = self.enter();
        (Scope::enter(Randomness::Different), levels)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[must_use]
    pub fn with(mut self, transform: &Transform, size: usize) -> Self {
        self.0.push((transform.0.clone(), size));
        self
    }

    pub(super) fn has(&self, level: &Level) -> bool {
        self.0.iter().any(|(own, _)| own.id == level.id)
    }

    #[must_use]
    pub(super) fn without(mut self, level: &Level) -> Self {
        self.0.retain(|(own, _)| own.id != level.id);
        self
    }

    /// Until the result drops, these are [`Self::running`].
    pub fn enter(self) -> Scope<Self> {
        Scope::enter(self)
    }

    /// The shape of a tensor of `shape` for each example.
    pub fn shape_for(&self, shape: &[usize]) -> Vec<usize> {
        self.0.iter().map(|&(_, size)| size).chain(shape.iter().copied()).collect()
    }

    /// `tensor`, marked as derived from these levels though all their examples share its values.
    pub fn mark_shared(&self, tensor: Tensor) -> Tensor {
        self.0.iter().fold(tensor, |own, (level, size)| own.shared_at(level, *size))
    }

    /// Hides the batch axes of `all`, whose shape is from [`Self::shape_for`].
    pub fn wrap_batched(&self, all: Tensor) -> Tensor {
        self.0.iter().fold(all, |inner, (level, _)| Tensor::traced(level, inner, Role::Batch))
    }
}

impl Tensor {
    /// The same values, marked as derived from the examples that `source` derives from.
    pub(crate) fn derived_from(self, source: &Self) -> Self {
        VmapLevels::of(source).mark_shared(self)
    }

    fn shared_at(&self, level: &Level, size: usize) -> Self {
        match self.newest_trace() {
            Some(own) if own.level.id == level.id => self.clone(),
            Some(own) if own.level.id > level.id => {
                Self::traced(&own.level, own.value.shared_at(level, size), own.role.clone())
            }
            _ => Self::traced(level, self.clone(), Role::Shared { size }),
        }
    }
}
