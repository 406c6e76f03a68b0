//! Reading a folder of PEFT's into a model.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::PeftInfo;
use super::config::Config;
use crate::error::format_error;
use crate::io::folder::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, describe};
use crate::io::{self, Archive, file};
use crate::module::{dotted, find_handles, stored_values};
use crate::nn::lora::{Lora, Target, install, tied_ids};
use crate::{Generator, Module, ModuleExt, Param, Result};

const UNTIE: &str = "load the model with PretrainedOptions::untied";

impl Lora {
    /// [`attach`](Self::attach)es the adapters that PEFT or [`save_peft`](Self::save_peft) wrote into a
    /// folder, and loads the layers that were saved whole. On an error it changes nothing.
    ///
    /// A setting that would change the results and is not supported, such as DoRA, is an error that names it.
    #[track_caller]
    pub fn load_peft(
        model: &(impl Module + ?Sized),
        folder: impl AsRef<Path>,
        rng: &Generator,
    ) -> Result<()> {
        let (folder, info) = (folder.as_ref(), PeftInfo::of(model));
        let (config, archive) = open(folder, &info)?;
        let mut wanted = replaced(model, &config, &archive)?;
        let loaded_with = Arc::<[_]>::from_iter(wanted.keys().cloned());
        let (mut trained, tied, mut attached) = (loaded_with.to_vec(), tied_ids(model), Vec::new());
        for (path, layer) in find_handles::<Target>(model) {
            let Some(&[rank @ (1..), (1..)]) = archive.shape(&dotted(&path, "lora_A.weight"))
            else {
                continue;
            };
            check_usage!(layer.slot.read().is_none(), "load_peft: {path:?} already has an adapter");
            if tied.contains(&layer.weight.id()) {
                return Err(format_error(
                    &archive.path,
                    format!("it adapts {path:?}, whose weight is tied; {UNTIE}"),
                ));
            }
            let lora = config.lora([&path, &info.peft_name(&path)], rank);
            let lora = lora.map_err(|reason| format_error(&folder.join(ADAPTER_CONFIG), reason))?;
            let mut adapter = lora.adapter_for(&layer, rng);
            adapter.loaded_with = loaded_with.clone();
            wanted.extend(
                adapter
                    .named_parameters()
                    .into_iter()
                    .map(|(name, own)| (dotted(&path, &name), own)),
            );
            // PEFT saves an adapted head's own weight in case it was resized, but does not train it.
            trained.retain(|name| *name != dotted(&path, "weight"));
            attached.push((adapter, layer));
        }
        io::load_module(
            &wanted,
            archive,
            io::Names::Published { is_head: &|_| false, may_lack: &|_| false },
        )?;
        trained.extend(PeftInfo::heads(model));
        install(model, attached, &trained);
        Ok(())
    }
}

/// The weights have the model's own names.
fn open(folder: &Path, info: &PeftInfo) -> Result<(Config, Archive<'static>)> {
    let weights = ADAPTER_WEIGHTS.iter().map(|name| folder.join(name)).find(|file| file.exists());
    if folder.is_dir() && weights.is_none() {
        return Err(format_error(
            folder,
            format!("it has no {}; {}", ADAPTER_WEIGHTS[0], describe(folder)),
        ));
    }
    let path = folder.join(ADAPTER_CONFIG);
    let config =
        Config::parse(file::read_json(&path)?).map_err(|reason| format_error(&path, reason))?;
    // The heads of classifiers are alike in their names, and may be in their shapes.
    if let (Some(theirs), Some(own)) = (&config.task_type, info.task_type)
        && theirs != own
        && theirs.ends_with("_CLS")
    {
        return Err(format_error(
            &path,
            format!("task_type is {theirs:?}, and this model's is {own:?}"),
        ));
    }
    let mut archive = Archive::open(&weights.unwrap_or_default())?;
    archive.rename(|name| Some(info.own_name(name)))?;
    match archive.names().count() {
        0 => Err(format_error(&archive.path, "it holds no tensors")),
        _ => Ok((config, archive)),
    }
}

/// The model's own values that the file has, or that its config says it has.
fn replaced(
    model: &(impl Module + ?Sized),
    config: &Config,
    archive: &Archive,
) -> Result<BTreeMap<String, Param>> {
    let mut replaced = BTreeMap::new();
    for own in stored_values(model) {
        let (given, lacking): (Vec<_>, _) =
            own.names.iter().partition(|name| archive.shape(name).is_some());
        let apart = match (&given[..], &lacking[..]) {
            ([first, ..], [second, ..]) => Some([first, second]),
            ([first, second], []) if archive.differ([first, second], own.param.dtype())? => {
                Some([first, second])
            }
            _ => None,
        };
        if let Some([first, second]) = apart {
            return Err(format_error(
                &archive.path,
                format!("it has {first:?} apart from {second:?}, to which that is tied; {UNTIE}"),
            ));
        }
        let wanted =
            own.names.iter().filter(|name| given.contains(name) || config.saves_whole(name));
        replaced.extend(wanted.map(|name| (name.clone(), own.param.clone())));
    }
    Ok(replaced)
}
