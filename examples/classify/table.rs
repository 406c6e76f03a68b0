//! Texts and their labels, from CSV or JSON Lines.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use crate::classes::Example;
use crate::text::{self, at_line};
use crate::{Result, about};

const TEXT_NAMES: [&str; 4] = ["text", "sentence", "review", "content"];
const LABEL_NAMES: [&str; 5] = ["label", "class", "category", "sentiment", "target"];
const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title may stand above the header.
const MAX_TITLE_ROWS: usize = 20;
/// How spreadsheets, R, pandas and databases write a value that is missing.
const MISSING: [&str; 9] = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "\\N"];

#[derive(clap::Args)]
pub struct Columns {
    /// The column or key of the texts [default: text, sentence, review or content]
    #[arg(long, value_name = "NAME")]
    text_column: Option<String>,
    /// That of the labels [default: label, class, category, sentiment or target]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// Take quotation marks in a CSV file as text, as GLUE's files need
    #[arg(long)]
    no_quotes: bool,
}

impl Columns {
    /// The places of the text and of the label among `names`, whose case and outer spaces do not count.
    fn find(&self, names: &[&str]) -> std::result::Result<[usize; 2], String> {
        let find = |given: &Option<String>, usual: &[&str], flag: &str| {
            let wanted = given.as_deref().map_or(usual.to_vec(), |name| vec![name]);
            let is_named =
                |own: &str, name: &str| own.trim().to_lowercase() == name.trim().to_lowercase();
            let places = |name: &&str| {
                Vec::from_iter((0..names.len()).filter(|&at| is_named(names[at], name)))
            };
            // The first of the usual names wins over the others, which must not compete.
            let others = || wanted.iter().flat_map(places).collect();
            match Some(places(&wanted[0])).filter(|found| !found.is_empty()).unwrap_or_else(others)
                [..]
            {
                [only] => Ok(only),
                [] => Err(format!(
                    "none of {:?} is named {}; name one with {flag}",
                    &names[..names.len().min(12)],
                    wanted.join(" or ")
                )),
                [a, b, ..] => Err(format!(
                    "both {:?} and {:?} may be meant; name one with {flag}",
                    names[a], names[b]
                )),
            }
        };
        match [
            find(&self.text_column, &TEXT_NAMES, "--text-column")?,
            find(&self.label_column, &LABEL_NAMES, "--label-column")?,
        ] {
            [text, label] if text == label => {
                Err(format!("{:?} cannot be both the text and the label", names[text]))
            }
            places => Ok(places),
        }
    }
}

pub fn read(path: &Path, columns: &Columns) -> Result<Vec<Example<String>>> {
    let text = text::read(path)?;
    let is_json =
        path.extension().is_some_and(|own| own.to_string_lossy().to_lowercase().contains("json"));
    let rows = if is_json || text.trim_start().starts_with('{') { json_rows } else { csv_rows }(
        &text, path, columns,
    )?;
    if rows.is_empty() {
        return Err(about(path)("it has no examples").into());
    }
    let example = |(line, [text, label]): Row| match (text.trim(), label.trim()) {
        ("", _) => Err(at_line(path, line, "its text is empty")),
        (_, label) if MISSING.contains(&label) => {
            Err(at_line(path, line, format!("its label is {label:?}, which stands for none")))
        }
        (text, label) => Ok(Example {
            input: text.into(),
            label: label.into(),
            place: format!("{}, line {line}", path.display()),
        }),
    };
    rows.into_iter().map(example).collect()
}

/// Its line, its text and its label.
type Row = (usize, [String; 2]);

fn json_rows(text: &str, path: &Path, columns: &Columns) -> Result<Vec<Row>> {
    let row = |value: Value| {
        let fields =
            value.as_object().ok_or("this is not an object; JSON Lines has one on each line")?;
        let (names, values): (Vec<_>, Vec<_>) =
            fields.iter().map(|(name, value)| (name.as_str(), value)).unzip();
        let [text, label] = columns.find(&names)?.map(|at| values[at]);
        let text =
            text.as_str().ok_or_else(|| format!("its text is {text}, which is not a string"))?;
        let label = match label {
            Value::String(name) => name.clone(),
            // pandas writes whole numbers as floats once one is missing.
            Value::Number(number) if number.is_f64() => {
                number.as_f64().unwrap_or_default().to_string()
            }
            Value::Number(_) | Value::Bool(_) => label.to_string(),
            _ => return Err(format!("its label is {label}, which is not one class")),
        };
        Ok([text.into(), label])
    };
    let lines = text::json_lines(text, path)?.into_iter();
    lines
        .map(|(line, value)| {
            Ok((line, row(value).map_err(|reason: String| at_line(path, line, reason))?))
        })
        .collect()
}

