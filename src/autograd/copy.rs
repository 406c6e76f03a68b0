//! Copying a module, and moving it to another device or dtype.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Param, Stored, stored_values};
use crate::tensor::{borrowed, scoped};
use crate::{DType, Device, Module, Result};

thread_local! {
    /// Set while a deep copy clones a module.
    static COUNTERPARTS: Cell<Option<Counterparts>> = const { Cell::new(None) };
}

/// What each parameter becomes, by id, and each other shared part, by address.
struct Counterparts {
    params: FxHashMap<u64, Param>,
    parts: FxHashMap<usize, Arc<dyn Any + Send + Sync>>,
}

pub(super) fn counterpart(param: &Param) -> Option<Param> {
    borrowed(&COUNTERPARTS, |known| known.params.get(&param.id()).cloned())?
}

/// Clones a handle as a parameter is cloned: it shares `part`, but in a deep copy one `copy` of it.
pub(crate) fn shared<T: Any + Send + Sync>(part: &Arc<T>, copy: impl FnOnce(&T) -> T) -> Arc<T> {
    let address = Arc::as_ptr(part).addr();
    let Some(known) = borrowed(&COUNTERPARTS, |known| known.parts.get(&address).cloned()) else {
        return part.clone();
    };
    known.and_then(|known| known.downcast().ok()).unwrap_or_else(|| {
        let new = Arc::new(copy(part));
        borrowed(&COUNTERPARTS, |known| known.parts.insert(address, new.clone()));
        new
    })
}

#[track_caller]
pub(super) fn deep_copy<M: Module + Clone>(module: &M) -> M {
    let copy_of = |Stored { param, .. }| {
        let copy = Param::holding(param.array());
        copy.set_frozen(param.is_frozen());
        (param.id(), copy)
    };
    let counterparts: FxHashMap<_, _> = stored_values(module).into_iter().map(copy_of).collect();
    let known = Counterparts { params: counterparts.clone(), parts: FxHashMap::default() };
    let copy = scoped(&COUNTERPARTS, Some(known), || module.clone());
    for Stored { names, param, .. } in stored_values(&copy) {
        assert!(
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
    for Stored { names, param, .. } in &stored {
        let array = param.array();
        assert!(
            device.supports(array.dtype()),
            "move_to: {:?} is {}, which {device} cannot hold; convert with cast_to",
            names[0],
            array.dtype()
        );
        moved.push_mut(array.to_device(device)).known_fault()?;
    }
    stored.iter().zip(moved).for_each(|(own, array)| own.param.replace(array));
    Ok(())
}

#[track_caller]
pub(super) fn cast_all(module: &(impl Module + ?Sized), dtype: DType) {
    assert!(dtype.is_float(), "cast_to: parameters are floats, not {dtype}");
    let mut floats = Vec::from_iter(stored_values(module).into_iter().map(|stored| stored.param));
    floats.retain(|param| param.array().dtype().is_float());
    if let Some(param) = floats.iter().find(|param| !param.array().device().supports(dtype)) {
        panic!("cast_to: {} cannot hold {dtype}; move_to the CPU first", param.array().device());
    }
    floats.iter().for_each(|param| param.replace(param.array().cast(dtype)));
}
