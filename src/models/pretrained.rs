//! Between a model and its Hugging Face folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;

use super::config::{self, Checked, Json, Number, parse_one};
use super::{PretrainedOptions, labels};
use crate::error::format_error;
use crate::io::{self, Archive, file};
use crate::module::stored_values;
use crate::nn::{Lora, PeftInfo, init, is_within};
use crate::warning::warn;
use crate::{DType, Error, Generator, Module, ModuleExt, Result, Tensor, autograd};

pub(super) const CONFIG: &str = "config.json";
/// The largest Llama has 0.4 of this.
const MAX_PARAMETERS: u128 = 1_000_000_000_000;

/// What a model holds beside its layers.
#[derive(Clone, Debug, Default)]
pub(super) struct Description {
    pub config: Json,
    /// Its class in `transformers`.
    pub class: String,
    /// The folder's other settings, by their paths there, to be saved as they came.
    pub companions: BTreeMap<String, Vec<u8>>,
    pub peft: PeftInfo,
    pub is_checkpointed: bool,
}

impl Description {
    pub fn new(
        config: Json,
        class: String,
        task_type: Option<&'static str>,
        head: &[&str],
    ) -> Self {
        let head = head.iter().map(|&module| module.into()).collect();
        Self {
            config,
            class,
            peft: PeftInfo { head, task_type, ..PeftInfo::default() },
            ..Self::default()
        }
    }

    /// Keeps a file of `folder`, if it is there.
    pub fn keep(&mut self, folder: &Path, name: &str) -> Result<()> {
        if folder.join(name).is_file() {
            self.companions.insert(name.into(), file::read_small(&folder.join(name))?);
        }
        Ok(())
    }
}

#[track_caller]
pub(super) fn checkpoint_if(is_checkpointed: bool, block: impl FnOnce() -> Tensor) -> Tensor {
    if is_checkpointed { autograd::checkpoint(block) } else { block() }
}

/// What the functions below need to know of a type of model.
pub(super) trait Architecture: Module + Clone {
    /// With weights of zero, which take no memory.
    fn blank(config: Json, rng: &Generator) -> Checked<Self>;

    fn description(&self) -> &Description;

    fn description_mut(&mut self) -> &mut Description;

    /// The model's name for a tensor of a file that has `all` these, or `None` if it has no use for it.
    fn own_name(&self, name: &str, all: &BTreeSet<String>) -> Option<String>;

    /// Takes what else a folder says of the model. `weights` has the model's own names.
    fn adapt(&mut self, _folder: &Path, _weights: &Archive) -> Result<()> {
        Ok(())
    }

    /// The standard deviation of a new weight, where the config asks for `usual`.
    fn spread(&self, _name: &str, _shape: &[usize], usual: f64) -> f64 {
        usual
    }

    /// Called once all weights have been drawn.
    fn zero_padding(&self) {}
}

#[track_caller]
pub(super) fn load<M: Architecture>(
    folder: &Path,
    options: &PretrainedOptions,
    rng: &Generator,
) -> Result<M> {
    let (path, new_classes) = (folder.join(CONFIG), options.new_classes);
    let refuse = |reason| format_error(&path, reason);
    let mut config = read_config(folder)?;
    if let Some(classes) = new_classes {
        labels::replace(&mut config, classes);
    }
    let mut model: M = blank(config.clone(), rng).map_err(refuse)?;
    let head = model.description().peft.head.clone();
    check_usage!(
        new_classes.is_none() || !head.is_empty(),
        "new_head: only a classifier can have one"
    );
    let mut weights = Archive::open(folder)?;
    let all = weights.names().cloned().collect();
    let is_replaced = |name: &String| new_classes.is_some() && is_within(name, &head);
    weights.rename(|name| model.own_name(name, &all).filter(|name| !is_replaced(name)))?;
    let dtype = options.dtype_for(&weights, rng.device());
    let mut ties =
        stored_values(&model).into_iter().filter_map(|own| <[_; 2]>::try_from(own.names).ok());
    if let Some([first, second]) = &ties.next() {
        let differs = !options.is_untied && weights.differ([first, second], dtype)?;
        if differs {
            warn(format_args!(
                "{} ties {second} to {first}, but they differ, so they are untied",
                path.display()
            ));
        }
        if differs || options.is_untied {
            weights.share([first, second]);
            config.insert("tie_word_embeddings".into(), false.into());
            model = blank(config, rng).map_err(refuse)?;
        }
    }
    warn_of_adapters(folder, "which Lora::load_peft adds to the model");
    model.adapt(folder, &weights)?;
    model.description_mut().peft.base_model = Some(name_of(folder));

    let head = &model.description().peft.head;
    let mut names = model.named_parameters().into_iter().map(|(name, _)| name);
    if new_classes.is_some() {
        draw(&model, |name| is_within(name, head), rng).map_err(refuse)?;
    } else if let Some(name) =
        names.find(|name| is_within(name, head) && weights.shape(name).is_none())
    {
        let reason =
            format!("it lacks {name}, and so has no trained head of this kind; use with_new_head");
        return Err(format_error(&weights.path, reason));
    }
    model.cast_to(dtype);
    // Files from before PyTorch 0.4.1 count no batches.
    let may_lack = |name: &str| is_within(name, head) || name.ends_with("num_batches_tracked");
    let names =
        io::Names::Published { is_head: &|name| is_within(name, head), may_lack: &may_lack };
    io::load_module(&model, weights, names)?;
    model.eval();
    Ok(model)
}

