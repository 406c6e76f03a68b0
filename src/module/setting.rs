//! What a layer's outputs depend on, beside its weights and their shapes.

use std::fmt::Display;

use rustc_hash::FxHashMap;

use super::{Module, Param, Visitor, find_handles};

/// An option of a layer, such as its `eps`. It is saved with one of the layer's parameters, and
/// compared when that is loaded.
#[derive(Clone)]
pub(crate) struct Setting {
    pub name: &'static str,
    pub value: String,
    /// Whether a load is refused if it differs. Otherwise that may be on purpose, and gets a warning.
    pub is_binding: bool,
}

impl Visitor {
    /// Notes a setting of the layer that has `param`, unless it has none.
    pub(crate) fn setting(
        &mut self,
        param: Option<&Param>,
        name: &'static str,
        value: Option<impl Display>,
    ) {
        if let Some(param) = param {
            let value = || value.map_or("unset".into(), |value| value.to_string());
            self.provide(|| (param.id(), Setting { name, value: value(), is_binding: false }));
        }
    }
}

/// The settings of `module`, by the ids of their parameters. Of tied layers, the first counts.
pub(crate) fn settings(module: &(impl Module + ?Sized)) -> FxHashMap<u64, Vec<Setting>> {
    let mut all = FxHashMap::<_, Vec<Setting>>::default();
    for (_, (id, setting)) in find_handles::<(u64, Setting)>(module) {
        let own = all.entry(id).or_default();
        if own.iter().all(|known| known.name != setting.name) {
            own.push(setting);
        }
    }
    all
}
