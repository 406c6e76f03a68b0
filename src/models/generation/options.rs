//! How a text is continued.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use crate::error::format_error;
use crate::models::config::{self, Checked, Count, Flag, Json, Number, Rate, Tokens, parse_one};
use crate::{Error, Result};

/// The defaults of `transformers`.
const NEW_TOKENS: usize = 20;
const TOP_K: usize = 50;

/// The options of [`generate`](super::LanguageModel::generate). Each that is not set is the model's, as its
/// `generation_config.json` gives it, and otherwise that of `transformers`.
///
/// It takes the likeliest token each time, unless a temperature, `top_k` or `top_p` is set, or the model asks
/// for sampling.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    max_new_tokens: Option<usize>,
    /// With the prompt.
    max_length: Option<usize>,
    /// Only a config has this, since its other settings count only if something else asks for sampling.
    do_sample: Option<bool>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    repetition_penalty: Option<f64>,
    stop_tokens: Option<Vec<i32>>,
    start_token: Option<i32>,
    ignores_defaults: bool,
    /// Why a model's defaults cannot be followed.
    refusal: Option<Error>,
}

impl GenerateOptions {
    /// The model's own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most tokens to add to each prompt: 20 by default.
    pub fn max_new_tokens(self, count: usize) -> Self {
        Self { max_new_tokens: Some(count), ..self }
    }

    /// Divides the logits before a draw: 1 by default. With 0 it takes the likeliest token, whatever else is set.
    #[track_caller]
    pub fn temperature(self, temperature: f64) -> Self {
        let is_valid = (0.0..=f32::MAX.into()).contains(&temperature);
        check_value!(
            is_valid,
            "temperature: it must be finite and not negative, but is {temperature}"
        );
        Self { temperature: Some(temperature), ..self }
    }

    /// Draws among this many of the likeliest tokens: 50 by default. With 0 it draws among all.
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Draws among the fewest of the likeliest tokens that have this share of the probability: 1 by default.
    #[track_caller]
    pub fn top_p(self, share: f64) -> Self {
        check_value!((0.0..=1.0).contains(&share), "top_p: it must be from 0 to 1, but is {share}");
        Self { top_p: Some(share), ..self }
    }

    /// Divides the positive logit of each token that a text already has, and multiplies a negative one: 1 by
    /// default.
    #[track_caller]
    pub fn repetition_penalty(self, penalty: f64) -> Self {
        check_value!(
            is_a_penalty(penalty),
            "repetition_penalty: it must be positive and finite, but is {penalty}"
        );
        Self { repetition_penalty: Some(penalty), ..self }
    }

    /// Sets the tokens that end a text, in place of the model's. With none it goes on to the limit.
    pub fn stop_tokens(self, tokens: &[i32]) -> Self {
        Self { stop_tokens: Some(tokens.into()), ..self }
    }

    /// Sets whether the model's defaults count, as they do by default. Its start and stop tokens always do.
    pub fn model_defaults(self, are_used: bool) -> Self {
        Self { ignores_defaults: !are_used, ..self }
    }

    /// Those of a `generation_config.json`, or of the `config.json` of a folder that has none.
    pub(in crate::models) fn of_config(json: &Json, path: &Path) -> Self {
        let tokens = |name| parse_one(json, name).map(|given| given.map(|Tokens(tokens)| tokens));
        let (stop, start) = (tokens("eos_token_id"), tokens("bos_token_id"));
        let options = stop.clone().and_then(|_| Self::parse(json));
        Self {
            stop_tokens: stop.ok().flatten(),
            start_token: start.ok().flatten().and_then(|all| all.first().copied()),
            ..options.unwrap_or_else(|reason| Self::new().refused(format_error(path, reason)))
        }
    }

    pub(in crate::models) fn or_tokens_of(self, other: Self) -> Self {
        let (stop_tokens, start_token) =
            (self.stop_tokens.or(other.stop_tokens), self.start_token.or(other.start_token));
        Self { stop_tokens, start_token, ..self }
    }

    pub(in crate::models) fn refused(self, cause: Error) -> Self {
        Self { refusal: Some(cause), ..self }
    }

