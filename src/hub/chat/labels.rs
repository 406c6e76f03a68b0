//! Finding the replies in a conversation's text. Few templates mark them, so they are found by rendering it again
//! with a change.

use std::ops::Range;

use minijinja::Value;
use serde::Serialize;

use super::{Chat, ChatOptions};
use crate::Result;
use crate::hub::tokenizer::{Tokenizer, ids};
use crate::models::TokenBatch;
use crate::warning::warn;

/// A content that no message has: a character for private use.
const STAND_IN: &str = "\u{10fffd}";

/// A conversation to train on, from [`Tokenizer::label_chat`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChatExample {
    /// All its tokens.
    pub input_ids: Vec<i32>,
    /// The same within its replies, and [`IGNORED`](TokenBatch::IGNORED) elsewhere.
    pub labels: Vec<i32>,
}

impl Tokenizer {
    /// The tokens of a conversation, and labels for [`loss_with`](crate::models::CausalLm::loss_with) that teach
    /// only its replies: what the model would write as `assistant`, up to the special token that ends each turn.
    pub fn label_chat(
        &self,
        messages: &[impl Serialize],
        options: &ChatOptions,
    ) -> Result<ChatExample> {
        let chat = Chat::new(self, messages, options)?;
        let text = chat.render(&chat.messages, &[])?;
        let encoding = self.inner.encode(&*text, false).map_err(self.failure())?;
        let (tokens, offsets) = (ids(&encoding), encoding.get_offsets());
        let first_from = |byte: usize| offsets.partition_point(|&(start, _)| start < byte);
        let added = self.inner.get_added_tokens_decoder();
        let is_special =
            |token: i32| added.get(&token.cast_unsigned()).is_some_and(|own| own.special);
        let contents =
            (0..messages.len()).map(|at| chat.content_of(at, &text)).collect::<Result<Vec<_>>>()?;

        let mut labels = vec![TokenBatch::IGNORED; tokens.len()];
        for (at, (message, content)) in chat.messages.iter().zip(&contents).enumerate() {
            let role = message.get_attr("role").unwrap_or_default();
            if role.as_str() != Some("assistant") {
                if content.is_none() {
                    warn(format_args!(
                        "the chat template leaves out a message of the role {role:?}"
                    ));
                }
                continue;
            }
            let calls_a_tool = message.get_attr("tool_calls").is_ok_and(|calls| calls.is_true());
            if calls_a_tool
                && chat
                    .render_with(at, "tool_calls", Value::UNDEFINED)
                    .is_ok_and(|other| other == text)
            {
                return Err(
                    chat.refuse(format!("it leaves out the tool_calls of message {}", at + 1))
                );
            }
            // A call of a tool may have no content.
            let start = chat
                .opening_of(at, &text)
                .or(content.as_ref().map(|own| own.start))
                .unwrap_or(text.len());
            let next = contents[at + 1..]
                .iter()
                .flatten()
                .map(|own| own.start)
                .find(|&next| next >= start);
            let after = first_from(content.as_ref().map_or(start, |own| own.end))
                ..first_from(next.unwrap_or(text.len()));
            let ends_text = after.clone().find(|&at| Some(tokens[at]) == self.eos_token_id());
            let ends_turn = ends_text.or(after.clone().find(|&at| is_special(tokens[at])));
            if content.is_none() && ends_turn.is_none() {
                return Err(chat.refuse(format!("it leaves out the content of message {}", at + 1)));
            }
            let end = ends_turn.map_or(after.start, |last| last + 1);
            let first = offsets.partition_point(|&(_, end)| end <= start).min(end);
            labels[first..end].copy_from_slice(&tokens[first..end]);
        }
        Ok(ChatExample { input_ids: tokens, labels })
    }
}

impl Chat<'_> {
    /// Where the prompt for a message ends, if the conversation's `text` begins with that. Some templates render a
    /// turn otherwise once others follow it.
    fn opening_of(&self, message: usize, text: &str) -> Option<usize> {
        let prompt = self
            .render(&self.messages[..message], &[("add_generation_prompt", true.into())])
            .ok()?;
        text.starts_with(&prompt).then_some(prompt.len())
    }

    /// With one field of a message replaced, or removed if `value` is undefined.
    fn render_with(&self, message: usize, name: &str, value: Value) -> Result<String> {
        let (mut messages, old) = (self.messages.clone(), &self.messages[message]);
        let keys = old
            .try_iter()
            .map_err(|error| self.refuse(error))?
            .filter(|key| key.as_str() != Some(name));
        let fields = keys.map(|key| (key.clone(), old.get_item(&key).unwrap_or_default()));
        messages[message] =
            Value::from_pairs(fields.chain((!value.is_undefined()).then(|| (name.into(), value))));
        self.render(&messages, &[])
    }

    /// The bytes of `text` that a message's content comes to, if it has any effect.
    fn content_of(&self, message: usize, text: &str) -> Result<Option<Range<usize>>> {
        let other = self.render_with(message, "content", STAND_IN.into())?;
        let start = shared_bytes(text.chars(), other.chars());
        let tail = shared_bytes(text[start..].chars().rev(), other[start..].chars().rev());
        Ok((other != text).then(|| start..text.len() - tail))
    }
}

fn shared_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}
