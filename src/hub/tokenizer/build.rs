//! From a folder's files to a tokenizer of the `tokenizers` crate, and its limits.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{AddedToken, Tokenizer};

use super::files::{CONFIG, DEFINITION, Files};
use crate::Result;
use crate::error::format_error;
use crate::io::file;

const SENTENCE_CONFIG: &str = "sentence_bert_config.json";
/// `transformers` writes 1e30 for no limit.
const MAX_STATED_LENGTH: u64 = 1 << 32;

pub(super) fn tokenizer(files: &Files) -> Result<Tokenizer> {
    let refuse = |name, reason: String| {
        format_error(&files.folder.join(name), reason.escape_debug().to_string())
    };
    let failed = |error: tokenizers::Error| refuse(DEFINITION, error.to_string());
    let mut tokenizer: Tokenizer = match files.text(DEFINITION)?.unwrap_or_default().parse() {
        Ok(tokenizer) => tokenizer,
        // Our own parser says more of a file that is not JSON at all.
        Err(error) => return files.json(DEFINITION).and(Err(failed(error))),
    };
    // A published file may ask for either.
    tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
    if files.json(SENTENCE_CONFIG)?.get("do_lower_case").is_some_and(|is_on| *is_on == true) {
        let steps = [Lowercase.into()].into_iter().chain(tokenizer.get_normalizer().cloned());
        tokenizer.with_normalizer(Some(Sequence::new(steps.collect()))).map_err(failed)?;
    }
    let known = tokenizer.get_added_tokens_decoder();
    for (id, token) in files.listed_tokens() {
        if u32::try_from(id).is_ok_and(|id| known.contains_key(&id)) {
            continue;
        }
        let token = AddedToken::deserialize(token)
            .map_err(|error| refuse(CONFIG, format!("in token {id}, {error}")))?;
        tokenizer.add_tokens([token.clone()]).map_err(failed)?;
        if tokenizer.token_to_id(&token.content).map(u64::from) != Some(id) {
            return Err(refuse(
                CONFIG,
                format!("its token {id} has another number in {DEFINITION}"),
            ));
        }
    }
    match tokenizer.get_vocab(true).into_values().all(|id| i32::try_from(id).is_ok()) {
        true => Ok(tokenizer),
        false => Err(refuse(DEFINITION, format!("it has a token over {}", i32::MAX))),
    }
}

pub(super) fn model_max_length(files: &Files) -> Result<Option<usize>> {
    // A model's own config counts only where the others say nothing, and need not be sound.
    let model = file::read_json(&files.folder.join("config.json")).unwrap_or_default();
    let is_roberta =
        model.get("model_type").and_then(Value::as_str).is_some_and(|own| own.ends_with("roberta"));
    let length = |value: Option<&Value>| value?.as_u64().filter(|&own| own < MAX_STATED_LENGTH);
    let positions = length(model.get("max_position_embeddings"));
    let stated = length(files.json(SENTENCE_CONFIG)?.get("max_seq_length"))
        .or(length(files.config.get("model_max_length")))
        .or(length(files.config.get("max_len")))
        .or(positions.map(|own| own.saturating_sub(2 * u64::from(is_roberta))));
    Ok(stated.map(|own| own as usize))
}