    fn parse(json: &Json) -> Checked<Self> {
        #[derive(Deserialize)]
        struct Config {
            max_new_tokens: Option<Count>,
            max_length: Option<Count>,
            do_sample: Option<Flag>,
            temperature: Option<Number>,
            top_k: Option<Count>,
            top_p: Option<Rate>,
            repetition_penalty: Option<Number>,
        }
        // Each with the value that turns it off.
        let unsupported = json!({
            "num_beams": 1, "num_return_sequences": 1, "penalty_alpha": 0, "dola_layers": null, "min_length": 0,
            "min_new_tokens": 0, "min_p": 0, "top_h": null, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
            "no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0,
            "bad_words_ids": [], "force_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [],
            "sequence_bias": [], "stop_strings": [], "forced_bos_token_id": null, "forced_eos_token_id": null,
            "exponential_decay_length_penalty": null, "guidance_scale": 1, "watermarking_config": null,
            "token_healing": false, "max_time": null,
        });
        config::expect_each(json, &unsupported)
            .map_err(|reason| format!("{reason}; model_defaults(false) generates without it"))?;
        let config: Config = config::parse(json, &[])?;
        if config.repetition_penalty.is_some_and(|Number(penalty)| !is_a_penalty(penalty)) {
            return Err(config::unsupported(json, "repetition_penalty"));
        }
        Ok(Self {
            max_new_tokens: config.max_new_tokens.map(|own| own.0),
            max_length: config.max_length.map(|own| own.0),
            do_sample: Some(config.do_sample.is_some_and(|own| own.0)),
            temperature: config.temperature.map(|own| own.0),
            top_k: config.top_k.map(|own| own.0),
            top_p: config.top_p.map(|own| own.0),
            repetition_penalty: config.repetition_penalty.map(|own| own.0),
            ..Self::new()
        })
    }

    fn samples(&self) -> Option<bool> {
        let is_tuned = self.temperature.is_some() || self.top_k.is_some() || self.top_p.is_some();
        self.do_sample.or(is_tuned.then_some(true))
    }

    /// With what is not set taken from a model's `defaults`.
    pub(super) fn resolve(&self, mut defaults: Self) -> Result<Settings> {
        if self.ignores_defaults {
            defaults = Self::new().or_tokens_of(defaults);
        }
        defaults.refusal.take().or(self.refusal.clone()).map_or(Ok(()), Err)?;
        let temperature = self.temperature.or(defaults.temperature).unwrap_or(1.0);
        let samples = self.samples().or(defaults.samples()).unwrap_or(false);
        let max_new_tokens = self.max_new_tokens.or(defaults.max_new_tokens);
        Ok(Settings {
            limit: match (max_new_tokens, self.max_length.or(defaults.max_length)) {
                (None, Some(length)) => Limit::Length(length),
                (count, _) => Limit::NewTokens(count.unwrap_or(NEW_TOKENS)),
            },
            temperature: (samples && (temperature as f32).is_normal()).then_some(temperature),
            top_k: self.top_k.or(defaults.top_k).unwrap_or(TOP_K),
            top_p: self.top_p.or(defaults.top_p).unwrap_or(1.0),
            repetition_penalty: self
                .repetition_penalty
                .or(defaults.repetition_penalty)
                .unwrap_or(1.0),
            stop_tokens: self.stop_tokens.clone().or(defaults.stop_tokens).unwrap_or_default(),
            start_token: self.start_token.or(defaults.start_token),
        })
    }
}

fn is_a_penalty(penalty: f64) -> bool {
    penalty > 0.0 && (penalty as f32).is_normal()
}

/// The options of one call, with every default filled in.
#[derive(Debug)]
pub(super) struct Settings {
    pub limit: Limit,
    /// `None` takes the likeliest token.
    pub temperature: Option<f64>,
    pub top_k: usize,
    pub top_p: f64,
    pub repetition_penalty: f64,
    pub stop_tokens: Vec<i32>,
    pub start_token: Option<i32>,
}

#[derive(Debug)]
pub(super) enum Limit {
    NewTokens(usize),
    Length(usize),
}
