//! The `cnn` example, on stripes that run one way or the other.

use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;

use super::*;

const CNN: &str = "cnn-under-test";

fn idx(shape: &[u32], values: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(values).collect()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The training files are gzipped, and the others are not.
fn write_stripes(folder: &Path) {
    let pixel = |i: usize| {
        let (image, row, column) = (i / 48, i / 8 % 6, i % 8);
        ([row, column][image % 2] % 2 * 150 + i * 7919 % 101) as u8
    };
    let images = idx(&[256, 6, 8], (0..256 * 48).map(pixel));
    let labels = idx(&[256], (0..=255).map(|image| image % 2));
    for (name, bytes) in [("images-idx3", images), ("labels-idx1", labels)] {
        std::fs::write(folder.join(format!("train-{name}-ubyte.gz")), gzipped(&bytes)).unwrap();
        std::fs::write(folder.join(format!("t10k-{name}-ubyte")), bytes).unwrap();
    }
}

#[test]
fn it_learns_from_files_gzipped_or_not() {
    let folder = tempdir().unwrap();
    write_stripes(folder.path());
    for device in devices::both() {
        let printed = succeed(CNN, &device, &["--data", text(folder.path()), "--epochs", "10"]);
        assert_eq!(number_after("test accuracy ", &printed), 1.0, "{printed}");
    }
}

#[test]
fn it_refuses_what_is_not_a_whole_idx_file() {
    let folder = tempdir().unwrap();
    let (arguments, whole) = (["--data", text(folder.path())], idx(&[256, 6, 8], [1; 256 * 48]));
    refused(CNN, &arguments, "train-images-idx3-ubyte, gzipped or not");
    write_stripes(folder.path());
    for (bytes, cause) in [
        (vec![], "t10k-images-idx3-ubyte: the file is truncated"),
        (b"<html>".into(), "not an IDX file"),
        (whole[..100].into(), "too short for 12288 values"),
        (whole[..whole.len() - 1].into(), "it has 12287 values of 12288"),
        (gzipped(&whole[..100]), "it has 84 values of 12288"),
        (gzipped(&idx(&[1 << 20, 32, 32], [0; 9999])), "too short for 1073741824 values"),
        (gzipped(&whole)[..30].into(), "truncated"),
        ([&whole[..], b"\n"].concat(), "more values than its shape"),
        (idx(&[2], [0, 1]), "it has 1 axes, not 3"),
        (idx(&[u32::MAX; 3], []), "must hold from 1 to"),
        (idx(&[1, 6, 8], [0; 48]), "1 images, but 256 labels"),
        (idx(&[256, 8, 6], [0; 256 * 48]), "but the t10k ones [8, 6]"),
    ] {
        std::fs::write(folder.path().join("t10k-images-idx3-ubyte"), bytes).unwrap();
        refused(CNN, &arguments, cause);
    }
}
