//! Reading `config.json`. Each error names its setting.

use serde_json::{Map, Value, json};

use crate::Tensor;
use crate::io::file;

/// Far above any published model's, and low enough that no product of two overflows.
pub(super) const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;
/// The largest Llama has 0.4 of this.
pub(super) const MAX_PARAMETERS: u128 = 1_000_000_000_000;

pub(super) type Checked<T> = Result<T, String>;
pub(super) type Nonlinearity = fn(&Tensor) -> Tensor;

/// A setting that is absent or null has the default of `transformers`.
#[derive(Clone, Copy)]
pub(super) struct Config<'a>(pub &'a Map<String, Value>);

impl<'a> Config<'a> {
    pub fn get(self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    /// The first of two spellings that is present.
    pub fn either<'n>(self, name: &'n str, other: &'n str) -> &'n str {
        if self.get(name).is_some() { name } else { other }
    }

    pub fn size(self, name: &str, default: usize) -> Checked<usize> {
        self.up_to(MAX_SIZE, name, default)
    }

    pub fn layers(self, name: &str, default: usize) -> Checked<usize> {
        self.up_to(MAX_LAYERS, name, default)
    }

    pub fn up_to(self, limit: usize, name: &str, default: usize) -> Checked<usize> {
        self.read(name, default, &format!("a whole number from 1 to {limit}"), |value| {
            usize::try_from(value.as_u64()?).ok().filter(|size| (1..=limit).contains(size))
        })
    }

    pub fn number(self, name: &str, default: f64) -> Checked<f64> {
        self.read(name, default, "a number from 0 to 1e30", |value| {
            value.as_f64().filter(|number| (0.0..=1e30).contains(number))
        })
    }

    pub fn rate(self, name: &str, default: f64) -> Checked<f64> {
        self.read(name, default, "a number from 0 to 1", |value| {
            value.as_f64().filter(|rate| (0.0..=1.0).contains(rate))
        })
    }

    pub fn flag(self, name: &str, default: bool) -> Checked<bool> {
        self.read(name, default, "true or false", Value::as_bool)
    }

    pub fn text(self, name: &str, default: &'a str) -> Checked<&'a str> {
        self.read(name, default, "text", Value::as_str)
    }

    pub fn section(self, name: &str) -> Checked<Option<Self>> {
        self.read(name, None, "an object", |value| Some(Some(Self(value.as_object()?))))
    }

    pub fn nonlinearity(self, name: &str, default: &'a str) -> Checked<Nonlinearity> {
        Ok(match self.text(name, default)? {
            "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Tensor::gelu_tanh,
            "gelu" => Tensor::gelu,
            "relu" => Tensor::relu,
            "silu" | "swish" => Tensor::silu,
            "tanh" => Tensor::tanh,
            _ => return Err(self.unsupported(name)),
        })
    }

    /// Refuses a setting that is present with any other value.
    pub fn expect(self, name: &str, supported: Value) -> Checked<()> {
        let is_same_number =
            |value: &Value| value.is_number() && value.as_f64() == supported.as_f64();
        match self.get(name) {
            Some(value) if *value != supported && !is_same_number(value) => {
                Err(self.unsupported(name))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what any kind of model may ask for.
    pub fn expect_a_plain_decoder(self) -> Checked<()> {
        self.expect("quantization_config", Value::Null)?;
        self.expect("transformers_weights", Value::Null)?;
        self.expect("auto_map", json!({}))?;
        self.expect("pruned_heads", json!({}))?;
        self.expect("add_cross_attention", json!(false))?;
        self.expect("is_encoder_decoder", json!(false))?;
        self.expect("is_causal", json!(true))?;
        self.expect("sliding_window", Value::Null)?;
        self.expect("attention_chunk_size", Value::Null)?;
        let kinds = self.get("layer_types").map(Value::as_array);
        match kinds
            .is_none_or(|all| all.is_some_and(|all| all.iter().all(|x| x == "full_attention")))
        {
            true => Ok(()),
            false => Err(self.unsupported("layer_types")),
        }
    }

    pub fn unsupported(self, name: &str) -> String {
        format!("{name} is {}, which is not supported", self.shown(name))
    }

    fn read<T>(
        self,
        name: &str,
        default: T,
        expected: &str,
        parse: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Checked<T> {
        let invalid = || format!("{name} must be {expected}, but is {}", self.shown(name));
        self.get(name).map_or(Some(default), parse).ok_or_else(invalid)
    }

    fn shown(self, name: &str) -> String {
        self.get(name).map_or("absent".into(), file::shown)
    }
}
