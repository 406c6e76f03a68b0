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
const MAX_LAYERS: usize = 1024;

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
        #[derive(Default, Deserialize)]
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

/// Refuses what any kind of model may ask for.
pub(super) fn expect_a_plain_decoder(json: &Json) -> Checked<()> {
    expect(json, "quantization_config", Value::Null)?;
    expect(json, "transformers_weights", Value::Null)?;
    expect(json, "auto_map", json!({}))?;
    expect(json, "pruned_heads", json!({}))?;
    expect(json, "add_cross_attention", json!(false))?;
    expect(json, "is_encoder_decoder", json!(false))?;
    expect(json, "is_causal", json!(true))?;
    expect(json, "sliding_window", Value::Null)?;
    expect(json, "attention_chunk_size", Value::Null)?;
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

pub(super) fn unsupported(json: &Json, name: &str) -> String {
    format!("{name} is {}, which is not supported", get(json, name).map_or("absent".into(), shown))
}

pub(super) fn get<'a>(json: &'a Json, name: &str) -> Option<&'a Value> {
    json.get(name).filter(|value| !value.is_null())
}
