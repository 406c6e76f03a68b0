//! A module's parameters as a value, and calling the module with others in their place.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashMap;

use super::tree::{Parts, named_parts};
use super::{Locks, Module, ModuleExt, Param, Tree};
use crate::autograd::{Tensor, check_like};
use crate::tensor::{Scope, warn_ignored};

/// A tensor for each parameter of a module: its values, their gradients, or a batch of either.
///
/// It is a [`Tree`], so transforms take it. Index it with a `&Param`.
///
/// ```
/// use tapegrad::autograd::{Weights, grad, with_weights};
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let (model, x) = (nn::Linear::new(3, 2, &rng), Tensor::randn([5, 3], &rng));
/// let loss = |weights: &Weights| with_weights(weights, || model.forward(&x).square().mean(..));
/// let gradients = grad(loss)(&Weights::of(&model));
/// assert_eq!(gradients[&model.weight].shape(), [2, 3]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Weights<T = Tensor> {
    keys: Arc<Keys>,
    values: Vec<T>,
}

struct Keys {
    params: Vec<(String, Param)>,
    places: FxHashMap<u64, usize>,
}

impl Keys {
    fn new(params: Vec<(String, Param)>) -> Arc<Self> {
        let places = params.iter().map(|(_, param)| param.id()).zip(0..).collect();
        Arc::new(Self { params, places })
    }
}

impl Weights {
    /// The [`value`](Param::value) of each parameter that is not frozen, through which gradients
    /// reach it.
    pub fn of(module: &(impl Module + ?Sized)) -> Self {
        let mut params = module.named_parameters();
        params.retain(|(_, param)| !param.is_frozen());
        let values = {
            let locks = Locks::of(params.iter().map(|(_, param)| param));
            params.iter().map(|(_, param)| locks.value(param)).collect()
        };
        Self { keys: Keys::new(params), values }
    }

    pub(super) fn by_param(&self) -> impl Iterator<Item = (&Param, &Tensor)> {
        self.keys.params.iter().map(|(_, param)| param).zip(&self.values)
    }

    #[track_caller]
    pub(super) fn expect_fit(&self, op: &str) {
        for ((name, param), value) in self.keys.params.iter().zip(&self.values) {
            let like = &param.array().into();
            check_like!(value, like, "{op}: {value:?} does not fit {name:?}, which is {param:?}");
        }
    }
}

impl<T> Weights<T> {
    /// The entry of `param`, if it is one of the module's.
    pub fn get(&self, param: &Param) -> Option<&T> {
        self.keys.places.get(&param.id()).map(|&place| &self.values[place])
    }

    /// The same entries, for the parameters of `module` that have their names. Each of its parameters
    /// that is not frozen must get one. Its buffers stay its own.
    ///
    /// ```
    /// use tapegrad::autograd::{Weights, with_weights};
    /// use tapegrad::{nn, prelude::*};
    ///
    /// let rng = Generator::new(0, &Device::auto()?);
    /// let ([a, b], x) = ([(); 2].map(|()| nn::Linear::new(3, 2, &rng)), Tensor::randn([3], &rng));
    /// let as_b = with_weights(&Weights::of(&b).bound_to(&a), || a.forward(&x));
    /// assert_eq!(as_b.to_vec::<f32>()?, b.forward(&x).to_vec::<f32>()?);
    /// # Ok::<(), tapegrad::Error>(())
    /// ```
    #[must_use]
    #[track_caller]
    pub fn bound_to(self, module: &(impl Module + ?Sized)) -> Self {
        let names = self.keys.params.iter().map(|(name, _)| &**name);
        let mut entries = BTreeMap::from_iter(names.zip(self.values));
        let (mut params, mut values) = (Vec::new(), Vec::new());
        for (name, param) in module.named_parameters() {
            if let Some(value) = entries.remove(&*name) {
                values.push(value);
                params.push((name, param));
            } else {
                check_value!(param.is_frozen(), "bound_to: the weights have no entry for {name:?}");
            }
        }
        if let Some(name) = entries.keys().next() {
            mistake!(Value, "bound_to: the module has no parameter {name:?}");
        }
        Self { keys: Keys::new(params), values }
    }

