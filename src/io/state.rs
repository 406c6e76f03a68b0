//! Finding the state that a checkpoint keeps.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display};
use std::ops::Range;

use super::fit::Wanted;
use crate::module::{dotted, replace_all, snapshot};
use crate::tensor::Array;
use crate::{Buffer, DType, Device, Generator, Module, Param, Tensor};

/// Anything whose state a [`Checkpoint`](super::Checkpoint) can save and restore.
///
/// A load keeps each tensor's shape, dtype and device, and each collection's keys. So state must
/// exist before it is loaded, and no collection may grow: start it at zeros, which take no memory.
///
/// ```
/// use tapegrad::io::{StateVisitor, Stateful};
///
/// struct EarlyStop {
///     patience: u64,
///     best_loss: f64,
///     bad_epochs: u64,
/// }
///
/// impl Stateful for EarlyStop {
///     fn visit_state(&mut self, state: &mut StateVisitor) {
///         state.setting("patience", self.patience);
///         state.field("best_loss", &mut self.best_loss);
///         state.field("bad_epochs", &mut self.bad_epochs);
///     }
/// }
/// ```
pub trait Stateful {
    /// Passes each part of the state to the visitor, which may replace it. It must pass the same
    /// parts each time.
    fn visit_state(&mut self, state: &mut StateVisitor);
}

/// Walks a [`Stateful`] value, to gather its state or to replace it.
pub struct StateVisitor {
    path: String,
    pub(super) found: Vec<Wanted>,
    /// The parameters among `found`, by their places.
    params: Vec<(usize, Param)>,
    /// The runs of `found` that a file holds whole or not at all, and whether each has values now.
    pub(super) optional: Vec<(Range<usize>, bool)>,
    /// The names of the `usize` values, which another platform may not be able to hold.
    pub(super) sizes: Vec<String>,
    pub(super) settings: BTreeMap<String, String>,
    /// If not, the arrays that it is shown only tell what to load, or are about to be replaced.
    pub(crate) is_saving: bool,
    /// When restoring: the new values, by their first names.
    restored: Option<HashMap<String, Array>>,
}

impl fmt::Debug for StateVisitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateVisitor").field("path", &self.path).finish_non_exhaustive()
    }
}

impl StateVisitor {
    /// Visits `part`, with `name` added to the path.
    pub fn field(&mut self, name: impl Display, part: &mut (impl Stateful + ?Sized)) {
        self.within(name, |visitor| part.visit_state(visitor));
    }

    /// Visits the parameters, buffers and generators of `module`, with `name` added to the path.
    pub fn module(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        self.within(name, |visitor| {
            let ((params, values), mut changes) = (Wanted::all_of(module), Vec::new());
            for (param, own) in params.iter().zip(values) {
                let names = own.names.iter().map(|name| visitor.name_of(name)).collect();
                visitor.params.push((visitor.found.len(), param.clone()));
                changes.extend(visitor.value(Wanted { names, ..own }).map(|new| (param, new)));
            }
            replace_all(&changes);
            // By number, since the paths to them are private to their layers.
            for (number, mut generator) in Generator::all_of(module).into_iter().enumerate() {
                visitor.field(format_args!("rng#{number}"), &mut generator);
            }
        });
    }

    /// Records something that gives the state its meaning. A load is refused if it has changed.
    pub fn setting(&mut self, name: impl Display, value: impl Display) {
        self.settings.insert(self.name_of(name), value.to_string());
    }

    /// Visits named arrays that exist together or not at all, as an optimizer's do from its first
    /// step. Unless `is_set`, their values mean nothing. Returns what replaces them, when restoring.
    pub(crate) fn optional(
        &mut self,
        is_set: bool,
        arrays: impl IntoIterator<Item = (String, Array)>,
    ) -> Option<Option<Vec<Array>>> {
        let (start, mut restored) = (self.found.len(), Vec::new());
        for (name, array) in arrays {
            restored.push(self.array(self.name_of(name), array));
        }
        self.optional.push((start..self.found.len(), is_set));
        self.is_restoring().then(|| restored.into_iter().collect())
    }

    pub(crate) fn is_restoring(&self) -> bool {
        self.restored.is_some()
    }

    /// One that finds what a load would replace.
    pub(super) fn inspecting() -> Self {
        Self {
            path: String::new(),
            found: Vec::new(),
            params: Vec::new(),
            optional: Vec::new(),
            sizes: Vec::new(),
            settings: BTreeMap::new(),
            is_saving: false,
            restored: None,
        }
    }

    pub(super) fn saving() -> Self {
        Self { is_saving: true, ..Self::inspecting() }
    }

