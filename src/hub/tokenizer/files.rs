//! A tokenizer's files, and a `tokenizer.json` for the older folders that have only a vocabulary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::Result;
use crate::error::{format_error, io_error};
use crate::io::{file, folder};

pub(super) const DEFINITION: &str = "tokenizer.json";
pub(in crate::hub) const CONFIG: &str = "tokenizer_config.json";
pub(in crate::hub) const FILES: [&str; 12] = [
    DEFINITION,
    CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.model",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "sentence_bert_config.json",
];
/// The class with which `transformers` follows `tokenizer.json` exactly, as we do.
const PLAIN_CLASS: &str = "PreTrainedTokenizerFast";

type Json = Map<String, Value>;

/// They are held in memory, so that they can be saved whatever becomes of their folder.
pub(in crate::hub) struct Files {
    /// Where they were read, for errors to name.
    pub folder: PathBuf,
    contents: BTreeMap<&'static str, Vec<u8>>,
    /// `tokenizer_config.json`, with the special tokens of older folders.
    pub config: Json,
}

impl Files {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        folder.read_dir().map_err(io_error("read", folder))?;
        let present = FILES.into_iter().filter(|name| folder.join(name).exists());
        let contents = present.map(|name| Ok((name, file::read_small(&folder.join(name))?)));
        let mut files = Self {
            folder: folder.into(),
            contents: contents.collect::<Result<_>>()?,
            config: Json::new(),
        };
        files.config = files.json(CONFIG)?;
        if !files.config.contains_key("added_tokens_decoder") {
            files.config.extend(files.json("special_tokens_map.json")?);
        }
        if !files.contents.contains_key(DEFINITION) {
            let definition = files.define()?.to_string();
            files.contents.insert(DEFINITION, definition.into());
        }
        Ok(files)
    }

    pub(super) fn byte_level() -> Self {
        let config = json!({"tokenizer_class": PLAIN_CLASS, "clean_up_tokenization_spaces": false});
        let contents =
            [(DEFINITION, byte_level().into()), (CONFIG, format!("{config:#}\n").into())].into();
        Self { folder: PathBuf::new(), contents, config: Json::new() }
    }

    pub(super) fn is_byte_level(&self) -> bool {
        self.contents[DEFINITION] == byte_level().as_bytes()
    }

    /// Removes any other tokenizer's files, which would be read with these.
    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        for (name, path) in FILES.map(|name| (name, folder.join(name))) {
            match self.contents.get(name) {
                // A model's own class may rebuild the tokenizer otherwise. It is needed only where the file leaves
                // the special tokens to it.
                Some(_)
                    if name == CONFIG
                        && self.json(CONFIG)?.contains_key("eos_token")
                        && !self.config.contains_key("cls_token") =>
                {
                    let mut config = self.json(CONFIG)?;
                    config.insert("tokenizer_class".into(), PLAIN_CLASS.into());
                    file::write_json(&path, config)?;
                }
                Some(bytes) => file::write(&path, bytes)?,
                // That one belongs to a model too.
                None if name == "sentence_bert_config.json" || !path.exists() => {}
                None => std::fs::remove_file(&path).map_err(io_error("remove", &path))?,
            }
        }
        Ok(())
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let text = self.contents.get(name).map(|bytes| file::decode_text(bytes));
        text.transpose().map_err(|reason| format_error(&self.folder.join(name), reason))
    }

    /// An absent file is an empty object.
    pub fn json(&self, name: &str) -> Result<Json> {
        let json = self.contents.get(name).map_or(Ok(Json::new()), |bytes| file::parse_json(bytes));
        json.map_err(|reason| format_error(&self.folder.join(name), reason))
    }

    /// Such as `pad_token`.
    pub fn special_token(&self, role: &str) -> Option<&str> {
        content(self.config.get(role)?)
    }

    /// What the config adds to the vocabulary, in the order of their numbers.
    pub(super) fn listed_tokens(&self) -> BTreeMap<u64, &Value> {
        let listed = self
            .config
            .get("added_tokens_decoder")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        listed.filter_map(|(id, token)| Some((id.parse().ok()?, token))).collect()
    }

    /// What the classes of `transformers` for BERT, RoBERTa and GPT-2 build.
    fn define(&self) -> Result<Value> {
        let model = file::read_optional_json(&self.folder.join("config.json"))?.unwrap_or_default();
        let class = self
            .config
            .get("tokenizer_class")
            .or(model.get("tokenizer_class"))
            .or(model.get("model_type"));
        let class = class.and_then(Value::as_str).unwrap_or("bert").to_lowercase();
        let definition = match class.trim_end_matches("fast").trim_end_matches("tokenizer") {
            "bert" | "distilbert" => self.text("vocab.txt")?.map(|words| self.word_piece(&words)),
            class @ ("gpt2" | "roberta") => {
                self.text("merges.txt")?.map(|merges| self.byte_pairs(&merges, class))
            }
            _ => None,
        };
        definition.unwrap_or_else(|| {
            let held = folder::describe(&self.folder);
            let advice = "AutoTokenizer's save_pretrained in transformers writes one";
            Err(format_error(&self.folder, format!("it has no {DEFINITION}, and {advice}; {held}")))
        })
    }

    fn word_piece(&self, words: &str) -> Result<Value> {
        let vocabulary = Json::from_iter(
            words.split_terminator('\n').zip(0..).map(|(word, id)| (word.into(), json!(id))),
        );
        let roles = [
            ("unk_token", "[UNK]"),
            ("cls_token", "[CLS]"),
            ("sep_token", "[SEP]"),
            ("pad_token", "[PAD]"),
            ("mask_token", "[MASK]"),
        ];
        let specials @ [unknown, first, last, ..] =
            roles.map(|(role, usual)| self.special_token(role).unwrap_or(usual));
        let flag = |name| self.config.get(name).and_then(Value::as_bool);
        if flag("do_basic_tokenize") == Some(false) {
            return Err(format_error(
                &self.folder.join(CONFIG),
                "do_basic_tokenize is false, which is not supported",
            ));
        }
        Ok(json!({
            "added_tokens": self.added_tokens(&specials, &vocabulary)?,
            "normalizer": {
                "type": "BertNormalizer", "clean_text": true, "lowercase": flag("do_lower_case").unwrap_or(true),
                "handle_chinese_chars": flag("tokenize_chinese_chars").unwrap_or(true), "strip_accents": flag("strip_accents"),
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": [first, vocabulary.get(first)], "sep": [last, vocabulary.get(last)]},
            "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
            "model": {
                "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
                "vocab": vocabulary,
            },
        }))
    }

    fn byte_pairs(&self, merges: &str, class: &str) -> Result<Value> {
        let vocabulary = self.json("vocab.json")?;
        let merges = Vec::from_iter(
            merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")),
        );
        let has_prefix_space =
            self.config.get("add_prefix_space").is_some_and(|flag| *flag == true);
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": has_prefix_space, "trim_offsets": true});
        let ends = json!({
            "type": "RobertaProcessing", "cls": ["<s>", vocabulary.get("<s>")], "sep": ["</s>", vocabulary.get("</s>")],
            "trim_offsets": true, "add_prefix_space": has_prefix_space,
        });
        let specials: &[_] = if class == "gpt2" {
            &["<|endoftext|>"]
        } else {
            &["<s>", "</s>", "<unk>", "<pad>", "<mask>"]
        };
        Ok(json!({
            "added_tokens": self.added_tokens(specials, &vocabulary)?,
            "pre_tokenizer": bytes,
            "post_processor": (class != "gpt2").then_some(ends),
            "decoder": bytes,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
        }))
    }

    /// The class's `specials`, and what the folder adds to the vocabulary.
    fn added_tokens(&self, specials: &[&str], vocabulary: &Json) -> Result<Vec<Value>> {
        let mut all = BTreeMap::new();
        let mut add = |id: Option<u64>, content: &str, is_special: bool, details: Option<&Json>| {
            let mut token = json!({
                "id": id, "content": content, "special": is_special, "normalized": !is_special,
                "single_word": false, "lstrip": false, "rstrip": false,
            });
            details.into_iter().flatten().for_each(|(name, value)| token[name] = value.clone());
            all.extend(id.map(|id| (id, token)));
        };
        let added = self.json("added_tokens.json")?;
        added.iter().for_each(|(word, id)| add(id.as_u64(), word, false, None));
        let listed = self
            .config
            .get("additional_special_tokens")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let named =
            self.config.iter().filter(|(role, _)| role.ends_with("_token")).map(|(_, token)| token);
        for word in specials.iter().copied().chain(listed.chain(named).filter_map(content)) {
            add(vocabulary.get(word).or(added.get(word)).and_then(Value::as_u64), word, true, None);
        }
        for (id, token) in self.listed_tokens() {
            add(Some(id), content(token).unwrap_or_default(), false, token.as_object());
        }
        Ok(all.into_values().collect())
    }
}

/// A token is its text, or an object with that.
fn content(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// A `tokenizer.json` in which each byte is the token of its own number.
fn byte_level() -> String {
    // GPT-2's way of writing bytes: the printable ones as themselves, and the others from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    };
    let tokens = (0..=255).filter_map(spell).zip(0..).map(|(c, id)| (c.to_string(), json!(id)));
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let model = json!({"type": "BPE", "vocab": Map::from_iter(tokens), "merges": []});
    let mut all = json!({"version": "1.0", "added_tokens": [], "pre_tokenizer": bytes, "decoder": bytes, "model": model});
    // As in the folders of every release, which are known by these bytes.
    all.sort_all_objects();
    all.to_string()
}
