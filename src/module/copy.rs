//! Copying a module, and moving it to another device or dtype.

use std::any::Any;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Locks, Module, Param, Stored, snapshot, stored_values};
use crate::Result;
use crate::ir::DType;
use crate::tensor::{Device, Location, Replacement, Scope};
use crate::warning::warn;

/// The copies that a deep copy has made, as in Python's `deepcopy`: parameters by id, and other
/// shared parts by address.
struct Memo {
    params: FxHashMap<u64, Param>,
    parts: FxHashMap<usize, Arc<dyn Any + Send + Sync>>,
}

pub(super) fn memoized(param: &Param) -> Option<Param> {
    Scope::<Memo>::with_innermost(|memo| memo.params.get(&param.id()).cloned())?
}

/// Clones a handle as a parameter is cloned: it shares `part`, except that a deep copy calls `copy` once.
pub(crate) fn clone_shared<T: Any + Send + Sync>(
    part: &Arc<T>,
    copy: impl FnOnce(&T) -> T,
) -> Arc<T> {
    let address = Arc::as_ptr(part).addr();
    let Some(memo) = Scope::<Memo>::with_innermost(|memo| memo.parts.get(&address).cloned()) else {
        return part.clone();
    };
    memo.and_then(|memo| memo.downcast().ok()).unwrap_or_else(|| {
        let new = Arc::new(copy(part));
        Scope::<Memo>::with_innermost(|memo| memo.parts.insert(address, new.clone()));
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
    let copies: FxHashMap<_, _> = params.iter().zip(snapshot(&params)).map(copy_of).collect();
    let scope = Scope::enter(Memo { params: copies, parts: FxHashMap::default() });
    let copy = module.clone();
    let copies = scope.exit().params;
    for Stored { names, param, .. } in stored_values(&copy) {
        check_usage!(
            !copies.contains_key(&param.id()),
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
        let dtype = old.dtype().with_floats_as(dtype);
        if old.dtype() != dtype {
            let device = old.device();
            let fits = device.supports(dtype);
            check_dtype!(fits, "cast_to: {device} cannot hold {dtype}; move_to the CPU first");
            changes.push((param, old.cast(dtype)));
        }
    }
    // Nothing can be lost, and staying lazy means that a new model is never stored in its first dtype.
    if !locks.has_computed_values() {
        return changes.into_iter().for_each(|(param, new)| locks.replace(param, new));
    }
    // Warn at once, since a dtype mismatch may panic before any read reports the fault.
    if let Err(cause) = locks.try_replace("cast_to", &changes, Replacement::default()) {
        warn(format_args!("cast_to at {} changed nothing: {cause}", Location::caller()));
    }
}
