//! Symbolic links on any system.
//!
//! Windows allows them only to administrators and in Developer Mode, so there the tests that make them are
//! ignored. Each has `symbolic_link` in its name: `cargo test --workspace symbolic_link -- --ignored`.

use std::path::{Path, PathBuf};

/// Makes `link` lead to `target`, which is relative to the link's folder.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) {
    // Windows does not follow a target that is spelled with `/`.
    let (target, link) = (PathBuf::from_iter(target.as_ref().components()), link.as_ref());
    #[cfg(unix)]
    std::os::unix::fs::symlink(target, link).unwrap();
    #[cfg(windows)]
    match link.with_file_name("").join(&target).is_dir() {
        true => std::os::windows::fs::symlink_dir(target, link).unwrap(),
        false => std::os::windows::fs::symlink_file(target, link).unwrap(),
    }
    #[cfg(not(any(unix, windows)))]
    panic!("this platform cannot link {link:?} to {target:?}");
}