    pub(super) fn restoring(values: HashMap<String, Array>) -> Self {
        Self { restored: Some(values), ..Self::inspecting() }
    }

    fn within(&mut self, name: impl Display, visit: impl FnOnce(&mut Self)) {
        let path = self.name_of(name);
        let parent = std::mem::replace(&mut self.path, path);
        visit(self);
        self.path = parent;
    }

    fn name_of(&self, name: impl Display) -> String {
        dotted(&self.path, &name.to_string())
    }

    /// Takes the values of all modules' parameters again, at one moment.
    pub(super) fn with_one_snapshot(mut self) -> Self {
        let arrays = snapshot(self.params.iter().map(|(_, param)| param));
        let places = self.params.iter().map(|&(place, _)| place);
        places.zip(arrays).for_each(|(place, array)| self.found[place].like = array);
        self
    }

    /// Returns what replaces `current`, when restoring.
    fn value(&mut self, current: Wanted) -> Option<Array> {
        if let Some(restored) = &mut self.restored {
            return restored.remove(&current.names[0]);
        }
        self.found.push(current);
        None
    }

    fn array(&mut self, name: String, like: Array) -> Option<Array> {
        self.value(Wanted { names: vec![name], like, settings: Vec::new() })
    }

    fn here(&mut self, current: Array) -> Option<Array> {
        self.array(self.path.clone(), current)
    }

    /// Visits numbers of the host by their bits.
    fn words(&mut self, words: &mut [u64], dtype: DType, shape: &[usize]) {
        let current = Array::from_bytes(bytemuck::cast_slice(words), dtype, shape, &Device::cpu());
        if let Some(new) = self.here(current) {
            let bytes = new.read_blocking::<u8>("a checkpoint");
            bytemuck::cast_slice_mut(words).copy_from_slice(&bytes.expect("a value on the host"));
        }
    }
}

macro_rules! numbers {
    ($($number:ty as $dtype:ident: $encode:expr, $decode:expr;)*) => {$(
        impl Stateful for $number {
            fn visit_state(&mut self, state: &mut StateVisitor) {
                let (encode, decode): (fn(Self) -> u64, fn(u64) -> Self) = ($encode, $decode);
                // So that a wider integer is never cut short.
                if ["u32", "i32"].contains(&stringify!($number)) {
                    state.setting("type", stringify!($number));
                }
                if stringify!($number) == "usize" {
                    state.sizes.push(state.path.clone());
                }
                let mut words = [encode(*self)];
                state.words(&mut words, DType::$dtype, &[]);
                *self = decode(words[0]);
            }
        }
    )*};
}

numbers! {
    u64 as I64: |x| x, |word| word;
    u32 as I64: u64::from, |word| word as u32;
    usize as I64: |x| x as u64, |word| word as usize;
    i64 as I64: i64::cast_unsigned, u64::cast_signed;
    i32 as I64: |x| x as u64, |word| word as i32;
    bool as I64: u64::from, |word| word != 0;
    f64 as F64: f64::to_bits, f64::from_bits;
    f32 as F64: |x| f64::from(x).to_bits(), |word| f64::from_bits(word) as f32;
}

impl Stateful for Generator {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        let mut words = self.state();
        state.words(&mut words, DType::I64, &[2]);
        if state.is_restoring() {
            self.set_state(words);
        }
    }
}

/// A restored tensor has no history.
impl Stateful for Tensor {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        if let Some(new) = state.here(self.values("a checkpoint").clone()) {
            *self = new.into();
        }
    }
}

impl Stateful for Param {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.module("", self);
    }
}

impl Stateful for Buffer {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.module("", self);
    }
}

impl<S: Stateful + ?Sized> Stateful for Box<S> {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        S::visit_state(self, state);
    }
}

impl<S: Stateful + ?Sized> Stateful for &mut S {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        S::visit_state(self, state);
    }
}

impl<A: Stateful, B: Stateful> Stateful for (A, B) {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.field(0, &mut self.0);
        state.field(1, &mut self.1);
    }
}

macro_rules! collections {
    ($([$($generics:tt)*] $collection:ty: $(.$numbered:ident())?;)*) => {$(
        impl<S: Stateful, $($generics)*> Stateful for $collection {
            fn visit_state(&mut self, state: &mut StateVisitor) {
                self.iter_mut()$(.$numbered())?.for_each(|(name, part)| state.field(name, part));
            }
        }
    )*};
}

collections! {
    [] [S]: .enumerate();
    [const N: usize] [S; N]: .enumerate();
    [] Vec<S>: .enumerate();
    [K: Display] BTreeMap<K, S>:;
}
