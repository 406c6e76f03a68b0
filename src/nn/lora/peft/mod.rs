//! PEFT's folders: `adapter_config.json` beside the adapters' weights.

mod config;
mod load;
mod save;

use crate::module::{dotted, find_handles};
use crate::{Module, Visitor};

/// What PEFT's wrappers add to each name.
const PREFIX: &str = "base_model.model.";

type Rename = fn(&str) -> String;

/// What a published model tells LoRA of itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct PeftInfo {
    /// The modules that are trained and saved whole.
    pub head: Vec<String>,
    pub task_type: Option<&'static str>,
    pub base_model: Option<String>,
    /// From a path in `transformers`' modules to the model's own, and back, where they differ.
    pub renames: Option<[Rename; 2]>,
}

impl Module for PeftInfo {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.provide(|| self.clone());
    }
}

impl PeftInfo {
    /// Those of the published models inside `model`.
    pub(in crate::nn::lora) fn heads(model: &(impl Module + ?Sized)) -> Vec<String> {
        let all = find_handles::<Self>(model);
        all.iter().flat_map(|(path, own)| own.head.iter().map(|name| dotted(path, name))).collect()
    }

    fn of(model: &(impl Module + ?Sized)) -> Self {
        let own = find_handles::<Self>(model).into_iter().find(|(path, _)| path.is_empty());
        own.map(|(_, own)| own).unwrap_or_default()
    }

    fn own_name(&self, name: &str) -> String {
        let parts = name.strip_prefix(PREFIX).unwrap_or(name).split('.');
        let name = Vec::from_iter(parts.filter(|&part| part != "base_layer")).join(".");
        self.renames.map_or(name.clone(), |[to_own, _]| to_own(&name))
    }

    fn peft_name(&self, name: &str) -> String {
        self.renames.map_or(name.into(), |[_, to_peft]| to_peft(name))
    }
}
