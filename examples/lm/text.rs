//! Text files, as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::{Result, about};

/// Tokenizing takes over a hundred times a text's size in memory.
const MAX_BYTES: u64 = 64 << 20;

/// UTF-8 or UTF-16, without any byte-order mark, and with CRLF and CR turned into LF, as Python reads it.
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

fn decode(bytes: &[u8]) -> std::result::Result<String, String> {
    // `encoding_rs` would take its mark for that of UTF-16.
    if let [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] = bytes {
        return Err("this is UTF-32; save it as UTF-8".into());
    }
    let (text, encoding, is_damaged) = unmarked_encoding(bytes).decode(bytes);
    if encoding == UTF_8 && text.matches('\0').count() > bytes.len() / 64 {
        Err("this is not text: it is full of zero bytes".into())
    } else if !is_damaged {
        Ok(text.into())
    } else if encoding == UTF_8 {
        let place = Encoding::utf8_valid_up_to(bytes);
        Err(format!("this is neither UTF-8 nor UTF-16 (see byte {place}); save it as UTF-8"))
    } else {
        Err("this UTF-16 is damaged or cut short".into())
    }
}

/// The encoding, unless a byte-order mark says otherwise. UTF-16 shows by the zeros of its spaces and
/// Latin letters.
fn unmarked_encoding(bytes: &[u8]) -> &'static Encoding {
    let [even, odd] =
        [0, 1].map(|start| bytes.iter().skip(start).step_by(2).filter(|&&x| x == 0).count());
    let is_mostly = |zeros: usize, others: usize| zeros > bytes.len() / 64 + 4 * others;
    match (is_mostly(odd, even), is_mostly(even, odd)) {
        (true, _) => UTF_16LE,
        (_, true) => UTF_16BE,
        _ => UTF_8,
    }
}
