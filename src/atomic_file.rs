//! Replacing a file atomically: a temporary file is written beside it, and then renamed.
//!
//! A writer holds a lock on its temporary file, which the system releases however the writer dies. So a
//! later save can tell which ones are abandoned.

use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Result;
use crate::error::{format_error, io_error};

/// Released versions leave files of this name too.
const PREFIX: &str = ".tapegrad-draft-";
/// Some network file systems hide one machine's locks from another, so another file's temporary
/// file must also have been idle for this long.
const IDLE: Duration = Duration::from_secs(3600);
/// So that filling a folder with small files does not take quadratic time.
const MAX_LISTED: usize = 10_000;
/// As on Linux.
const MAX_LINKS: usize = 40;

/// Where the symbolic links at `path` end. No file need be there yet.
pub(crate) fn through_links(path: &Path) -> Result<PathBuf> {
    let mut end = path.to_owned();
    for _ in 0..=MAX_LINKS {
        let Ok(target) = end.read_link() else { return Ok(end) };
        end = folder_of(&end).join(target);
    }
    Err(format_error(path, "cannot save here: its symbolic links form a loop"))
}

/// Has `fill` write a file that takes the place of `path` once it is whole and on the disk. A
/// symbolic link there is replaced, not followed.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    replace_unsynced(path, |file| {
        fill(file)?;
        file.sync_all().map_err(io_error("write", path))
    })?;
    // Makes the new name outlast a power cut, where the system can open a folder.
    _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
    Ok(())
}

/// [`replace`], without waiting for the disk. For a cache, which can afford to be damaged by a power cut.
pub(crate) fn replace_unsynced(
    path: &Path,
    fill: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let (failed, folder) = (io_error("write", path), folder_of(path));
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|about| !about.is_file()) {
        let reason = "cannot save here: this is a folder or a device, not a file";
        return Err(format_error(path, reason));
    }
    // A checksum, since the name itself may be as long as a name can be.
    let name = crc32fast::hash(path.file_name().unwrap_or_default().as_encoded_bytes());
    let own_prefix = format!("{PREFIX}{name:08x}-");
    // First, since this save may need their space.
    for entry in folder.read_dir().into_iter().flatten().take(MAX_LISTED).flatten() {
        _ = remove_if_abandoned(&entry, &own_prefix);
    }

    let temporary = tempfile::Builder::new().prefix(&own_prefix).make_in(folder, create_locked);
    let mut temporary = temporary.map_err(&failed)?;
    let file = temporary.as_file_mut();
    // Before the contents, which may be private.
    existing.map_or(Ok(()), |about| file.set_permissions(about.permissions())).map_err(&failed)?;
    fill(file)?;
    temporary.persist(path).map(drop).map_err(|refusal| failed(refusal.error))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// With ordinary permissions, where a temporary file would be readable by its owner alone.
fn create_locked(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    // Until it is locked, another save may take it for abandoned. Where locks fail, none does.
    match matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !path.try_exists()? {
        // This has `tempfile` try another name.
        true => Err(ErrorKind::AlreadyExists.into()),
        false => Ok(file),
    }
}

fn remove_if_abandoned(entry: &DirEntry, own_prefix: &str) -> io::Result<()> {
    let begins = |prefix: &str| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes());
    if !begins(PREFIX) {
        return Ok(());
    }
    let about = entry.metadata()?;
    let is_idle = about.modified()?.elapsed().is_ok_and(|idle| idle > IDLE);
    if about.is_file() && (begins(own_prefix) || is_idle) {
        // Held until the name is gone, so that `create_locked` sees one or the other.
        let file = File::open(entry.path())?;
        file.try_lock_shared()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::SystemTime;

    use super::*;

    fn save(path: &Path, meanwhile: impl FnOnce(&File)) {
        replace(path, |file| {
            meanwhile(file);
            file.write_all(b"whole").map_err(io_error("write", path))
        })
        .unwrap();
    }

    fn make_idle(file: &File) {
        file.set_modified(SystemTime::now() - 2 * IDLE).unwrap();
    }

    #[test]
    fn a_live_writers_temporary_file_is_kept_however_long_it_idles() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["own", "other"].map(|name| folder.path().join(name));
        save(&own, |temporary| {
            make_idle(temporary);
            [&own, &other].into_iter().for_each(|path| save(path, |_| ()));
            assert_eq!(folder.path().read_dir().unwrap().count(), 3);
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn another_files_temporary_file_is_removed_once_it_is_idle() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [&format!("{PREFIX}0-old"), &format!("{PREFIX}0-new"), ".tmp-of-a-user"]
            .map(|name| folder.path().join(name));
        let [old, _, users] = paths.each_ref().map(|path| File::create(path).unwrap());
        [old, users].iter().for_each(make_idle);
        save(&folder.path().join("own"), |_| ());
        assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
    }
}
