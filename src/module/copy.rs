//! Copying a module, and moving it to another device or dtype.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Locks, Module, Param, Stored, snapshot, stored_values};
use crate::Result;
use crate::ir::DType;
use crate::tensor::{Device, Replacement, Scope};
use crate::warning::warn;

/// What each parameter becomes, by id, and each other shared part, by address.
struct Counterparts {
    params: FxHashMap<u64, Param>,
    parts: FxHashMap<usize, Arc<dyn Any + Send + Sync>>,
}

pub(super) fn counterpart(param: &Param) -> Option<Param> {
    Scope::<Counterparts>::with_innermost(|known| known.params.get(&param.id()).cloned())?
}

/// Clones a handle as a parameter is cloned: it shares `part`, but in a deep copy one `copy` of it.
pub(crate) fn shared<T: Any + Send + Sync>(part: &Arc<T>, copy: impl FnOnce(&T) -> T) -> Arc<T> {
    let address = Arc::as_ptr(part).addr();
    let Some(known) =
        Scope::<Counterparts>::with_innermost(|known| known.parts.get(&address).cloned())
    else {
        return part.clone();
    };
    known.and_then(|known| known.downcast().ok()).unwrap_or_else(|| {
        let new = Arc::new(copy(part));
        Scope::<Counterparts>::with_innermost(|known| known.parts.insert(address, new.clone()));
        new
    })
}

#[track_caller]
pub(super) fn deep_copy<M: Module + Clone>(module: &M) -> M {
    let params = Vec::from_iter(stored_values(module).into_iter().map(|stored| stored.param));
    let copy_of = |(param, array): (&Param, _)| {
        let copy =
            param.setting().cloned().into_iter().fold(Param::holding(array), Param::with_setting);
        copy.set_frozen(param.is_frozen());
        (param.id(), copy)
    };
    let counterparts: FxHashMap<_, _> = params.iter().zip(snapshot(&params)).map(copy_of).collect();
    let known = Counterparts { params: counterparts, parts: FxHashMap::default() };
    let scope = Scope::enter(known);
    let copy = module.clone();
    let counterparts = scope.exit().params;
    for Stored { names, param, .. } in stored_values(&copy) {
        check_usage!(
            !counterparts.contains_key(&param.id()),
            "deep_copy: {:?} is behind a reference, an Rc or an Arc, so the copy would share it",
            names[0]
        );
    }
    copy
}

#[track_caller]
pub(super) fn move_all(module: &(impl Module + ?Sized), device: &Device) -> Result<()> {
    let (stored, mut moved) = (stored_values(module), Vec::new());
    let mut locks = Locks::of_completed(stored.iter().map(|own| &own.param));
    for Stored { names, param, .. } in &stored {
        let array = locks.array(param);
        check_dtype!(
            device.supports(array.dtype()),
            "move_to: {:?} is {}, which {device} cannot hold; convert with cast_to",
            names[0],
            array.dtype()
        );
        moved.push_mut(array.to_device(device)).known_fault()?;
    }
    stored.iter().zip(moved).for_each(|(own, array)| locks.replace(&own.param, array));
    Ok(())
}

#[track_caller]
pub(super) fn cast_all(module: &(impl Module + ?Sized), dtype: DType) {
    check_dtype!(dtype.is_float(), "cast_to: parameters are floats, not {dtype}");
    let params = Vec::from_iter(stored_values(module).into_iter().map(|stored| stored.param));
    let (mut locks, mut changes) = (Locks::of(&params), Vec::new());
    for param in &params {
        let old = locks.array(param);
        if old.dtype().is_float() && old.dtype() != dtype {
            let device = old.device();
            check_dtype!(
                device.supports(dtype),
                "cast_to: {device} cannot hold {dtype}; move_to the CPU first"
            );
            changes.push((param, old.cast(dtype)));
        }
    }
    // A new model then never exists in its first dtype.
    if !locks.has_computed_values() {
        return changes.into_iter().for_each(|(param, new)| locks.replace(param, new));
    }
    // A program may well stumble over the old dtype before it reads anything.
    if let Err(cause) = locks.try_replace("cast_to", &changes, Replacement::default()) {
        warn(format_args!("cast_to at {} changed nothing: {cause}", Location::caller()));
    }
}