fn csv_rows(text: &str, path: &Path, columns: &Columns) -> Result<Vec<Row>> {
    let records = |delimiter| records(text, delimiter, !columns.no_quotes);
    let places_in = |record: &Record| columns.find(&Vec::from_iter(&record.fields));
    let header_under = |delimiter| {
        let mut first = records(delimiter).take(MAX_TITLE_ROWS);
        first.find_map(|record| Some((delimiter, places_in(&record).ok()?, record)))
    };
    let Some((delimiter, places, header)) =
        DELIMITERS.into_iter().filter_map(header_under).min_by_key(|(.., header)| header.line)
    else {
        let widest = DELIMITERS
            .into_iter()
            .filter_map(|delimiter| records(delimiter).next())
            .max_by_key(|own| own.fields.len());
        let reason = widest
            .and_then(|own| places_in(&own).err())
            .map(|reason| format!("in its header, {reason}"));
        return Err(about(path)(reason.unwrap_or("it has no examples".into())).into());
    };
    // Files that were joined repeat their header.
    let rows =
        records(delimiter).filter(|row| row.line > header.line && places_in(row) != Ok(places));
    let mut rows = rows.peekable();
    let usual = rows.peek().map_or(0, |first| first.fields.len());
    let row = |Record { line, fields, source }| {
        let count = fields.len();
        let differs_from = |other: &str, due: usize| {
            let advice = format!("quote a text that has a {:?}", char::from(delimiter));
            at_line(path, line, format!("it has {count} fields, and {other} {due}; {advice}"))
        };
        // The reader would take what follows a stray quote for one field, to the next quote or the end of the file.
        if !columns.no_quotes && !is_well_quoted(source, delimiter) {
            Err(at_line(
                path,
                line,
                "a quoted field does not end where it should; double any quote inside one, or use --no-quotes",
            ))
        } else if places.iter().any(|&at| at >= count) || !is_padding(&fields, &header.fields) {
            Err(differs_from("the header", header.fields.len()))
        } else if count != usual {
            // A program pads all rows alike, so this is a stray delimiter.
            Err(differs_from("the first row", usual))
        } else {
            Ok((line, places.map(|at| fields[at].to_owned())))
        }
    };
    rows.map(row).collect()
}

struct Record<'a> {
    line: usize,
    fields: StringRecord,
    source: &'a str,
}

/// Those that are not blank.
fn records(text: &str, delimiter: u8, has_quotes: bool) -> impl Iterator<Item = Record<'_>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).quoting(has_quotes).has_headers(false).flexible(true);
    let (mut reader, mut fields) = (builder.from_reader(text.as_bytes()), StringRecord::new());
    let all = std::iter::from_fn(move || {
        let start = reader.position().clone();
        // Text in memory, split at ASCII, cannot fail to be read.
        reader.read_record(&mut fields).ok().filter(|&has_more| has_more)?;
        let with_blanks = &text[start.byte() as usize..reader.position().byte() as usize];
        let source = with_blanks.trim_start_matches('\n');
        Some(Record {
            line: start.line() as usize + with_blanks.len() - source.len(),
            fields: fields.clone(),
            source,
        })
    });
    all.filter(|record| record.fields.iter().any(|field| !field.trim().is_empty()))
}

/// Whether the fields that only the longer of two records has are all empty.
fn is_padding(a: &StringRecord, b: &StringRecord) -> bool {
    a.iter().skip(b.len()).chain(b.iter().skip(a.len())).all(|field| field.trim().is_empty())
}

/// Whether each field of a record that opens with a quote also ends with one.
fn is_well_quoted(mut rest: &str, delimiter: u8) -> bool {
    let delimiter = char::from(delimiter);
    loop {
        if rest.starts_with('"') {
            // A doubled quote ends one quoted run and opens the next.
            while let Some(inside) = rest.strip_prefix('"') {
                let Some((_, after)) = inside.split_once('"') else { return false };
                rest = after;
            }
            if !rest.split(delimiter).next().is_some_and(|tail| tail.trim().is_empty()) {
                return false;
            }
        }
        let Some((_, next)) = rest.split_once(delimiter) else { return true };
        rest = next;
    }
}
