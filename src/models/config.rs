//! Reading `config.json` into a model's own struct, which derives `Deserialize` and whose `Default` has
//! the defaults of `transformers`. The types here check its fields. Each error names its setting.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::{Map, Value, json};

use crate::Tensor;
use crate::io::file::shown;

/// Far above any published model's, and low enough that no product of two overflows.
pub(super) const MAX_SIZE: usize = 1 << 24;
pub(super) const MAX_LAYERS: usize = 1024;
/// Of an image, in pixels.
pub(super) const MAX_SIDE: usize = 4096;

pub(super) type Json = Map<String, Value>;
pub(super) type Checked<T> = Result<T, String>;

/// A setting that is null counts as absent. Of each `(name, alias)`, the name wins where a file has
/// both, which serde alone would refuse.
pub(super) fn parse<T: DeserializeOwned>(json: &Json, aliases: &[(&str, &str)]) -> Checked<T> {
    let is_hidden =
        |key: &str| aliases.iter().any(|&(name, alias)| key == alias && get(json, name).is_some());
    let settings = json.iter().map(|(key, value)| (key.as_str(), value));
    let settings = settings.filter(|(key, value)| !value.is_null() && !is_hidden(key));
    serde_path_to_error::deserialize(MapDeserializer::<_, serde_json::Error>::new(settings))
        .map_err(|error| format!("{} {}", error.path(), error.inner()))
}

/// One setting, for where its name, or whether it counts, depends on another.
pub(super) fn parse_one<T: DeserializeOwned>(json: &Json, name: &str) -> Checked<Option<T>> {
    get(json, name).map(T::deserialize).transpose().map_err(|error| format!("{name} {error}"))
}

/// Defines types whose errors say what the value must be, to follow the setting's name.
macro_rules! setting_types {
    ($($name:ident($inner:ty): $expected:literal, $convert:expr;)*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(try_from = "Value")]
        pub(super) struct $name(pub $inner);

        impl TryFrom<Value> for $name {
            type Error = String;

            fn try_from(value: Value) -> Checked<Self> {
                let convert: fn(&Value) -> Option<$inner> = $convert;
                let invalid = || format!("must be {}, but is {}", $expected, shown(&value));
                convert(&value).map(Self).ok_or_else(invalid)
            }
        }
    )*};
}

setting_types! {
    Size(usize): "a whole number from 1 to 16777216", |x| up_to(MAX_SIZE, x);
    Layers(usize): "a whole number from 1 to 1024", |x| up_to(MAX_LAYERS, x);
    Number(f64): "a number from 0 to 1e30", |x| x.as_f64().filter(|x| (0.0..=1e30).contains(x));
    Rate(f64): "a number from 0 to 1", |x| x.as_f64().filter(|x| (0.0..=1.0).contains(x));
    Flag(bool): "true or false", Value::as_bool;
    Text(String): "text", |x| x.as_str().map(String::from);
    Section(Json): "an object", |x| x.as_object().cloned();
    Count(usize): "a whole number from 0", |x| x.as_u64()?.try_into().ok();
    Pair([usize; 2]): "one or two whole numbers from 1 to 4096", |x| match x.as_array() {
        Some(both) => each(both, |x| up_to(MAX_SIDE, x))?.try_into().ok(),
        None => up_to(MAX_SIDE, x).map(|side| [side; 2]),
    };
    Sizes(Vec<usize>): "up to 16 whole numbers from 1 to 16777216", |x| {
        each(x.as_array()?, |x| up_to(MAX_SIZE, x)).filter(|all| (1..=16).contains(&all.len()))
    };
    Numbers(Vec<f64>): "a number, or a list of them", |x| one_or_each(x, Value::as_f64);
    Tokens(Vec<i32>): "a token, or a list of them", |x| one_or_each(x, |x| x.as_i64()?.try_into().ok());
}

impl Copy for Size {}
impl Copy for Number {}
impl Copy for Rate {}

fn each<T>(values: &[Value], convert: fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    values.iter().map(convert).collect()
}

fn one_or_each<T>(value: &Value, convert: fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    each(value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice), convert)
}

fn up_to(limit: usize, value: &Value) -> Option<usize> {
    usize::try_from(value.as_u64()?).ok().filter(|size| (1..=limit).contains(size))
}

/// An activation function, by its name in `transformers`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Text")]
pub(super) struct Nonlinearity(pub fn(&Tensor) -> Tensor);

impl TryFrom<Text> for Nonlinearity {
    type Error = String;

    fn try_from(Text(name): Text) -> Checked<Self> {
        Ok(Self(match &*name {
            "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Tensor::gelu_tanh,
            "gelu" => Tensor::gelu,
            "relu" => Tensor::relu,
            "silu" | "swish" => Tensor::silu,
            "tanh" => Tensor::tanh,
            _ => return Err(format!("is {}, which is not supported", shown(&name.into()))),
        }))
    }
}

/// `json`, with each of `defaults` that it does not mention. A null there stays, since it may turn a default off.
pub(super) fn with_defaults(json: &Json, defaults: Value) -> Json {
    let defaults = defaults.as_object().into_iter().flatten();
    defaults.chain(json).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// timm's configs have no `model_type`, unless `transformers` has wrapped them.
pub(super) fn is_timm(json: &Json) -> bool {
    json.contains_key("architecture") && !json.contains_key("model_type")
}

pub(super) fn model_type(json: &Json) -> Checked<String> {
    Ok(parse_one(json, "model_type")?.map(|Text(name)| name).unwrap_or_default())
}

/// `known` are those that the caller's type takes.
pub(super) fn unsupported_model_type(json: &Json, known: &str) -> String {
    format!("{}; this type of model takes {known}", unsupported(json, "model_type"))
}

/// Refuses what any kind of model may ask for.
pub(super) fn expect_a_plain_model(json: &Json) -> Checked<()> {
    expect(json, "quantization_config", Value::Null)?;
    expect(json, "transformers_weights", Value::Null)?;
    expect(json, "auto_map", json!({}))?;
    expect(json, "pruned_heads", json!({}))?;
    expect(json, "add_cross_attention", json!(false))?;
    expect(json, "is_encoder_decoder", json!(false))?;
    expect(json, "attention_chunk_size", Value::Null)
}

pub(super) fn expect_no_windows(json: &Json) -> Checked<()> {
    expect(json, "sliding_window", Value::Null)?;
    let layers = get(json, "layer_types").and_then(Value::as_array).map_or(0, Vec::len);
    expect(json, "layer_types", json!(vec!["full_attention"; layers]))
}

/// Refuses a setting that is present with any other value.
pub(super) fn expect(json: &Json, name: &str, supported: Value) -> Checked<()> {
    let is_same_number = |value: &Value| value.is_number() && value.as_f64() == supported.as_f64();
    match get(json, name) {
        Some(value) if *value != supported && !is_same_number(value) => {
            Err(unsupported(json, name))
        }
        _ => Ok(()),
    }
}

/// [`expect`], for each setting of the object `supported`.
pub(super) fn expect_each(json: &Json, supported: &Value) -> Checked<()> {
    supported
        .as_object()
        .into_iter()
        .flatten()
        .try_for_each(|(name, value)| expect(json, name, value.clone()))
}

pub(super) fn unsupported(json: &Json, name: &str) -> String {
    format!("{name} is {}, which is not supported", get(json, name).map_or("absent".into(), shown))
}

pub(super) fn get<'a>(json: &'a Json, name: &str) -> Option<&'a Value> {
    json.get(name).filter(|value| !value.is_null())
}
