//! Downloading one file into the cache.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use ring::digest;
use url::Url;

use super::cache::Cache;
use super::client::{Client, Failure, retrying};
use super::environment;
use crate::error::io_error;
use crate::io::file;

const PIECE_BYTES: usize = 1 << 16;
/// A large file's tag is its SHA-256, in this many digits.
const SHA256_DIGITS: usize = 64;

pub(super) fn download(
    client: &Client,
    cache: &Cache,
    commit: &str,
    name: &str,
) -> Result<(), Failure> {
    let url = client.file_url(commit, name);
    let about = retrying(|| 0, || client.head(&url))?;
    let header = |linked, plain| {
        about.header(linked).or(about.header(plain).filter(|_| about.status() == 200))
    };
    let len = header("x-linked-size", "content-length").and_then(|len| len.parse().ok());
    let tag =
        header("x-linked-etag", "etag").map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    // The tag becomes a file's name. Some mirrors give none, or one of their own.
    let tag = tag.filter(|tag| {
        (8..=SHA256_DIGITS).contains(&tag.len()) && tag.bytes().all(|byte| byte.is_ascii_hexdigit())
    });
    let tag = tag.map_or_else(|| format!("{commit}-{}", name.replace('/', "-")), str::to_owned);

    let (_lock, blob) = (cache.lock(&tag)?, cache.blob(&tag));
    if cache.snapshot(commit).join(name).exists() {
        return Ok(());
    }
    if !blob.exists() {
        let part = blob.with_added_extension("incomplete");
        part.parent().map_or(Ok(()), file::create_folder)?;
        let bar = progress_bar(name, len);
        let filled = retrying(
            || part.metadata().map_or(0, |about| about.len()),
            || {
                append(client, &url, &part, len, &bar)?;
                expect_checksum(&part, &tag)
            },
        );
        bar.finish_and_clear();
        filled?;
        fs::rename(&part, &blob).map_err(io_error("create", &blob))?;
    }
    Ok(cache.link(&tag, commit, name)?)
}

/// Adds to `part` what it lacks of a file of `len` bytes.
fn append(
    client: &Client,
    url: &Url,
    part: &Path,
    len: Option<u64>,
    bar: &ProgressBar,
) -> Result<(), Failure> {
    let failed = io_error("write", part);
    let mut file =
        File::options().write(true).create(true).truncate(false).open(part).map_err(&failed)?;
    let had = file.seek(SeekFrom::End(0)).map_err(&failed)?;
    if len == Some(had) {
        return Ok(());
    }
    let (start, timeout) =
        (if len.is_some_and(|len| had < len) { had } else { 0 }, environment::timeouts()[1]);
    let response = client.get(url, start, timeout)?;
    let is_the_rest = response
        .header("content-range")
        .is_some_and(|range| range.starts_with(&format!("bytes {start}-")));
    let mut at = match response.status() {
        200 => 0,
        206 if is_the_rest => start,
        status => {
            return Err(Failure::Lasting(format!(
                "the hub answers {status}, with other bytes than were asked for"
            )));
        }
    };
    file.set_len(at).and_then(|()| file.seek(SeekFrom::Start(at))).map_err(&failed)?;
    let (mut body, mut piece) = (response.into_reader(), vec![0; PIECE_BYTES]);
    loop {
        bar.set_position(at);
        let count = body.read(&mut piece).map_err(|error| match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Failure::passing(format!(
                "it stalled for {timeout:?}, which HF_HUB_DOWNLOAD_TIMEOUT sets"
            )),
            _ => Failure::passing(format!("it was cut off after {at} bytes: {error}")),
        })?;
        at += count as u64;
        match len {
            Some(len) if at > len => {
                return Err(Failure::Lasting(format!(
                    "the hub sends over the {len} bytes that it announced"
                )));
            }
            Some(len) if count == 0 && at < len => {
                return Err(Failure::passing(format!("it was cut off after {at} bytes")));
            }
            _ if count == 0 => return Ok(file.sync_all().map_err(&failed)?),
            _ => file.write_all(&piece[..count]).map_err(&failed)?,
        }
    }
}

/// Removes a file that fails.
fn expect_checksum(part: &Path, tag: &str) -> Result<(), Failure> {
    if tag.len() != SHA256_DIGITS || tag.contains('-') {
        return Ok(());
    }
    let failed = io_error("read", part);
    let (mut file, mut piece) = (File::open(part).map_err(&failed)?, vec![0; PIECE_BYTES]);
    let mut checksum = digest::Context::new(&digest::SHA256);
    while let count @ 1.. = file.read(&mut piece).map_err(&failed)? {
        checksum.update(&piece[..count]);
    }
    let found =
        String::from_iter(checksum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")));
    if found.eq_ignore_ascii_case(tag) {
        return Ok(());
    }
    fs::remove_file(part).map_err(io_error("remove", part))?;
    Err(Failure::Lasting(
        "it arrived damaged, with another SHA-256 than the hub's; try again".into(),
    ))
}

/// On stderr. Where that is no terminal, each file gets one line instead.
fn progress_bar(name: &str, len: Option<u64>) -> ProgressBar {
    if !environment::shows_progress() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(
        "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
    );
    let bar = len.map_or_else(ProgressBar::no_length, ProgressBar::new);
    if bar.is_hidden() {
        _ = writeln!(std::io::stderr(), "downloading {name}");
    }
    bar.with_style(style.expect("a valid template")).with_message(name.to_owned())
}
