//! PEFT's folders: `adapter_config.json` beside the adapters' weights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Adapter, Lora, Target, install, is_within, tied_ids};
use crate::error::format_error;
use crate::io::{self, Archive, LoadOptions, file, folder};
use crate::module::{dotted, find_handles, stored_values};
use crate::{Generator, Module, ModuleExt, Param, Result, Visitor};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
/// What PEFT's wrappers add to each name.
const PREFIX: &str = "base_model.model.";
/// Settings that change no result, or whose effect the file's tensors show. Any other must be unset.
const HARMLESS: [&str; 20] = [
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
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
];

/// What a published model tells LoRA of itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct PeftInfo {
    /// The modules that are trained and saved whole.
    pub head: Vec<String>,
    pub task_type: Option<&'static str>,
    pub base_model: Option<String>,
    /// From a path in `transformers`' modules to the model's own, and back, where they differ.
    pub renames: Option<[fn(&str) -> String; 2]>,
}

impl Module for PeftInfo {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.provide(|| self.clone());
    }
}

impl PeftInfo {
    /// Those of the published models inside `model`.
    pub(super) fn heads(model: &(impl Module + ?Sized)) -> Vec<String> {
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

#[derive(Deserialize)]
struct Config {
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
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Config {
    fn parse(json: Map<String, Value>) -> Result<Self, String> {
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

    /// For the layer whose path in PEFT is `path`.
    fn lora(&self, path: &str, rank: usize) -> Result<Lora, String> {
        let picks =
            |key: &str| key.trim_start_matches('^') == path || path.ends_with(&format!(".{key}"));
        let mut alphas = self
            .alpha_pattern
            .iter()
            .flatten()
            .filter(|(key, _)| picks(key))
            .map(|(_, &alpha)| alpha);
        let alpha = alphas.next().unwrap_or(self.lora_alpha);
        if alphas.any(|other| other != alpha) {
            return Err(format!("alpha_pattern gives {path:?} several values"));
        }
        let alpha = if self.use_rslora { alpha * (rank as f64).sqrt() } else { alpha };
        match (alpha as f32).is_finite() {
            true => Ok(Lora::new(rank).alpha(alpha).dropout(self.lora_dropout)),
            false => Err(format!("lora_alpha is {alpha:e}, which is too large")),
        }
    }
}

impl Lora {
    /// Writes the adapters of `model` into a folder, for [`load_peft`](Self::load_peft) or for PEFT. A
    /// classifier's head, and any other layer that is not frozen, is saved whole.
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
        let trained = stored
            .iter()
            .filter(|own| own.is_trained && !own.param.is_frozen())
            .flat_map(|own| &own.names);
        // The name in the file of each tensor that belongs to an adapted layer.
        let mut of_layers = BTreeMap::from_iter(adapters.keys().map(|name| (name, name.clone())));
        let mut whole = BTreeSet::from_iter(PeftInfo::heads(model));
        for name in trained.filter(|name| !adapters.contains_key(*name)) {
            let (module, own) = name.rsplit_once('.').unwrap_or(("", name));
            if own == "bias" && layers.iter().any(|(path, _)| path == module) {
                of_layers.insert(name, dotted(module, "base_layer.bias"));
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
            "bias": if of_layers.len() > adapters.len() { "lora_only" } else { "none" },
            "fan_in_fan_out": targets.iter().any(|(_, own)| own.is_transposed && own.slot.read().is_some()),
            "target_modules": Vec::from_iter(layers.iter().map(|(path, _)| info.peft_name(path))),
            "modules_to_save": (!whole.is_empty()).then(|| Vec::from_iter(whole.iter().map(|own| info.peft_name(own)))),
        });
        file::create_folder(folder)?;
        io::save_in_place_of_link(&folder.join(WEIGHTS[0]), saved)?;
        file::write_json(&folder.join(CONFIG), config)
    }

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
        let weights = WEIGHTS.iter().map(|name| folder.join(name)).find(|file| file.exists());
        if folder.is_dir() && weights.is_none() {
            return Err(format_error(
                folder,
                format!("it has no {}; {}", WEIGHTS[0], folder::describe(folder)),
            ));
        }
        let refuse_config = |reason| format_error(&folder.join(CONFIG), reason);
        let config =
            Config::parse(file::read_json(&folder.join(CONFIG))?).map_err(refuse_config)?;
        let mut archive = Archive::open(&weights.unwrap_or_default())?;
        archive.rename(|name| Some(info.own_name(name)))?;
        let refuse = |reason: String| Err(format_error(&archive.path, reason));

        let (tied, mut attached, mut wanted) =
            (tied_ids(model), Vec::new(), BTreeMap::<_, Param>::new());
        for (path, layer) in find_handles::<Target>(model) {
            let Some(&[rank @ (1..), (1..)]) = archive.shape(&dotted(&path, "lora_A.weight"))
            else {
                continue;
            };
            check_usage!(layer.slot.read().is_none(), "load_peft: {path:?} already has an adapter");
            if tied.contains(&layer.weight.id()) {
                return refuse(format!(
                    "it adapts {path:?}, whose weight is tied, so it could not be merged"
                ));
            }
            let adapter = config
                .lora(&info.peft_name(&path), rank)
                .map_err(refuse_config)?
                .adapter_for(&layer, rng);
            wanted.extend(
                adapter
                    .named_parameters()
                    .into_iter()
                    .map(|(name, own)| (dotted(&path, &name), own)),
            );
            attached.push((adapter, layer));
        }
        let mut whole = PeftInfo::heads(model);
        for own in stored_values(model) {
            let (given, lacking): (Vec<_>, _) =
                own.names.into_iter().partition(|name| archive.shape(name).is_some());
            if let (Some(given), Some(lacking)) = (given.first(), lacking.first()) {
                return refuse(format!(
                    "it replaces {given:?}, but not {lacking:?}, to which that is tied"
                ));
            }
            wanted.extend(given.iter().map(|name| (name.clone(), own.param.clone())));
            // A layer with an adapter is there only to bring a resized weight.
            let is_adapted = |name: &String| {
                wanted.contains_key(&name.replace(".weight", ".lora_A.weight"))
                    && name.ends_with(".weight")
            };
            whole.extend(given.into_iter().filter(|name| !is_adapted(name)));
        }
        if archive.names().next().is_none() {
            return refuse("it holds no tensors".into());
        }
        io::load_module(&wanted, archive, &LoadOptions::new(), |_| false)?;
        install(model, attached, &whole);
        Ok(())
    }
}
