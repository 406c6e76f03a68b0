//! Which of a repository's files this library reads.

use crate::hub::tokenizer;
use crate::io::file::shown;
use crate::io::folder::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, SETTINGS, WEIGHTS};

/// The settings and the tokenizer, and after them one form of the weights.
pub(super) fn needed<'a>(all: &[&'a str]) -> Result<Vec<&'a str>, String> {
    // The names become paths, so they must be plain.
    let is_plain = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    let is_of_a_module = |name: &str| {
        let module = name.strip_suffix("/config.json");
        module.is_some_and(|own| is_plain(own) && own.starts_with(|c: char| c.is_ascii_digit()))
    };
    let is_setting = |name: &&str| {
        [&["config.json", ADAPTER_CONFIG][..], &SETTINGS, &tokenizer::FILES].concat().contains(name)
            || is_of_a_module(name)
    };
    let mut needed = Vec::from_iter(all.iter().copied().filter(is_setting));
    let first_of =
        |names: &[&str]| names.iter().find_map(|name| all.iter().copied().find(|own| own == name));
    let (adapters, weights) = (first_of(&ADAPTER_WEIGHTS), first_of(&WEIGHTS));
    let is_a_tokenizer = all.contains(&"tokenizer.json") && !all.contains(&"config.json");
    if adapters.or(weights).is_none() && !is_a_tokenizer {
        let held = shown(
            &Vec::from_iter(all.iter().copied().filter(|name| !name.starts_with('.'))).into(),
        );
        return Err(format!("it has neither {} nor {}; it holds {held}", WEIGHTS[0], WEIGHTS[2]));
    }
    needed.extend(adapters.into_iter().chain(weights));
    if let Some((stem, extension)) =
        weights.and_then(|name| name.strip_suffix(".index.json")?.split_once('.'))
    {
        let is_shard = |name: &&str| {
            let number = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension));
            // Not those of another precision, such as `model.fp16-00001-of-00002.safetensors`.
            number.is_some_and(|own| {
                is_plain(own)
                    && (own.starts_with('-') || own.starts_with(&format!(".{extension}-")))
            })
        };
        needed.extend(all.iter().copied().filter(is_shard));
    }
    Ok(needed)
}
