//! A classifier's classes, as the configs of `transformers` and of timm give them.

use serde_json::{Map, Value, json};

use super::config::{self, Checked, Json, Section, Size, parse_one};

pub(super) fn count(config: &Json) -> Checked<usize> {
    if config::is_timm(config) {
        let Section(defaults) = parse_one(config, "pretrained_cfg")?.unwrap_or_default();
        let given = if config.contains_key("num_classes") { config } else { &defaults };
        if given.get("num_classes").is_some_and(|count| count == 0) {
            return Err("num_classes is 0, so it has no head; use with_new_head".into());
        }
        return Ok(parse_one(given, "num_classes")?.map_or(1000, |Size(count)| count));
    }
    match parse_one(config, "id2label")? {
        Some(Section(names)) if !names.is_empty() => Ok(names.len()),
        _ => Ok(parse_one(config, "num_labels")?.map_or(2, |Size(count)| count)),
    }
}

pub(super) fn names(config: &Json) -> Vec<String> {
    let given = config.get("id2label").or(config.get("label_names")).unwrap_or(&Value::Null);
    let name = |class: usize| match given.get(class).or(given.get(class.to_string())) {
        Some(Value::String(name)) => name.clone(),
        Some(other) => other.to_string(),
        None => format!("LABEL_{class}"),
    };
    (0..count(config).unwrap_or_default()).map(name).collect()
}

/// Forgets the old head's classes, and what it was trained for.
pub(super) fn replace(config: &mut Json, classes: usize) {
    const OUTDATED: [&str; 10] = [
        "_num_labels",
        "architectures",
        "finetuning_task",
        "id2label",
        "label2id",
        "label_descriptions",
        "label_names",
        "label_offset",
        "num_labels",
        "problem_type",
    ];
    config.retain(|name, _| !OUTDATED.contains(&name.as_str()));
    if let Some(Value::Object(defaults)) = config.get_mut("pretrained_cfg") {
        defaults.retain(|name, _| !OUTDATED.contains(&name.as_str()));
        defaults.insert("num_classes".into(), classes.into());
    }
    if let Some(Value::Object(arguments)) = config.get_mut("model_args") {
        arguments.remove("num_classes");
    }
    config.insert(
        if config::is_timm(config) { "num_classes" } else { "num_labels" }.into(),
        classes.into(),
    );
}

#[track_caller]
pub(super) fn rename(config: &mut Json, names: &[impl AsRef<str>]) {
    let (names, classes) =
        (Vec::from_iter(names.iter().map(AsRef::as_ref)), count(config).unwrap_or_default());
    check_value!(
        names.len() == classes,
        "with_labels: {} names do not fit {classes} classes",
        names.len()
    );
    if config::is_timm(config) {
        config.remove("label_descriptions");
        config.insert("label_names".into(), json!(names));
        return;
    }
    let numbered = names.iter().enumerate();
    let by_number =
        Map::from_iter(numbered.clone().map(|(class, name)| (class.to_string(), json!(name))));
    let by_name = Map::from_iter(numbered.map(|(class, &name)| (name.into(), json!(class))));
    config.extend([("id2label".into(), by_number.into()), ("label2id".into(), by_name.into())]);
}
