//! Writing a folder for PEFT.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Map, Value, json};

use super::{PREFIX, PeftInfo};
use crate::error::format_error;
use crate::io::folder::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, weights_in};
use crate::io::{self, file};
use crate::module::{dotted, find_handles, stored_values};
use crate::nn::lora::{Adapter, Lora, Target, is_within};
use crate::warning::warn;
use crate::{Module, Result};

impl Lora {
    /// Writes the adapters of `model` into a folder, for [`load_peft`](Self::load_peft) or for PEFT. A
    /// classifier's head, any other layer that is not frozen, and any that `load_peft` replaced are saved whole.
    #[track_caller]
    pub fn save_peft(model: &(impl Module + ?Sized), folder: impl AsRef<Path>) -> Result<()> {
        let (folder, info, targets) =
            (folder.as_ref(), PeftInfo::of(model), find_handles::<Target>(model));
        let adapted =
            |(path, layer): &(String, Target)| Some((path.clone(), layer.slot.read().clone()?));
        let layers = Vec::from_iter(targets.iter().filter_map(adapted));
        let Some((_, first)) = layers.first() else {
            mistake!(
                Usage,
                "save_peft: the model has no adapters; attach some, and save before merging"
            );
        };
        let (adapters, stored) = (Self::adapters(model), stored_values(model));
        let is_loaded =
            |name: &String| layers.iter().any(|(_, own)| own.loaded_with.contains(name));
        let trained = stored
            .iter()
            .filter(|own| own.is_trained && !own.param.is_frozen() || is_loaded(&own.names[0]));
        let trained = trained.flat_map(|own| &own.names);
        // The name in the file of each tensor that belongs to an adapted layer.
        let mut of_layers = BTreeMap::from_iter(adapters.keys().map(|name| (name, name.clone())));
        let mut whole = BTreeSet::from_iter(PeftInfo::heads(model));
        for name in trained.filter(|name| !adapters.contains_key(*name)) {
            let (module, own) = name.rsplit_once('.').unwrap_or(("", name));
            if (own == "bias" || is_loaded(name)) && layers.iter().any(|(path, _)| path == module) {
                of_layers.insert(name, dotted(module, &format!("base_layer.{own}")));
            } else if module.is_empty() || layers.iter().any(|(path, _)| is_within(path, &[module]))
            {
                let reason = format!(
                    "PEFT cannot hold {name:?}, which is trained beside an adapter; freeze it, or save the whole model"
                );
                return Err(format_error(folder, reason));
            } else {
                whole.insert(module.into());
            }
        }
        let is_nested =
            |inner: &String| whole.iter().any(|outer| outer != inner && is_within(inner, &[outer]));
        let whole = Vec::from_iter(whole.iter().filter(|module| !is_nested(module)));

        let named = stored.iter().flat_map(|own| own.names.iter().map(|name| (name, &own.param)));
        let saved = named.filter_map(|(name, param)| {
            let name = of_layers.get(name).or(is_within(name, &whole).then_some(name))?;
            Some((format!("{PREFIX}{}", info.peft_name(name)), param.value().detach()))
        });
        let differing = |value: fn(&Adapter) -> Value| {
            let others = layers.iter().filter(|(_, own)| value(own) != value(first));
            Map::from_iter(
                others.map(|(path, own)| (format!("^{}", info.peft_name(path)), value(own))),
            )
        };
        let config = json!({
            "peft_type": "LORA",
            "task_type": info.task_type,
            "base_model_name_or_path": info.base_model,
            "r": first.rank(),
            "rank_pattern": differing(|own| own.rank().into()),
            "lora_alpha": first.alpha,
            "alpha_pattern": differing(|own| own.alpha.into()),
            "lora_dropout": first.dropout.as_ref().map_or(0.0, |dropout| dropout.p),
            "bias": if of_layers.keys().any(|name| name.ends_with(".bias")) { "lora_only" } else { "none" },
            "fan_in_fan_out": targets.iter().any(|(_, own)| own.is_transposed && own.slot.read().is_some()),
            "target_modules": Vec::from_iter(layers.iter().map(|(path, _)| info.peft_name(path))),
            "modules_to_save": (!whole.is_empty()).then(|| Vec::from_iter(whole.iter().map(|own| info.peft_name(own)))),
        });
        if weights_in(folder).is_ok() {
            warn(format_args!(
                "{} also holds a model, to which transformers will add these adapters",
                folder.display()
            ));
        }
        file::create_folder(folder)?;
        io::save_in_place_of_link(&folder.join(ADAPTER_WEIGHTS[0]), saved)?;
        file::write_json(&folder.join(ADAPTER_CONFIG), config)
    }
}
