//! Reading `adapter_config.json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::io::file;
use crate::nn::Lora;

/// Settings that change no result, or whose effect the file's tensors show. Any other must be unset.
const HARMLESS: [&str; 18] = [
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "megatron_core",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
];

#[derive(Deserialize)]
pub(super) struct Config {
    peft_type: String,
    lora_alpha: f64,
    #[serde(default)]
    lora_dropout: f64,
    #[serde(default)]
    use_rslora: bool,
    #[serde(default)]
    alpha_pattern: Option<BTreeMap<String, f64>>,
    #[serde(default)]
    init_lora_weights: Value,
    pub task_type: Option<String>,
    modules_to_save: Option<Vec<String>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Config {
    pub fn parse(json: Map<String, Value>) -> Result<Self, String> {
        let config: Self = serde_path_to_error::deserialize(json)
            .map_err(|error| error.to_string().escape_debug().to_string())?;
        let unsupported = |name: &str, value: &Value| {
            Err(format!(
                "{} is {}, which is not supported",
                name.escape_debug(),
                file::shown(value)
            ))
        };
        let is_unset =
            |value: &Value| [Value::Null, json!(false), json!({}), json!([])].contains(value);
        let is_plain = |c: char| c.is_alphanumeric() || "_.".contains(c);
        let mut patterns = config.alpha_pattern.iter().flatten().map(|(key, _)| key);
        // The other ways, such as PiSSA, change the base model's weights too.
        let spares_base = |way| ["gaussian", "eva", "orthogonal"].contains(&way);
        if config.peft_type != "LORA" {
            unsupported("peft_type", &json!(config.peft_type))
        } else if !(0.0..=1.0).contains(&config.lora_dropout) {
            unsupported("lora_dropout", &json!(config.lora_dropout))
        } else if !config.init_lora_weights.as_str().is_none_or(spares_base) {
            unsupported("init_lora_weights", &config.init_lora_weights)
        } else if let Some(key) =
            patterns.find(|key| !key.trim_start_matches('^').chars().all(is_plain))
        {
            unsupported("a regular expression in alpha_pattern", &json!(key))
        } else if let Some((name, value)) = config
            .others
            .iter()
            .find(|(name, value)| !HARMLESS.contains(&name.as_str()) && !is_unset(value))
        {
            unsupported(name, value)
        } else {
            Ok(config)
        }
    }

    /// Whether it says that the tensor `name` is in the file, as part of a module that is saved whole.
    pub fn saves_whole(&self, name: &str) -> bool {
        self.modules_to_save.iter().flatten().any(|module| name.contains(&format!("{module}.")))
    }

    /// For the layer that has either of these paths.
    pub fn lora(&self, paths: [&str; 2], rank: usize) -> Result<Lora, String> {
        let picks = |key: &str| {
            paths.iter().any(|&path| {
                key.trim_start_matches('^') == path || path.ends_with(&format!(".{key}"))
            })
        };
        let mut alphas = self
            .alpha_pattern
            .iter()
            .flatten()
            .filter(|(key, _)| picks(key))
            .map(|(_, &alpha)| alpha);
        let alpha = alphas.next().unwrap_or(self.lora_alpha);
        if alphas.any(|other| other != alpha) {
            return Err(format!("alpha_pattern gives {:?} several values", paths[0]));
        }
        let alpha = if self.use_rslora { alpha * (rank as f64).sqrt() } else { alpha };
        match (alpha as f32).is_finite() {
            true => Ok(Lora::new(rank).alpha(alpha).dropout(self.lora_dropout)),
            false => Err(format!("lora_alpha is {alpha:e}, which is too large")),
        }
    }
}
