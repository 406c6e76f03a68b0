//! Keeping a program's outputs from overwriting its inputs, or each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

/// As on Linux.
const MAX_LINKS: usize = 40;

/// A folder's weights, in the order in which a load looks for them.
pub const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// A file, and what to call it in an error.
pub type Named<'a> = (&'a str, &'a Path);

/// Refuses an output that is the same file as an input or an earlier output.
pub fn expect_distinct(outputs: &[Named], inputs: &[Named]) -> Result<(), String> {
    for (index, (name, path)) in outputs.iter().enumerate() {
        let mut others = outputs[..index].iter().chain(inputs);
        if let Some((other, its_path)) = others.find(|(_, other)| is_same_file(path, other)) {
            let (path, its_path) = (path.display(), its_path.display());
            return Err(format!(
                "{name} would overwrite {other}: {path} and {its_path} are one file"
            ));
        }
    }
    Ok(())
}

/// Through `..` and links of both kinds, whether or not the file exists yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let (a, b) = (resolved(a), resolved(b));
    // The comparison opens both, which would block on a pipe.
    is_same_name(&a, &b)
        || a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

/// The usual file systems of Windows and macOS ignore case.
fn is_same_name(a: &Path, b: &Path) -> bool {
    let folded = |path: &Path| path.to_string_lossy().to_lowercase();
    a == b || cfg!(any(windows, target_os = "macos")) && folded(a) == folded(b)
}

/// Where `path` will lead once its folders exist. `canonicalize` needs every part to exist already.
pub fn resolved(path: &Path) -> PathBuf {
    fn follow(mut end: PathBuf, path: &Path, links: &mut usize) -> PathBuf {
        for part in path.components() {
            match part {
                Component::ParentDir => _ = end.pop(),
                Component::CurDir => {}
                _ => end.push(part),
            }
            if matches!(part, Component::Normal(_))
                && *links < MAX_LINKS
                && let Ok(target) = end.read_link()
            {
                *links += 1;
                end.pop();
                end = follow(end, &target, links);
            }
        }
        end
    }
    // On Windows this also takes out `..` before any link is followed, and a name's last dots.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    follow(PathBuf::new(), &path, &mut 0)
}

/// The files that a load of weights reads, from a file, an index of shards or a folder with either.
pub fn weight_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        let found = WEIGHTS.iter().map(|name| path.join(name)).find(|file| file.is_file());
        return found.map_or(Vec::new(), |file| weight_files(&file));
    }
    [path.to_owned()].into_iter().chain(shards(path).into_iter().flatten()).collect()
}

fn shards(index: &Path) -> Option<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    if index.extension()? != "json" || !index.is_file() {
        return None;
    }
    let bytes = std::fs::read(index).ok()?;
    let Index { weight_map } = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).ok()?;
    let names = BTreeSet::from_iter(weight_map.values());
    Some(names.iter().map(|name| index.with_file_name(name)).collect())
}
