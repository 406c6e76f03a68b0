//! A model's folder in the cache of `huggingface_hub`: `blobs` by their tags, `snapshots` of links to those by
//! commit, and `refs` with the commit of each branch.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Result;
use crate::error::io_error;
use crate::io::{file, folder};

pub(super) struct Cache {
    repository: PathBuf,
    locks: PathBuf,
}

pub(super) fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Cache {
    pub fn of(root: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { repository: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.repository.join("snapshots").join(commit)
    }

    pub fn blob(&self, tag: &str) -> PathBuf {
        self.repository.join("blobs").join(tag)
    }

    /// Waits for any other program that is downloading the blob, Python too.
    pub fn lock(&self, tag: &str) -> Result<File> {
        let path = self.locks.join(format!("{tag}.lock"));
        file::create_folder(&self.locks)?;
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        // Some network file systems have no locks. A large file's checksum then shows any clash.
        file.inspect(|file| _ = file.lock()).map_err(io_error("create", &path))
    }

    /// Makes a blob the file `name` of a snapshot.
    pub fn link(&self, tag: &str, commit: &str, name: &str) -> Result<()> {
        let path = self.snapshot(commit).join(name);
        path.parent().map_or(Ok(()), file::create_folder)?;
        // One whose blob has been deleted.
        _ = fs::remove_file(&path);
        let target = PathBuf::from_iter(name.split('/').map(|_| "..").chain(["..", "blobs", tag]));
        #[cfg(unix)]
        let linked = std::os::unix::fs::symlink(target, &path);
        #[cfg(windows)]
        let linked = std::os::windows::fs::symlink_file(target, &path);
        // Windows allows few users symbolic links.
        linked.or_else(|_| fs::rename(self.blob(tag), &path)).map_err(io_error("create", &path))
    }

    /// Call it only once the snapshot is whole, so that a cut download hides no earlier one.
    pub fn set_ref(&self, revision: &str, commit: &str) -> Result<()> {
        match self.commit_of(revision) {
            Some(known) if known == commit => Ok(()),
            _ => file::write(&self.repository.join("refs").join(revision), commit.as_bytes()),
        }
    }

    pub fn whole_snapshot(&self, revision: &str) -> Option<PathBuf> {
        Some(self.snapshot(&self.commit_of(revision)?)).filter(|named| is_whole(named))
    }

    /// The latest whole snapshot that no ref names. Other programs move a ref before they download, so this is
    /// likely to be what it named before.
    pub fn unnamed_snapshot(&self) -> Option<PathBuf> {
        let commits =
            files_under(&self.repository.join("refs")).into_iter().flat_map(fs::read_to_string);
        let named = Vec::from_iter(commits.map(|commit| self.snapshot(commit.trim())));
        let all =
            self.repository.join("snapshots").read_dir().ok()?.flatten().map(|own| own.path());
        let whole = all.filter(|own| !named.contains(own) && is_whole(own));
        whole.max_by_key(|own| own.metadata().and_then(|about| about.modified()).ok())
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.into());
        }
        let text = fs::read_to_string(self.repository.join("refs").join(revision)).ok()?;
        is_commit(text.trim()).then(|| text.trim().into())
    }
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir().ok().filter(|_| !path.is_symlink()) {
        Some(entries) => entries.flatten().flat_map(|own| files_under(&own.path())).collect(),
        None => vec![path.into()],
    }
}

/// Whether it has a model, adapters, or a tokenizer that comes without either. The weights are downloaded last.
fn is_whole(snapshot: &Path) -> bool {
    let has = |name: &str| snapshot.join(name).is_file();
    let has_shards = |index: &str| {
        let index = file::read_json(&snapshot.join(index)).unwrap_or_default();
        let shards = index.get("weight_map").and_then(Value::as_object);
        shards.is_some_and(|shards| shards.values().all(|shard| shard.as_str().is_some_and(has)))
    };
    match folder::WEIGHTS.into_iter().find(|name| has(name)) {
        Some(weights) => has("config.json") && (!weights.ends_with(".json") || has_shards(weights)),
        None if has(folder::ADAPTER_CONFIG) => folder::ADAPTER_WEIGHTS.into_iter().any(has),
        None => !has("config.json") && has("tokenizer.json"),
    }
}
