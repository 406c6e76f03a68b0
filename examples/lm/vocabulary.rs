//! Between text and tokens.

use std::path::Path;

use serde_json::{Map, json};
use tokenizers::Tokenizer;

use crate::{Result, about, text};

pub const FILE: &str = "tokenizer.json";

pub struct Vocabulary {
    pub tokenizer: Tokenizer,
    /// Then a text's tokens are its bytes, which spares the tokenizer's time and memory.
    is_bytes: bool,
}

impl Vocabulary {
    pub fn of(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Err(format!(
                "{} has no {FILE}, so its text cannot be tokenized",
                folder.display()
            )
            .into());
        }
        Ok(Self::parse(&text::read(&path)?).map_err(about(&path))?)
    }

    pub fn parse(json: &str) -> Result<Self> {
        let mut tokenizer: Tokenizer = json.parse()?;
        // A published file may ask for either.
        tokenizer.with_truncation(None)?.with_padding(None);
        Ok(Self { tokenizer, is_bytes: json == byte_level() })
    }

    pub fn encode(&self, text: &str, adds_special_tokens: bool) -> Result<Vec<i32>> {
        if self.is_bytes {
            return Ok(text.bytes().map(i32::from).collect());
        }
        let encoding = self.tokenizer.encode_fast(text, adds_special_tokens)?;
        Ok(encoding
            .get_ids()
            .iter()
            .map(|&id| i32::try_from(id))
            .collect::<std::result::Result<_, _>>()?)
    }
}

/// A `tokenizer.json` in which each byte is the token of its own number.
pub fn byte_level() -> String {
    // GPT-2's way of writing bytes: the printable ones as themselves, and the others from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    };
    let tokens = (0..=255).filter_map(spell).zip(0..).map(|(c, id)| (c.to_string(), json!(id)));
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let model = json!({"type": "BPE", "vocab": Map::from_iter(tokens), "merges": []});
    json!({"version": "1.0", "added_tokens": [], "pre_tokenizer": bytes, "decoder": bytes, "model": model}).to_string()
}
