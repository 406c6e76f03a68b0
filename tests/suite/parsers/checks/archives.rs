//! PyTorch's state dicts, in both of its containers, and NumPy's `.npz`.

use std::fs;
use std::io::{Cursor, Read, Write};

use tapegrad::{Device, io};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{contents, expect_clear};

/// Few edits of a zipped pickle would get past its checksum. So an input that begins with this is a pickle, to
/// be zipped with the storages of `state.pt`.
const BARE_PICKLE: u8 = b'!';
const PICKLE: &str = "state/data.pkl";

fn file(name: &str) -> Vec<u8> {
    fs::read(format!("tests/fixtures/files/{name}")).unwrap()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let bare = ["state.pt", "state.protocol-5.pt"].map(|name| {
        let (mut zip, mut pickle) =
            (ZipArchive::new(Cursor::new(file(name))).unwrap(), vec![BARE_PICKLE]);
        zip.by_index(0).unwrap().read_to_end(&mut pickle).unwrap();
        pickle
    });
    ["state.legacy.pt", "narrow.pt", "lone.pt", "arrays.npz"]
        .map(file)
        .into_iter()
        .chain(bare)
        .collect()
}

fn zipped(pickle: &[u8]) -> Vec<u8> {
    let (mut old, mut new) = (
        ZipArchive::new(Cursor::new(file("state.pt"))).unwrap(),
        ZipWriter::new(Cursor::new(Vec::new())),
    );
    new.start_file(
        PICKLE,
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
    )
    .unwrap();
    new.write_all(pickle).unwrap();
    (1..old.len()).for_each(|member| new.raw_copy_file(old.by_index(member).unwrap()).unwrap());
    new.finish().unwrap().into_inner()
}

/// What is read must survive a round trip through safetensors.
pub fn check(input: &[u8]) -> bool {
    let (file, cpu) =
        (input.strip_prefix(&[BARE_PICKLE]).map_or(input.into(), zipped), &Device::cpu());
    let loaded =
        io::load_bytes(&file, cpu).inspect_err(|why| expect_clear(why, "<bytes>".as_ref()));
    let Ok(mut loaded) = loaded else { return false };
    loaded.remove("__metadata__");
    let again = io::load_bytes(&io::to_bytes(&loaded).unwrap(), cpu).unwrap();
    assert!(
        again.keys().eq(loaded.keys())
            && again.values().map(contents).eq(loaded.values().map(contents))
    );
    true
}
