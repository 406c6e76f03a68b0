//! Writing the picture that an example ends with.

use std::fs::File;
use std::path::Path;

/// Fails before the work if the picture could not be written after it, and empties no old one.
pub fn expect_writable(path: &Path) -> Result<(), String> {
    File::options().create(true).append(true).open(path).map(drop).map_err(unwritable(path))
}

pub fn save(path: &Path, svg: &str) -> Result<(), String> {
    std::fs::write(path, svg).map_err(unwritable(path))
}

fn unwritable(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |error| format!("cannot write {}: {error}", path.display())
}