pub(super) fn create<M: Architecture>(json: &str, rng: &Generator) -> Result<M> {
    let create = || {
        let model: M = blank(file::parse_json(json.as_bytes())?, rng)?;
        // A file's table would serve like any other, but none is computed here.
        config::expect(&model.description().config, "sinusoidal_pos_embds", json!(false))?;
        draw(&model, |_| true, rng)?;
        model.zero_padding();
        Ok(model)
    };
    create().map_err(|reason: String| format_error(Path::new(CONFIG), reason))
}

pub(super) fn save(model: &impl Architecture, folder: &Path) -> Result<()> {
    let (merged, Description { config, class, companions, .. }) =
        (model.deep_copy(), model.description());
    file::create_folder(folder)?;
    Lora::try_merge(&merged)?;
    // Links are replaced: those of the hub's cache lead to files that other models share.
    io::save_module(&merged, &folder.join(io::folder::WEIGHTS[0]))?;
    companions.iter().try_for_each(|(name, bytes)| file::write(&folder.join(name), bytes))?;

    let mut config = config.clone();
    if !config::is_timm(&config) {
        // `transformers` converts the weights to the dtype that it finds here.
        let dtype = match merged.parameters()[0].dtype() {
            DType::BF16 => "bfloat16".into(),
            other => format!("float{}", 8 * other.size()),
        };
        config.extend(["dtype", "torch_dtype"].map(|name| (name.into(), json!(dtype))));
        config.insert("architectures".into(), json!([class]));
    }
    warn_of_adapters(folder, "which transformers will add to these weights");
    let was_another = file::read_json(&folder.join(CONFIG)).is_ok_and(|old| old != config);
    for name in io::folder::SETTINGS
        .into_iter()
        .filter(|&name| was_another && !companions.contains_key(name))
    {
        if folder.join(name).exists() {
            warn(format_args!(
                "{} is left from another model, and will apply to this one",
                folder.join(name).display()
            ));
        }
    }
    file::write_json(&folder.join(CONFIG), config)
}

fn read_config(folder: &Path) -> Result<Json> {
    let path = folder.join(CONFIG);
    if path.exists() {
        return file::read_json(&path);
    }
    // What stands in the model's place, such as a GGUF file, says more than that this is absent.
    Err(match Archive::open(folder) {
        Err(Error::Format { path, reason }) => {
            format_error(&path, format!("{reason}; a model also needs a {CONFIG}"))
        }
        Err(other) => other,
        Ok(_) if folder.is_dir() => {
            format_error(folder, format!("it has no {CONFIG}; {}", io::folder::describe(folder)))
        }
        Ok(_) => format_error(
            folder,
            format!("this is a file; give the folder that holds it and its {CONFIG}"),
        ),
    })
}

fn blank<M: Architecture>(config: Json, rng: &Generator) -> Checked<M> {
    let model = M::blank(config, rng)?;
    config::expect_a_plain_model(&model.description().config)?;
    match model.parameters().iter().map(|param| param.array().count() as u128).sum() {
        ..=MAX_PARAMETERS => Ok(model),
        count => Err(format!("it asks for {count} parameters; the limit is {MAX_PARAMETERS}")),
    }
}

/// Draws the weights that `is_new` picks. Biases and norms start as they are.
fn draw(model: &impl Architecture, is_new: impl Fn(&str) -> bool, rng: &Generator) -> Checked<()> {
    let Number(usual) =
        parse_one(&model.description().config, "initializer_range")?.unwrap_or(Number(0.02));
    for (name, param) in model.named_parameters() {
        if param.shape().len() > 1 && is_new(&name) {
            init::normal(&param, 0.0, model.spread(&name, param.shape(), usual), rng);
        }
    }
    Ok(())
}

/// `transformers` adds a folder's adapters to its model unasked.
fn warn_of_adapters(folder: &Path, consequence: &str) {
    if folder.join(io::folder::ADAPTER_CONFIG).exists() {
        warn(format_args!("{} also holds adapters, {consequence}", folder.display()));
    }
}

/// The name on the hub, for a folder of its cache, and otherwise the path.
fn name_of(folder: &Path) -> String {
    let on_hub = folder
        .ancestors()
        .nth(2)
        .and_then(|own| own.file_name()?.to_str()?.strip_prefix("models--"));
    on_hub.map_or_else(|| folder.display().to_string(), |name| name.replace("--", "/"))
}
