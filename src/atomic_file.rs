//! Replacing a file atomically: a temporary file is written beside it, and then renamed.
//!
//! A writer holds a lock on its temporary file, which the system releases however the writer dies. So a
//! later save can tell which ones are abandoned. On Windows, where a lock also keeps readers out, having
//! the file open for writing serves instead.

use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Result;
use crate::error::{format_error, io_error};
use crate::platform::files::retry_while_in_use;

/// Released versions leave files of this name too.
const PREFIX: &str = ".tapegrad-draft-";
/// Some network file systems hide one machine's locks from another, so another file's temporary
/// file must also have been idle for this long.
const IDLE: Duration = Duration::from_secs(3600);
/// So that filling a folder with small files does not take quadratic time.
const MAX_LISTED: usize = 10_000;
/// As on Linux.
const MAX_LINKS: usize = 40;
/// How long Windows may refuse to replace a file, as it does while a virus scanner reads it.
const REPLACE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it may refuse to open one, as it does while the file is being replaced.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);

/// Where the symbolic links at `path` end. No file need be there yet.
pub(crate) fn through_links(path: &Path) -> Result<PathBuf> {
    let mut end = path.to_owned();
    for _ in 0..=MAX_LINKS {
        let Ok(target) = end.read_link() else { return Ok(end) };
        end = folder_of(&end).join(target);
    }
    Err(format_error(path, "cannot save here: its symbolic links form a loop"))
}

/// Opens a file for reading, though a save may be replacing it.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    retry_while_in_use(OPEN_TIMEOUT, || File::open(path))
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
    if cfg!(windows) && existing.as_ref().is_some_and(|about| about.permissions().readonly()) {
        return Err(format_error(path, "cannot save here: the file is read-only"));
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
    // Not `persist`, which on Windows fails if the old file has any reader, or the path is long.
    retry_while_in_use(REPLACE_TIMEOUT, || fs::rename(temporary.path(), path)).map_err(failed)?;
    temporary.disable_cleanup(true);
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// With ordinary permissions, where a temporary file would be readable by its owner alone.
fn create_locked(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    if cfg!(windows) {
        return Ok(file);
    }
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
        let _claim = claim(&entry.path())?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

/// Opens a temporary file, unless its writer is alive.
fn claim(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(windows)]
    {
        const FILE_SHARE_READ: u32 = 1;
        const FILE_SHARE_DELETE: u32 = 4;
        use std::os::windows::fs::OpenOptionsExt;
        options.share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE);
    }
    let file = options.read(true).open(path)?;
    file.try_lock_shared()?;
    Ok(file)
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

    /// Its writer still has it open once it has its final name.
    #[test]
    fn a_temporary_file_keeps_no_reader_out() {
        let folder = tempfile::tempdir().unwrap();
        save(&folder.path().join("own"), |mut temporary| {
            temporary.write_all(b"part").unwrap();
            let path = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
            assert_eq!(fs::read(&path).unwrap(), b"part");
            // Wine does not enforce locks as Windows does.
            #[cfg(windows)]
            File::open(path).unwrap().try_lock_shared().unwrap();
        });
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