    /// Each parameter's name and entry, in the order of [`ModuleExt::named_parameters`].
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.keys.params.iter().map(|(name, _)| &**name).zip(&self.values)
    }

    #[track_caller]
    fn place(&self, param: &Param) -> usize {
        let Some(&place) = self.keys.places.get(&param.id()) else {
            mistake!(
                Value,
                "{param:?} is not a parameter of the module that these weights were taken from, or was frozen"
            );
        };
        place
    }
}

impl<T> Index<&Param> for Weights<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, param: &Param) -> &T {
        &self.values[self.place(param)]
    }
}

impl<T> IndexMut<&Param> for Weights<T> {
    #[track_caller]
    fn index_mut(&mut self, param: &Param) -> &mut T {
        let place = self.place(param);
        &mut self.values[place]
    }
}

impl<T: fmt::Debug> fmt::Debug for Weights<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<P: Tree> Parts for Weights<P> {
    fn has_weights(&mut self) -> bool {
        !self.values.is_empty()
    }

    fn parts(&mut self) -> Vec<(String, &mut dyn Parts)> {
        named_parts(self.keys.params.iter().map(|(name, _)| name).zip(&mut self.values))
    }
}

impl<P: Tree> Tree for Weights<P> {
    type Of<T: Tree> = Weights<P::Of<T>>;

    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T> {
        let values = self.values.iter().map(|part| part.nest(next)).collect();
        Weights { keys: self.keys.clone(), values }
    }
}

/// The values that [`with_weights`] puts in place of parameters, by the parameters' ids. Each has a
/// flag, shared by its call, that is set when one is read.
#[derive(Clone, Default)]
pub(crate) struct Substitutes(Option<Arc<FxHashMap<u64, Substitute>>>);

type Substitute = (Tensor, Arc<AtomicBool>);

/// Whether any parameter's value has been a substitute since [`Substitutes::used_by`] began.
struct AnyUsed(bool);

impl Substitutes {
    pub fn current() -> Self {
        Scope::with_innermost(|current: &mut Self| current.clone()).unwrap_or_default()
    }

    /// For a rule that runs after its op's scope has ended, and must see the weights that the op did.
    pub fn enter(&self) -> Scope<Self> {
        Scope::enter(self.clone())
    }

    /// Runs `body`, and says whether it read a substitute on this thread.
    pub fn used_by<R>(body: impl FnOnce() -> R) -> (R, bool) {
        let scope = Scope::enter(AnyUsed(false));
        (body(), scope.exit().0)
    }
}

/// Runs `body` with `weights` as the [`value`](Param::value)s of their parameters, on this thread.
///
/// The parameters themselves do not change: other threads, optimizers and saves see their own values.
/// Those of another module need [`Weights::bound_to`], and it warns if `body` uses none of them.
#[track_caller]
pub fn with_weights<R>(weights: &Weights, body: impl FnOnce() -> R) -> R {
    weights.expect_fit("with_weights");
    let mut values = Substitutes::current().0.map(Arc::unwrap_or_clone).unwrap_or_default();
    let is_used = Arc::new(AtomicBool::new(weights.values.is_empty()));
    let substitute = |value: &Tensor| (value.clone(), is_used.clone());
    values.extend(weights.by_param().map(|(param, value)| (param.id(), substitute(value))));
    let scope = Scope::enter(Substitutes(Some(Arc::new(values))));
    let result = body();
    drop(scope);
    if !is_used.load(Ordering::Relaxed) {
        let reason = "the closure uses none of their parameters; Weights::bound_to binds them to \
                      another module by name";
        warn_ignored("with_weights", "its first argument", reason);
    }
    result
}

pub(super) fn substitute(param: &Param) -> Option<Tensor> {
    let (value, is_used) = Substitutes::current().0?.get(&param.id())?.clone();
    is_used.store(true, Ordering::Relaxed);
    Scope::<AnyUsed>::all().iter().for_each(|used| used.borrow_mut().0 = true);
    Some(value)
}
