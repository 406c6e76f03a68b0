//! Text files, as people save them.

use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use crate::{Result, about};

/// Tokenizing takes over a hundred times a text's size in memory.
const MAX_BYTES: u64 = 64 << 20;

/// The text without any byte-order mark, and with CRLF and CR turned into LF, as Python reads it.
pub fn read(path: &Path) -> Result<String> {
    let (file, mut bytes) = (File::open(path).map_err(about(path))?, Vec::new());
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(about(path))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(about(path)(format!("a text may have at most {} MiB", MAX_BYTES >> 20)).into());
    }
    let text = decode(&bytes).map_err(about(path))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The values of a JSON Lines file, each with its line's number. Blank lines are passed over.
pub fn json_lines(text: &str, path: &Path) -> Result<Vec<(usize, Value)>> {
    // Files that were joined keep their byte-order marks.
    let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}')));
    let parse = |(number, line)| match serde_json::from_str(line) {
        Ok(value) => Ok((number, value)),
        Err(error) => {
            let reason = error.to_string().replace("line 1 ", "");
            Err(at_line(path, number, format!("this is not one JSON value on a line: {reason}")))
        }
    };
    lines.filter(|(_, line)| !line.trim().is_empty()).map(parse).collect()
}

pub fn at_line(path: &Path, line: usize, reason: impl Display) -> Box<dyn Error + Send + Sync> {
    format!("{}, line {line}: {reason}", path.display()).into()
}

/// A byte-order mark selects UTF-16.
fn decode(bytes: &[u8]) -> std::result::Result<String, String> {
    let (text, encoding, is_damaged) = UTF_8.decode(bytes);
    if text.matches('\0').count() > bytes.len() / 64 {
        Err("this is full of zero bytes, as binary data, UTF-32 and UTF-16 without a byte-order mark \
             are; save it as UTF-8"
            .into())
    } else if !is_damaged {
        Ok(text.into())
    } else if encoding == UTF_8 {
        let place = Encoding::utf8_valid_up_to(bytes);
        Err(format!("this is neither UTF-8 nor UTF-16 (see byte {place}); save it as UTF-8"))
    } else {
        Err("this UTF-16 is damaged or cut short".into())
    }
}
