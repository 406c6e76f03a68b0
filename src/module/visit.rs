//! Finding the parameters inside a model.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::{self, Display, Write};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Buffer, Param};
use crate::ir::{DType, Precision};
use crate::tensor::Device;

/// Anything that may hold parameters. Derive it with [`#[derive(Module)]`](macro@crate::Module).
///
/// A parameter's name is its path, as in PyTorch: `blocks.0.ffn.gate.weight`.
/// [`ModuleExt`](crate::ModuleExt) and [`Safetensors`](crate::io::Safetensors) have its methods.
///
/// ```
/// use tapegrad::prelude::*;
///
/// #[derive(Module)]
/// struct Scaled {
///     scale: Param,
///     #[module(skip)]
///     mask: Tensor,
/// }
/// ```
///
/// A field that is neither a module nor skipped does not compile:
///
/// ```compile_fail,E0277
/// use tapegrad::prelude::*;
///
/// #[derive(Module)]
/// struct Scaled {
///     scale: Param,
///     mask: Tensor,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Module, so any weights in it would go untrained",
    note = "derive Module for it, hold a tensor in a `Param` or a `Buffer`, or mark the field `#[module(skip)]`"
)]
pub trait Module {
    /// Passes each part that may hold parameters to [`Visitor::field`].
    fn visit(&self, visitor: &mut Visitor);

    #[doc(hidden)]
    fn __place(&self) -> Place {
        let (address, is_zero_sized) = (std::ptr::from_ref(self).addr(), size_of_val(self) == 0);
        Place { address, kind: std::any::type_name::<Self>(), is_zero_sized }
    }
}

/// A parameter or a buffer, with all its names.
pub(crate) struct Stored {
    pub names: Vec<String>,
    pub param: Param,
    /// False for a buffer.
    pub is_trained: bool,
    /// The type of the part that holds it.
    pub owner: &'static str,
}

/// Tells apart the parts of a borrowed model. A struct and its first field differ only in type.
#[derive(PartialEq, Eq, Hash)]
pub struct Place {
    address: usize,
    kind: &'static str,
    is_zero_sized: bool,
}

/// Each part's first path, or `None` for parts of no size that cannot be told apart.
pub(super) type Paths = FxHashMap<Place, Option<String>>;

/// Walks a [`Module`], and keeps the path to the part that it is in.
pub struct Visitor {
    path: String,
    found: Vec<Stored>,
    /// Where each parameter is in `found`.
    places: FxHashMap<u64, usize>,
    /// Collected only for a capture of activations.
    paths: Option<Paths>,
    /// The type of the part being visited, and that of the nearest one with named fields.
    kind: &'static str,
    owner: &'static str,
    /// The type of the handles to collect.
    wanted: Option<TypeId>,
    handles: Vec<(String, Box<dyn Any>)>,
}

impl Visitor {
    /// Visits `part`, with `name` added to the path.
    pub fn field<M: Module + ?Sized>(&mut self, name: impl Display, part: &M) {
        let (parent, owner) = (self.path.len(), std::mem::replace(&mut self.owner, self.kind));
        _ = write!(self.path, "{}{name}", if parent == 0 { "" } else { "." });
        self.inner(part);
        self.path.truncate(parent);
        self.owner = owner;
    }

    /// Visits `part` under the same path, as a wrapper does with what it wraps.
    pub fn inner<M: Module + ?Sized>(&mut self, part: &M) {
        let place = part.__place();
        let kind = std::mem::replace(&mut self.kind, place.kind);
        if let Some(paths) = &mut self.paths {
            let is_zero_sized = place.is_zero_sized;
            let first = paths.entry(place).or_insert_with(|| Some(self.path.clone()));
            first.take_if(|first| is_zero_sized && *first != self.path);
        }
        part.visit(self);
        self.kind = kind;
    }

    /// Gives a handle, such as a training mode, to a [`find_handles`] that looks for its type.
    pub(crate) fn provide<T: Any>(&mut self, handle: impl FnOnce() -> T) {
        if self.wanted == Some(TypeId::of::<T>()) {
            self.handles.push((self.path.clone(), Box::new(handle())));
        }
    }

    fn over(module: &(impl Module + ?Sized), paths: Option<Paths>, wanted: Option<TypeId>) -> Self {
        let (path, found, places, handles) = Default::default();
        let mut visitor = Self { path, found, places, paths, kind: "", owner: "", wanted, handles };
        visitor.inner(module);
        visitor
    }

    fn store(&mut self, param: &Param, is_trained: bool) {
        let place = *self.places.entry(param.id()).or_insert_with(|| {
            let (param, owner) = (param.clone(), self.owner);
            self.found.push(Stored { names: Vec::new(), param, is_trained, owner });
            self.found.len() - 1
        });
        self.found[place].names.push(self.path.clone());
    }

    fn fields(&mut self, parts: impl IntoIterator<Item = (impl Display, impl Module)>) {
        parts.into_iter().for_each(|(name, part)| self.field(name, &part));
    }
}

impl fmt::Debug for Visitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Each parameter and buffer once.
pub(crate) fn stored_values(module: &(impl Module + ?Sized)) -> Vec<Stored> {
    Visitor::over(module, None, None).found
}

/// Two parts of a path, either of which may be empty, as one.
pub(crate) fn dotted(parent: &str, name: &str) -> String {
    [parent, name].join(if parent.is_empty() || name.is_empty() { "" } else { "." })
}

/// Each `T` that a part [provides](Visitor::provide), and that part's path.
pub(crate) fn find_handles<T: Any>(module: &(impl Module + ?Sized)) -> Vec<(String, T)> {
    let handles = Visitor::over(module, None, Some(TypeId::of::<T>())).handles.into_iter();
    handles.filter_map(|(path, handle)| Some((path, *handle.downcast().ok()?))).collect()
}

pub(super) fn module_paths(module: &(impl Module + ?Sized)) -> Paths {
    Visitor::over(module, Some(FxHashMap::default()), None).paths.unwrap_or_default()
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.store(self, true);
        self.setting().iter().for_each(|&own| visitor.provide(|| (self.id(), own.clone())));
    }
}

impl Module for Buffer {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.store(&self.0, false);
    }
}

macro_rules! without_parameters {
    ($($plain:ty),*) => {$(
        impl Module for $plain {
            fn visit(&self, _: &mut Visitor) {}
        }
    )*};
}

without_parameters!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
without_parameters!((), bool, char, str, String, DType, Device, Precision);

impl<T: ?Sized> Module for PhantomData<T> {
    fn visit(&self, _: &mut Visitor) {}
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor) {
                M::visit(self, visitor);
            }

            fn __place(&self) -> Place {
                M::__place(self)
            }
        }
    )*};
}

pointers!(&M, &mut M, Box<M>, Rc<M>, Arc<M>);

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().for_each(|module| visitor.inner(module));
    }
}

macro_rules! sequences {
    ($($sequence:ty $(where const $len:ident)?),*) => {$(
        impl<M: Module $(, const $len: usize)?> Module for $sequence {
            fn visit(&self, visitor: &mut Visitor) {
                visitor.fields(self.iter().enumerate());
            }
        }
    )*};
}

sequences!([M], [M; N] where const N, Vec<M>, VecDeque<M>);

impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.fields(self);
    }
}

/// In the order of the names, so that it is the same on every run.
impl<K: Display, M: Module, S> Module for HashMap<K, M, S> {
    fn visit(&self, visitor: &mut Visitor) {
        let mut parts: Vec<_> = self.iter().map(|(key, part)| (key.to_string(), part)).collect();
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        visitor.fields(parts);
    }
}
