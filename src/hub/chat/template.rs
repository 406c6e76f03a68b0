//! Jinja, as `transformers` sets it up for chat templates.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

/// The most instructions of one rendering, so that a faulty template ends.
const FUEL: u64 = 20_000_000;
const NAME: &str = "the chat template";

pub(super) struct Template(Environment<'static>);

impl Template {
    pub fn compile(source: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(|state, value, name, arguments| {
            match (value.as_str(), name) {
                (Some(text), "rsplit") => split_from_end(text, arguments),
                _ => minijinja_contrib::pycompat::unknown_method_callback(
                    state, value, name, arguments,
                ),
            }
        });
        // In Python a string and a dict pass both of these tests, and None neither.
        let has_items = |value: &Value| {
            [ValueKind::String, ValueKind::Seq, ValueKind::Map, ValueKind::Undefined]
                .contains(&value.kind())
        };
        environment.add_test("sequence", has_items);
        environment.add_test("iterable", move |value: &Value| {
            has_items(value) || value.kind() == ValueKind::Iterable
        });
        environment.add_filter("tojson", to_json);
        environment
            .add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
        });
        environment.add_template_owned(NAME, without_generation_tags(source))?;
        Ok(Self(environment))
    }

    pub fn render(&self, variables: Value) -> Result<String, Error> {
        self.0.get_template(NAME)?.render(variables)
    }
}

fn invalid(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}

/// `transformers` has a block of its own that marks replies, and changes no text.
fn without_generation_tags(source: &str) -> String {
    let pieces = source.split_inclusive("%}").map(|piece| {
        let Some(start) = piece.rfind("{%") else { return piece.into() };
        let (text, tag) = piece.split_at(start);
        match tag.trim_matches(|c: char| c.is_whitespace() || "{%-+}".contains(c)) {
            "generation" | "endgeneration" => text.to_owned() + &tag.replace("generation", "with"),
            _ => piece.into(),
        }
    });
    pieces.collect()
}

/// Python's `str.rsplit`, with a separator.
fn split_from_end(text: &str, arguments: &[Value]) -> Result<Value, Error> {
    let (separator, splits): (&str, Option<usize>) = from_args(arguments)?;
    let parts = Vec::from_iter(
        text.rsplitn(splits.map_or(usize::MAX, |own| own.saturating_add(1)), separator),
    );
    Ok(parts.into_iter().rev().map(Value::from).collect())
}

/// Python's `json.dumps`. Jinja's own filter would escape HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let escapes = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    let sorts = options.get::<Option<bool>>("sort_keys")? == Some(true);
    options.assert_all_used()?;
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    if sorts {
        value.sort_all_objects();
    }
    let text = match (indent, separators.as_deref()) {
        (Some(spaces), None) => {
            serialized(&value, PrettyFormatter::with_indent(&b" ".repeat(spaces.min(64))))
        }
        (None, None) => serialized(&value, Separators(", ", ": ")),
        (None, Some([comma, colon])) => serialized(&value, Separators(comma, colon)),
        _ => Err(invalid("tojson takes an indent or two separators")),
    }?;
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x7f) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    Ok(if escapes { text.encode_utf16().map(escaped).collect() } else { text })
}

fn serialized(value: &serde_json::Value, formatter: impl Formatter) -> Result<String, Error> {
    let mut serializer = Serializer::with_formatter(Vec::new(), formatter);
    value.serialize(&mut serializer).map_err(invalid)?;
    String::from_utf8(serializer.into_inner()).map_err(invalid)
}

/// What stands between items, and after a key.
struct Separators<'a>(&'a str, &'a str);

impl Formatter for Separators<'_> {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        writer: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        writer.write_all(if is_first { b"" } else { self.0.as_bytes() })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        writer: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(self.1.as_bytes())
    }
}
