//! Conversations, in the form that a model was trained on.

mod labels;
mod template;

use std::collections::BTreeMap;

use minijinja::Value;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

pub use self::labels::ChatExample;
use self::template::Template;
use super::Tokenizer;
use super::tokenizer::CONFIG;
use crate::error::format_error;
use crate::{Error, Result};

const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

/// One turn of a conversation. Where a template needs more, as for calls of tools, any other type that serializes
/// to an object serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
        let chat = Chat::new(self, messages, options)?;
        chat.render(&chat.messages, &[])
    }

    /// The tokens of [`apply_chat_template`](Self::apply_chat_template), whose text has the special ones already.
    pub fn encode_chat(
        &self,
        messages: &[impl Serialize],
        options: &ChatOptions,
    ) -> Result<Vec<i32>> {
        self.encode_plain(&self.apply_chat_template(messages, options)?)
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
        let has_tools = !variables["tools"].is_none();
        let chosen =
            named("tool_use").filter(|_| has_tools).or(named("default")).or(in_json.as_ref());
        let in_file = files.text(TOOL_TEMPLATE)?.filter(|_| has_tools).or(files.text(TEMPLATE)?);
        let Some(source) = in_file.or(chosen.and_then(|own| own.as_str()).map(String::from)) else {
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

    fn render(&self, messages: &[Value], changes: &[(&str, Value)]) -> Result<String> {
        let given = self.variables.iter().map(|(name, value)| (&**name, value.clone()));
        let variables =
            given.chain(changes.iter().cloned()).chain([("messages", messages.to_vec().into())]);
        self.template.render(Value::from_pairs(variables)).map_err(|error| self.refuse(error))
    }

    fn refuse(&self, reason: impl ToString) -> Error {
        failure(self.tokenizer, reason)
    }
}

fn failure(tokenizer: &Tokenizer, reason: impl ToString) -> Error {
    let reason = reason.to_string().replace(char::is_control, " ");
    format_error(&tokenizer.files.folder, format!("its chat template fails: {reason}"))
}
