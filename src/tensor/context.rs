//! The context of a thread: all that holds from the start of some scope to its end.
//!
//! An [`Override`] sets one of the few fields that every op reads. A [`Scope`] adds state of any type,
//! so later layers need no field here. Both guards stay on their thread, and may drop in any order:
//! the newest one that is alive is in force.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell, RefMut};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::Site;
use crate::ir::Precision;

/// It has no destructor, so guards still work while their thread's other thread-locals are destroyed.
pub(crate) struct Context {
    site: Slot<Option<Site>>,
    precision: Slot<Precision>,
    fusion: Slot<Fusion>,
    no_grad: Slot<NoGrad>,
    location: Slot<NamedLocation>,
    interrupt: Slot<Interrupt>,
    scopes: List<(TypeId, Rc<dyn Any>)>,
}

thread_local! {
    static CONTEXT: Context = const {
        Context {
            site: Slot::new(None),
            precision: Slot::new(Precision::F32),
            fusion: Slot::new(Fusion(None)),
            no_grad: Slot::new(NoGrad { below_level: 0 }),
            location: Slot::new(NamedLocation(None)),
            interrupt: Slot::new(Interrupt(None)),
            scopes: List::new(),
        }
    };
}

/// `None` leaves the choice to the environment.
#[derive(Clone, Copy)]
pub(crate) struct Fusion(pub Option<bool>);

/// Autograd levels below this one take no derivatives.
#[derive(Clone, Copy)]
pub(crate) struct NoGrad {
    pub below_level: u64,
}

/// The line that ops are blamed on, if not their caller's.
#[derive(Clone, Copy)]
pub(crate) struct NamedLocation(pub Option<&'static str>);

/// What a long wait asks whether it should end.
#[derive(Clone, Copy)]
pub(crate) struct Interrupt(pub Option<fn() -> bool>);

/// A type that has a field of its own in the context.
pub(crate) trait Field: Copy {
    fn slot(context: &Context) -> &Slot<Self>;

    #[inline]
    fn current() -> Self {
        CONTEXT.with(|context| Self::slot(context).current.get().value)
    }
}

macro_rules! fields {
    ($($name:ident: $type:ty),*) => {$(
        impl Field for $type {
            fn slot(context: &Context) -> &Slot<Self> {
                &context.$name
            }
        }
    )*};
}

fields!(site: Option<Site>, precision: Precision, fusion: Fusion, no_grad: NoGrad);
fields!(location: NamedLocation, interrupt: Interrupt);

/// A field's value, and the id of the guard that set it.
#[derive(Clone, Copy)]
struct Entry<T> {
    value: T,
    guard: u64,
}

/// Each guard keeps the entry that it replaced, so guards that drop in order allocate nothing.
pub(crate) struct Slot<T> {
    current: Cell<Entry<T>>,
    last_guard: Cell<u64>,
    /// The guards that dropped before a newer one, each with the entry that it replaced.
    dropped_early: List<(u64, Entry<T>)>,
}

impl<T: Copy> Slot<T> {
    const fn new(value: T) -> Self {
        let current = Cell::new(Entry { value, guard: 0 });
        Self { current, last_guard: Cell::new(0), dropped_early: List::new() }
    }

    #[cold]
    fn exit_out_of_order(&self, guard: u64, mut outer: Entry<T>) {
        while let Some((_, older)) = self.dropped_early.remove(|&(id, _)| id == outer.guard) {
            outer = older;
        }
        if self.current.get().guard == guard {
            self.current.set(outer);
        } else {
            self.dropped_early.0.borrow_mut().push((guard, outer));
        }
    }
}

/// Sets a field of the context until it drops.
#[must_use]
pub(crate) struct Override<T: Field> {
    id: u64,
    outer: Entry<T>,
    not_send: PhantomData<*const ()>,
}

impl<T: Field> Override<T> {
    #[inline]
    pub fn enter(value: T) -> Self {
        CONTEXT.with(|context| {
            let slot = T::slot(context);
            let id = slot.last_guard.get() + 1;
            slot.last_guard.set(id);
            let outer = slot.current.replace(Entry { value, guard: id });
            Self { id, outer, not_send: PhantomData }
        })
    }
}

impl<T: Field> Drop for Override<T> {
    #[inline]
    fn drop(&mut self) {
        CONTEXT.with(|context| {
            let slot = T::slot(context);
            if slot.current.get().guard == self.id && slot.dropped_early.0.borrow().is_empty() {
                slot.current.set(self.outer);
            } else {
                slot.exit_out_of_order(self.id, self.outer);
            }
        });
    }
}

/// Keeps some state in the context, where its type finds it, until this drops.
#[must_use]
pub(crate) struct Scope<T: 'static>(Rc<RefCell<T>>);

impl<T> Scope<T> {
    pub fn enter(state: T) -> Self {
        let state = Rc::new(RefCell::new(state));
        let entry = (TypeId::of::<T>(), state.clone() as Rc<dyn Any>);
        CONTEXT.with(|context| context.scopes.0.borrow_mut().push(entry));
        Self(state)
    }

    pub fn state(&self) -> RefMut<'_, T> {
        self.0.borrow_mut()
    }

    /// Ends the scope, and returns its state.
    pub fn exit(self) -> T {
        let state = self.0.clone();
        drop(self);
        Rc::into_inner(state).expect("state is only lent for a call").into_inner()
    }

    /// Lends the newest `T` to `action`. There is none while it is lent, so a tracer never sees
    /// its own work.
    #[inline]
    pub fn with_innermost<R>(action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let state =
            CONTEXT.with(|context| context.scopes.0.borrow().iter().rev().find_map(cast))?;
        Some(action(&mut *state.try_borrow_mut().ok()?))
    }

    /// Every `T` in the context, oldest first.
    #[inline]
    pub fn all() -> Vec<Rc<RefCell<T>>> {
        CONTEXT.with(|context| context.scopes.0.borrow().iter().filter_map(cast).collect())
    }
}

fn cast<T: 'static>((kind, state): &(TypeId, Rc<dyn Any>)) -> Option<Rc<RefCell<T>>> {
    if *kind == TypeId::of::<T>() { state.clone().downcast().ok() } else { None }
}

impl<T> Drop for Scope<T> {
    fn drop(&mut self) {
        let own = Rc::as_ptr(&self.0);
        CONTEXT.with(|context| {
            context.scopes.remove(|(_, state)| std::ptr::addr_eq(Rc::as_ptr(state), own))
        });
    }
}

/// A list that needs no destructor, since it frees its memory whenever it becomes empty.
struct List<T>(RefCell<ManuallyDrop<Vec<T>>>);

impl<T> List<T> {
    const fn new() -> Self {
        Self(RefCell::new(ManuallyDrop::new(Vec::new())))
    }

    fn remove(&self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let mut items = self.0.borrow_mut();
        let item = items.iter().rposition(is_it).map(|index| items.remove(index));
        if items.is_empty() {
            items.shrink_to_fit();
        }
        item
    }
}
