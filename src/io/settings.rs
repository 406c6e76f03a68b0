//! Layers' settings in a file's metadata, each under the name of one of the layer's tensors.

use std::collections::BTreeMap;

use super::archive::Archive;
use super::fit::Wanted;
use crate::Result;
use crate::module::Setting;
use crate::warning::warn;

fn key(tensor: &str, setting: &Setting) -> String {
    format!("tapegrad.layer.{tensor}.{}", setting.name)
}

pub(super) fn to_metadata(values: &[Wanted]) -> BTreeMap<String, String> {
    let metadata = values.iter().flat_map(|Wanted { names, settings, .. }| {
        settings.iter().map(|own| (key(&names[0], own), own.value.clone()))
    });
    metadata.collect()
}

/// Refuses or warns of the settings that differ. A file need not have any.
pub(super) fn compare(archive: &Archive, values: &[Wanted]) -> Result<()> {
    let mut differences = Vec::new();
    for Wanted { names, settings, .. } in values {
        let Some(entry) = names.iter().find_map(|name| archive.entry(name)) else { continue };
        for own in settings {
            let saved = entry.metadata(&key(entry.name, own));
            let Some(saved) = saved.filter(|&value| value != own.value) else { continue };
            let (saved, now) = (saved.escape_debug(), &own.value);
            let difference = entry
                .refuse(format!("was saved with {} {saved}, but its layer has {now}", own.name));
            if own.is_binding {
                return Err(difference);
            }
            differences.push(difference);
        }
    }
    match &differences[..] {
        [] => {}
        [only] => warn(only),
        [first, rest @ ..] => warn(format_args!("{first}; {} more settings differ", rest.len())),
    }
    Ok(())
}
