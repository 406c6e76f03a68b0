//! A config's rotary embeddings: from `rope_theta` and `rope_scaling`, or the `rope_parameters` of transformers 5.

use std::f64::consts::TAU;

use serde_json::json;

use crate::models::config::{self, Checked, Json, Number, Section, Size, Text, parse_one};
use crate::nn::Rope;

/// The one that all layers share.
pub(super) fn shared(json: &Json, head_size: usize, context: usize) -> Checked<Rope> {
    let is_older = config::get(json, "rope_scaling").is_some_and(|scaling| *scaling != json!({}));
    let name = if is_older { "rope_scaling" } else { "rope_parameters" };
    let Section(section) = parse_one(json, name)?.unwrap_or_default();
    let base = parse_one(json, "rope_theta")?.unwrap_or(Number(10_000.0));
    from_section(json, (name, &section), base, head_size, context)
}

/// Gemma's two: that of the layers which see all, and that of those with a window.
pub(super) fn by_layer_type(json: &Json, head_size: usize, context: usize) -> Checked<[Rope; 2]> {
    const NAME: &str = "rope_parameters";
    let Section(all) = parse_one(json, NAME)?.unwrap_or_default();
    if all.keys().any(|name| !name.ends_with("_attention")) {
        return Err(config::unsupported(json, NAME));
    }
    let Section(mut full) = parse_one(&all, "full_attention")?.unwrap_or_default();
    let Section(sliding) = parse_one(&all, "sliding_attention")?.unwrap_or_default();
    let Section(scaling) = parse_one(json, "rope_scaling")?.unwrap_or_default();
    let name = if scaling.is_empty() { NAME } else { "rope_scaling" };
    full.extend(scaling);
    let global = parse_one(json, "rope_theta")?.unwrap_or(Number(1e6));
    let local = parse_one(json, "rope_local_base_freq")?.unwrap_or(Number(10_000.0));
    Ok([
        from_section(json, (name, &full), global, head_size, context)?,
        from_section(json, (NAME, &sliding), local, head_size, context)?,
    ])
}

/// `base` serves unless the section has its own.
fn from_section(
    json: &Json,
    (name, section): (&str, &Json),
    base: Number,
    head_size: usize,
    context: usize,
) -> Checked<Rope> {
    config::expect(json, "rope_interleaved", json!(false))?;
    for each in [json, section] {
        config::expect(each, "partial_rotary_factor", json!(1))?;
    }
    let required = |setting: &str| match parse_one(section, setting)?.unwrap_or_default() {
        Number(0.0) => Err(format!("{name} needs a positive {setting}")),
        Number(number) => Ok(number),
    };
    let Number(base) = parse_one(section, "rope_theta")?.unwrap_or(base);
    let mut frequencies = Rope::frequencies(head_size, base);
    let kind = if config::get(section, "rope_type").is_some() { "rope_type" } else { "type" };
    match &*parse_one(section, kind)?.unwrap_or(Text("default".into())).0 {
        "default" => {}
        "linear" => {
            let factor = required("factor")?;
            frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
        }
        // Slow pairs are slowed further, fast ones are kept, and those between are blended.
        "llama3" => {
            let (factor, low, high) =
                (required("factor")?, required("low_freq_factor")?, required("high_freq_factor")?);
            const ORIGINAL: &str = "original_max_position_embeddings";
            let original = parse_one(json, ORIGINAL)?.or(parse_one(section, ORIGINAL)?);
            let original = original.map_or(context, |Size(size)| size) as f64;
            for frequency in &mut frequencies {
                let kept = ((*frequency * original / TAU - low) / (high - low)).clamp(0.0, 1.0);
                *frequency *= kept + (1.0 - kept) / factor;
            }
        }
        _ => return Err(format!("in {name}, {}", config::unsupported(section, kind))),
    }
    match frequencies.iter().all(|&frequency| (frequency as f32).is_finite()) {
        true => Ok(Rope::from_frequencies(&frequencies)),
        false => Err(format!("rope_theta and {name} give frequencies that are not finite")),
    }
}
