//! Opening a file, telling what it is, and reading and writing text.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use encoding_rs::UTF_8;
use serde_json::{Map, Value};

use crate::error::{format_error, io_error};
use crate::{Result, atomic_file};

/// The largest `config.json`, index of shards or tokenizer.
const MAX_JSON_BYTES: u64 = 64 << 20;

/// How other files that get mistaken for ours begin.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the real file"),
    (b"<", "an HTML or XML page; the download probably failed"),
    (b"{", "JSON text"),
    (b"PK\x03\x04", "a zip archive; if numpy.savez or torch.save wrote it, read it with io::load"),
    (b"\x80", "a Python pickle; io::load reads only those that torch.save writes"),
    (b"GGUF", "a GGUF file"),
    (b"\x93NUMPY", "a NumPy array; read it with load_npy"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
];

/// A regular file, and its length.
pub(super) fn open(path: &Path) -> Result<(File, u64)> {
    let failed = io_error("read", path);
    // Opening a pipe would block.
    let about = path.metadata().map_err(&failed)?;
    if !about.is_file() {
        let reason = if about.is_dir() { "this is a folder" } else { "this is not a regular file" };
        return Err(format_error(path, reason));
    }
    // The length of the file that was opened, since a save may just have replaced the other.
    let file = atomic_file::open(path).map_err(&failed)?;
    let len = file.metadata().map_err(&failed)?.len();
    Ok((file, len))
}

/// What a file that begins with `start` is, if that is well known.
pub(super) fn sniff_format(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    OTHER_FORMATS.iter().find(|(magic, _)| text.starts_with(magic)).map(|&(_, what)| what)
}

/// A JSON object, in UTF-8 or, after a byte-order mark, UTF-16.
pub(crate) fn read_json(path: &Path) -> Result<Map<String, Value>> {
    parse_json(&read_small(path)?).map_err(|reason| format_error(path, reason))
}

/// [`read_json`], for a file that need not exist.
pub(crate) fn read_optional_json(path: &Path) -> Result<Option<Map<String, Value>>> {
    path.symlink_metadata().is_ok().then(|| read_json(path)).transpose()
}

/// Encoded as for [`read_json`], and with its line endings turned into LF, as Python reads it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    decode_text(&read_small(path)?).map_err(|reason| format_error(path, reason))
}

pub(crate) fn decode_text(bytes: &[u8]) -> Result<String, String> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (_, encoding, true) => Err(format!("this is not {}", encoding.name())),
    }
}

pub(crate) fn read_small(path: &Path) -> Result<Vec<u8>> {
    let (file, len) = open(path)?;
    if len > MAX_JSON_BYTES {
        let reason = format!("it has {len} bytes, and the limit is {MAX_JSON_BYTES}");
        return Err(format_error(path, reason));
    }
    let mut bytes = Vec::new();
    file.take(MAX_JSON_BYTES).read_to_end(&mut bytes).map_err(io_error("read", path))?;
    Ok(bytes)
}

/// Makes the folder if need be. A link is replaced, since those of the hub's cache lead to files that other
/// models share.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent().map_or(Ok(()), create_folder)?;
    atomic_file::replace(path, |file| file.write_all(bytes).map_err(io_error("write", path)))
}

pub(crate) fn write_json(path: &Path, json: impl Into<Value>) -> Result<()> {
    write(path, format!("{:#}\n", json.into()).as_bytes())
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(io_error("create", path))
}

pub(crate) fn parse_json(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    if bytes.is_empty() {
        return Err("the file is empty".into());
    }
    // This follows a byte-order mark, and removes it.
    let (text, encoding, is_damaged) = UTF_8.decode(bytes);
    let reason = match serde_json::from_str(&text) {
        Ok(json) if !is_damaged => return Ok(json),
        Err(error) if error.is_data() => "this is JSON, but not an object".into(),
        Err(error) if !is_damaged => format!("this is not valid JSON: {error}"),
        _ => format!("this is not valid JSON: it has bytes that are not {}", encoding.name()),
    };
    let other = sniff_format(bytes).or(sniff_format(text.as_bytes()));
    let other = other.filter(|_| !text.trim_ascii_start().starts_with('{'));
    Err(other.map_or(reason, |what| format!("this is not JSON, but {what}")))
}

/// A value from a file, made short and safe to print.
pub(crate) fn shown(value: &Value) -> String {
    const LONGEST: usize = 80;
    let text = value.to_string();
    let printable = text.chars().map(|c| if c.is_control() { '?' } else { c });
    printable.take(LONGEST).chain(text.chars().nth(LONGEST).map(|_| '…')).collect()
}
