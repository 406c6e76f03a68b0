//! Event files. `.ci/events.py` has TensorBoard itself read what the first test writes.

use std::path::PathBuf;

use tapegrad::{io, prelude::*};
use tempfile::tempdir;

use crate::support::*;

/// The events of a file, whose records must be whole.
fn events(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut events = Vec::new();
    while let Some((len, after)) = rest.split_first_chunk() {
        let (event, after) = after[4..].split_at(u64::from_le_bytes(*len) as usize);
        events.push(event);
        rest = &after[4..];
    }
    assert!(rest.is_empty());
    events
}

#[test]
fn each_call_adds_one_event_to_the_file_at_once() {
    let (scratch, device) = (tempdir().unwrap(), both().pop().unwrap());
    let folder =
        std::env::var_os("TAPEGRAD_KEEP_EVENTS").map_or(scratch.path().join("run"), PathBuf::from);
    let mut log = io::SummaryWriter::new(&folder).unwrap();
    log.add_scalar("train/loss <é>", 0.25, 1).unwrap();
    log.add_scalar("train/loss <é>", -3e9, 1 << 40).unwrap();
    let values = Tensor::arange(-8.0, 120.5, 0.5, &device).requires_grad();
    log.add_histogram("ramp", &values, 300).unwrap();
    let broken = vector(&[2.0, f32::NAN, 2.0], &device);
    assert_warns("not finite", || log.add_histogram("flat", &broken, 0).unwrap());
    let ramp = Tensor::arange(0, 24, 1, &device).reshape([3, 2, 4]);
    log.add_image("colour", &ramp.to_dtype(DType::U8), 2).unwrap();
    log.add_image("grey", &vector(&[-1.0, 0.2, 7.0], &device).reshape([3, 1]), 2).unwrap();
    refuses("is not [1, 3 or 4 channels", || log.add_image("x", &ramp.permute([1, 2, 0]), 2));
    // A resumed run gets a file of its own, whose name comes later.
    io::SummaryWriter::new(&folder).unwrap();

    let mut files = Vec::from_iter(folder.read_dir().unwrap().map(|own| own.unwrap().path()));
    files.sort();
    let [first, second] =
        <[_; 2]>::try_from(files).unwrap().map(|file| std::fs::read(file).unwrap());
    assert_eq!([events(&first).len(), events(&second).len()], [7, 1]);
    // After the time: the step, and a summary with one value, which is 0.25 under its tag.
    assert_eq!(
        events(&first)[1][9..],
        *b"\x10\x01\x2a\x18\x0a\x16\x15\0\0\x80\x3e\x0a\x0ftrain/loss <\xc3\xa9>"
    );
}
