//! Finding the parameters inside a model.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::{Display, Write};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Param;
use super::buffer::Buffer;

/// Anything that may hold parameters. Derive it with [`#[derive(Module)]`](macro@crate::Module).
///
/// A parameter's name is its path, as in PyTorch: `blocks.0.ffn.gate.weight`.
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

    /// Each parameter once, in the order of the fields. A tied one has its first name.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let trained = stored_values(self).into_iter().filter(|stored| stored.is_trained);
        trained.map(|mut stored| (stored.names.swap_remove(0), stored.param)).collect()
    }

    /// Each parameter once, in the order of the fields.
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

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
    is_trained: bool,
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
    /// If those are asked for.
    paths: Option<Paths>,
}

impl Visitor {
    /// Visits `part`, with `name` added to the path.
    pub fn field<M: Module + ?Sized>(&mut self, name: impl Display, part: &M) {
        let parent = self.path.len();
        _ = write!(self.path, "{}{name}", if parent == 0 { "" } else { "." });
        self.inner(part);
        self.path.truncate(parent);
    }

    /// Visits `part` under the same path, as a wrapper does with what it wraps.
    pub fn inner<M: Module + ?Sized>(&mut self, part: &M) {
        if let Some(paths) = &mut self.paths {
            let place = part.__place();
            let is_zero_sized = place.is_zero_sized;
            let first = paths.entry(place).or_insert_with(|| Some(self.path.clone()));
            first.take_if(|first| is_zero_sized && *first != self.path);
        }
        part.visit(self);
    }

    fn over(module: &(impl Module + ?Sized), paths: Option<Paths>) -> Self {
        let mut visitor =
            Self { path: String::new(), found: Vec::new(), places: FxHashMap::default(), paths };
        visitor.inner(module);
        visitor
    }

    fn store(&mut self, param: &Param, is_trained: bool) {
        let place = *self.places.entry(param.id()).or_insert_with(|| {
            self.found.push(Stored { names: Vec::new(), param: param.clone(), is_trained });
            self.found.len() - 1
        });
        self.found[place].names.push(self.path.clone());
    }

    fn fields<'a, M: Module + 'a>(
        &mut self,
        parts: impl IntoIterator<Item = (impl Display, &'a M)>,
    ) {
        parts.into_iter().for_each(|(name, part)| self.field(name, part));
    }
}

/// Each parameter and buffer once.
pub(crate) fn stored_values(module: &(impl Module + ?Sized)) -> Vec<Stored> {
    Visitor::over(module, None).found
}

pub(super) fn module_paths(module: &(impl Module + ?Sized)) -> Paths {
    Visitor::over(module, Some(FxHashMap::default())).paths.unwrap_or_default()
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.store(self, true);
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
without_parameters!((), bool, char, str, String, crate::DType, crate::Device, crate::Precision);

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

macro_rules! tuples {
    ($(($($index:tt $part:ident),*))*) => {$(
        impl<$($part: Module),*> Module for ($($part,)*) {
            fn visit(&self, visitor: &mut Visitor) {
                $(visitor.field($index, &self.$index);)*
            }
        }
    )*};
}

tuples! {
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}
