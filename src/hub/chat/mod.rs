//! Conversations, in the form that a model was trained on.

mod template;

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::Value;
use minijinja::value::Serde;
use serde::Serialize;

use self::template::Template;
use super::Tokenizer;
use super::tokenizer::{CONFIG, ids};
use crate::error::format_error;
use crate::models::TokenBatch;
use crate::{Error, Result};

const TEMPLATE: &str = "chat_template.jinja";
/// A content that no message has: a character for private use.
const STAND_IN: &str = "\u{10fffd}";

/// One turn of a conversation. Where a template needs more, as for calls of tools, any other type that serializes
/// to an object serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Usually `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// What `role` said.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// What a chat template is given beside the messages and the special tokens.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ChatOptions {
    variables: BTreeMap<String, Value>,
}

impl ChatOptions {
    /// The text ends with the last message.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the text goes on to open a reply, for the model to write.
    pub fn add_generation_prompt(self, opens_a_reply: bool) -> Self {
        self.variable("add_generation_prompt", opens_a_reply)
    }

    /// Sets one of the template's own variables, such as `tools` or `enable_thinking`.
    pub fn variable(mut self, name: &str, value: impl Serialize) -> Self {
        self.variables.insert(name.into(), Serde(value).into());
        self
    }
}

impl Tokenizer {
    /// The text of a conversation, by the folder's chat template.
    pub fn apply_chat_template(
        &self,
        messages: &[impl Serialize],
        options: &ChatOptions,
    ) -> Result<String> {
        Chat::new(self, messages, options)?.render(None)
    }

    /// The tokens of [`apply_chat_template`](Self::apply_chat_template), whose text has the special ones already.
    pub fn encode_chat(
        &self,
        messages: &[impl Serialize],
        options: &ChatOptions,
    ) -> Result<Vec<i32>> {
        self.encode_plain(&self.apply_chat_template(messages, options)?)
    }

    /// The tokens of a conversation, and labels for [`loss_with`](crate::models::CausalLm::loss_with) that teach
    /// only its replies: what `assistant` says, up to the special token that ends each turn.
    pub fn label_chat(
        &self,
        messages: &[impl Serialize],
        options: &ChatOptions,
    ) -> Result<(Vec<i32>, Vec<i32>)> {
        let chat = Chat::new(self, messages, options)?;
        let text = chat.render(None)?;
        let encoding = self.inner.encode(&*text, false).map_err(self.failure())?;
        let (tokens, offsets) = (ids(&encoding), encoding.get_offsets());
        let first_from = |byte: usize| offsets.partition_point(|&(start, _)| start < byte);
        let added = self.inner.get_added_tokens_decoder();
        let is_special =
            |token: i32| added.get(&token.cast_unsigned()).is_some_and(|own| own.special);

        let mut labels = vec![TokenBatch::IGNORED; tokens.len()];
        for (at, message) in chat.messages.iter().enumerate() {
            if message.get_attr("role").is_ok_and(|role| role.as_str() != Some("assistant")) {
                continue;
            }
            let Some(reply) = chat.place_of(at, &text)? else {
                return Err(chat.refuse(format!("it leaves out the content of message {}", at + 1)));
            };
            let next =
                if at + 1 < chat.messages.len() { chat.place_of(at + 1, &text)? } else { None };
            let after =
                first_from(reply.end)..first_from(next.map_or(text.len(), |next| next.start));
            let ends_text = after.clone().find(|&at| Some(tokens[at]) == self.eos_token_id());
            let end = ends_text
                .or(after.clone().find(|&at| is_special(tokens[at])))
                .map_or(after.start, |end| end + 1);
            let start = offsets.partition_point(|&(_, end)| end <= reply.start).min(end);
            labels[start..end].copy_from_slice(&tokens[start..end]);
        }
        Ok((tokens, labels))
    }
}

/// One conversation, ready to be rendered.
struct Chat<'a> {
    tokenizer: &'a Tokenizer,
    template: Template,
    variables: BTreeMap<String, Value>,
    messages: Vec<Value>,
}

impl<'a> Chat<'a> {
    fn new(
        tokenizer: &'a Tokenizer,
        messages: &[impl Serialize],
        options: &ChatOptions,
    ) -> Result<Self> {
        let files = &tokenizer.files;
        let mut variables = BTreeMap::from(
            [
                ("add_generation_prompt", false.into()),
                ("tools", ().into()),
                ("documents", ().into()),
            ]
            .map(|(name, value): (_, Value)| (name.to_owned(), value)),
        );
        let roles = files.config.keys().filter(|role| role.ends_with("_token"));
        variables.extend(
            roles.filter_map(|role| Some((role.clone(), files.special_token(role)?.into()))),
        );
        variables.extend(options.variables.clone());

        let in_json = files
            .config
            .get("chat_template")
            .cloned()
            .or(files.json("chat_template.json")?.remove("chat_template"));
        // A config may have several by name.
        let named = |name: &str| {
            in_json
                .as_ref()?
                .as_array()?
                .iter()
                .find(|own| own["name"] == name)
                .map(|own| &own["template"])
        };
        let chosen = named("tool_use")
            .filter(|_| !variables["tools"].is_none())
            .or(named("default"))
            .or(in_json.as_ref());
        let Some(source) =
            files.text(TEMPLATE)?.or(chosen.and_then(|own| own.as_str()).map(String::from))
        else {
            let reason = format!(
                "it has no chat template, in {TEMPLATE} or in {CONFIG}; use a model that was tuned for chat"
            );
            return Err(format_error(&files.folder, reason));
        };
        let template = Template::compile(&source).map_err(|error| failure(tokenizer, error))?;
        Ok(Self {
            tokenizer,
            template,
            variables,
            messages: messages.iter().map(|own| Serde(own).into()).collect(),
        })
    }

    /// With the stand-in for the content of any message that is `replaced`.
    fn render(&self, replaced: Option<usize>) -> Result<String> {
        let mut messages = self.messages.clone();
        if let Some(at) = replaced {
            let keys = messages[at].try_iter().map_err(|error| self.refuse(error))?;
            let fields = Vec::from_iter(
                keys.map(|key| (key.clone(), messages[at].get_item(&key).unwrap_or_default())),
            );
            messages[at] =
                Value::from_pairs(fields.into_iter().chain([("content".into(), STAND_IN.into())]));
        }
        let variables =
            self.variables.clone().into_iter().chain([("messages".into(), messages.into())]);
        self.template.render(Value::from_pairs(variables)).map_err(|error| self.refuse(error))
    }

    /// The bytes of the conversation's `text` that a message's content comes to, if it has any effect. They are found
    /// by changing it, since templates render a turn differently once others follow it.
    fn place_of(&self, message: usize, text: &str) -> Result<Option<Range<usize>>> {
        let other = self.render(Some(message))?;
        let start = shared_bytes(text.chars(), other.chars());
        let tail = shared_bytes(text[start..].chars().rev(), other[start..].chars().rev());
        Ok((other != text).then(|| start..text.len() - tail))
    }

    fn refuse(&self, reason: impl ToString) -> Error {
        failure(self.tokenizer, reason)
    }
}

fn shared_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

fn failure(tokenizer: &Tokenizer, reason: impl ToString) -> Error {
    let reason = reason.to_string().replace(char::is_control, " ");
    format_error(&tokenizer.files.folder, format!("its chat template fails: {reason}"))
}
