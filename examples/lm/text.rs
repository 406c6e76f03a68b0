//! Text files, as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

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

pub fn checksum(tokens: &[i32]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    tokens.iter().for_each(|token| checksum.update(&token.to_le_bytes()));
    checksum.finalize()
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
