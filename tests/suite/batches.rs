//! The batcher.

use std::sync::mpsc::channel;
use std::time::Duration;

use tapegrad::data::Batcher;
use tapegrad::io::Checkpoint;
use tapegrad::prelude::*;

use crate::support::*;

#[track_caller]
fn indices(len: usize, batch_size: usize) -> Batcher<Vec<usize>> {
    Batcher::new(len, batch_size, |batch| batch.indices.clone())
}

#[test]
fn an_epoch_holds_each_example_once_in_an_order_of_its_own() {
    assert_eq!(Vec::from_iter(indices(5, 2).take(4)), [&[0, 1][..], &[2, 3], &[4], &[0, 1]]);
    assert_eq!(Vec::from_iter(indices(5, 2).drop_last(true).take(3)), [[0, 1], [2, 3], [0, 1]]);

    let mut batches = indices(50, 8).shuffle(1);
    let mut epochs = [(); 2].map(|()| Vec::from_iter(batches.epoch().flatten()));
    assert_ne!(epochs[0], epochs[1]);
    assert!(indices(50, 8).shuffle(1).prefetch(0).take(14).flatten().eq(epochs.concat()));
    assert!(indices(50, 8).shuffle(2).take(14).flatten().ne(epochs.concat()));
    epochs.iter_mut().for_each(|epoch| epoch.sort_unstable());
    assert!(epochs.iter().all(|epoch| epoch.iter().copied().eq(0..50)));
    assert_eq!((batches.epochs_done(), batches.left_in_epoch()), (2, 7));

    refuses("3 examples make no batch of 4", || indices(3, 4).drop_last(true));
    refuses("3 examples make no batch of 0", || indices(3, 0));
}

#[test]
fn a_thread_loads_ahead_and_its_panic_reaches_the_caller() {
    let (sender, loaded) = channel();
    let mut batches = Batcher::new(9, 1, move |batch| {
        _ = sender.send(batch.indices[0]);
        if batch.indices[0] == 3 {
            std::panic::resume_unwind(Box::new("a bad example"));
        }
    });
    batches.next_batch();
    assert_eq!([(); 3].map(|()| loaded.recv_timeout(Duration::from_secs(600)).unwrap()), [0, 1, 2]);
    batches.nth(1);
    for _ in 0..2 {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| batches.next_batch()));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"a bad example"));
    }
}

#[test]
fn it_resumes_with_the_same_examples_and_random_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("position");
    for device in quick_devices() {
        let noisy = |batch_size| {
            let device = device.clone();
            Batcher::new(10, batch_size, move |batch| {
                Tensor::rand([2], &batch.rng.on(&device)) + batch.indices[0]
            })
            .shuffle(3)
        };
        let (mut first, mut second) = (noisy(3), noisy(3));
        first.nth(5);
        second.next();
        Checkpoint::new().part("data", &mut first).save(&path).unwrap();
        Checkpoint::new().part("data", &mut second).load(&path).unwrap();
        let [first, second] =
            [first, second].map(|rest| Vec::from_iter(rest.take(5).map(|x| read(&x))));
        assert_eq!(first, second);
        assert!(
            first.windows(2).all(|pair| (pair[0][0].fract() - pair[1][0].fract()).abs() > 1e-4)
        );
        let refusal = Checkpoint::new().part("data", &mut noisy(4)).load(&path);
        assert_fails(refusal, "data.batch_size was 3, and is 4");
    }
}
