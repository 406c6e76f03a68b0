//! From a model's name to its folder.
//!
//! The `hf-hub` crate does not serve: version 1.0 neither resumes a download, nor times one out, nor reads
//! `HF_HUB_OFFLINE`, and it brings an asynchronous runtime.

mod cache;
mod client;
mod environment;
mod files;
mod transfer;

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use self::cache::{Cache, is_commit};
use self::client::{Client, Failure, retrying};
use crate::warning::warn;
use crate::{Error, Result};

const MAIN: &str = "main";
const MAX_DESCRIPTION_BYTES: u64 = 64 << 20;

/// The folder of a model such as `distilbert/distilgpt2`, which is downloaded if need be. The path of a folder
/// that exists is returned as it is.
///
/// The cache is Python's, and so are the variables `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` and
/// `HF_HUB_OFFLINE`. A download shows its progress on stderr, and goes on from where one was cut off. If the hub
/// cannot be reached, a cached copy serves, with a warning.
pub fn folder(model: impl AsRef<Path>) -> Result<PathBuf> {
    match model.as_ref() {
        path if path.is_dir() => Ok(path.into()),
        path => folder_at(&path.to_string_lossy(), MAIN),
    }
}

/// The [`folder`] of a model on the hub, at a branch, a tag or a whole commit hash.
pub fn folder_at(model: &str, revision: &str) -> Result<PathBuf> {
    let fail = |reason: String| Error::Hub { name: model.into(), reason };
    if Path::new(model).is_file() || model.split('/').count() > 2 || !is_plain(model) {
        return Err(fail("it is neither a folder nor a name such as distilbert/distilgpt2".into()));
    } else if !is_plain(revision) {
        return Err(fail(format!("{revision:?} is not the name of a revision")));
    }
    let root = environment::cache()
        .ok_or_else(|| fail("there is no home folder for its cache; set HF_HOME".into()))?;
    let cache = Cache::of(&root, model);
    let named = cache.whole_snapshot(revision);
    let was_cut = named.is_none() && revision == MAIN && cache.commit_of(MAIN).is_some();
    let cached = named.or_else(|| cache.unnamed_snapshot().filter(|_| was_cut));
    let reason = match (environment::offline_switch(), &cached) {
        (Some(_), Some(folder)) if !was_cut => return Ok(folder.clone()),
        (Some(switch), _) => format!("{switch} is set"),
        (None, _) => match fetch(model, revision, &cache, cached.is_some()) {
            Ok(folder) => return Ok(folder),
            Err(Failure::NoRevision) => {
                return Err(fail(format!("it has no revision {revision:?}")));
            }
            Err(failure) => failure.reason(),
        },
    };
    let Some(folder) = cached else {
        return Err(fail(format!(
            "there is no such folder, the cache has no whole copy, and {reason}"
        )));
    };
    let copy = if was_cut { "another commit's cached copy" } else { "the cached copy" };
    warn(format_args!("using {copy} of {model} in {}, since {reason}", folder.display()));
    Ok(folder)
}

/// Whether it is safe as a relative path.
fn is_plain(name: &str) -> bool {
    name.split('/').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    })
}

fn fetch(model: &str, revision: &str, cache: &Cache, has_a_copy: bool) -> Result<PathBuf, Failure> {
    #[derive(Deserialize)]
    struct Description {
        sha: String,
        siblings: Vec<Sibling>,
    }
    #[derive(Deserialize)]
    struct Sibling {
        rfilename: String,
    }
    let client = Client::new(model)?;
    let describe = || {
        let response =
            client.get(&client.description_url(model, revision), 0, environment::timeouts()[0])?;
        let mut text = Vec::new();
        response
            .into_reader()
            .take(MAX_DESCRIPTION_BYTES)
            .read_to_end(&mut text)
            .map_err(Failure::passing)?;
        let description =
            serde_json::from_slice(&text).ok().filter(|own: &Description| is_commit(&own.sha));
        description.ok_or_else(|| {
            Failure::Lasting(format!("{} does not answer as the hub does", environment::endpoint()))
        })
    };
    // With a copy to use, nobody should wait for a network that is not there.
    let Description { sha, siblings } =
        if has_a_copy { describe() } else { retrying(|| 0, describe) }?;
    let (all, snapshot) =
        (Vec::from_iter(siblings.iter().map(|own| &*own.rfilename)), cache.snapshot(&sha));
    for name in files::needed(&all).map_err(Failure::Lasting)? {
        if !snapshot.join(name).exists() {
            let downloaded = transfer::download(&client, cache, &sha, name);
            downloaded.map_err(|failure| {
                Failure::Lasting(format!("{name} did not download: {}", failure.reason()))
            })?;
        }
    }
    // The cache may be one that only others can write.
    cache.set_ref(revision, &sha).unwrap_or_else(warn);
    Ok(snapshot)
}
