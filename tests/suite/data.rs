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
    for device in both() {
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

#[test]
fn shards_make_up_the_batch_of_one_process_and_their_weights_give_its_mean() {
    let shard = |rank, ranks| {
        let batcher = Batcher::new(12, 5, |batch| (batch.indices.clone(), batch.weight));
        batcher.shuffle(3).shard(rank, ranks)
    };
    let mean = |indices: &[usize]| indices.iter().sum::<usize>() as f64 / indices.len() as f64;
    for ranks in 1..=7 {
        let mut shards = Vec::from_iter((0..ranks).map(|rank| shard(rank, ranks)));
        assert!(shards.iter().all(|shard| shard.batches_per_epoch() == 3));
        for whole in indices(12, 5).shuffle(3).take(6) {
            let parts = Vec::from_iter(shards.iter_mut().map(Batcher::next_batch));
            let real = parts.iter().filter(|(_, weight)| *weight > 0.0);
            assert!(real.flat_map(|(part, _)| part).eq(&whole));
            assert!(parts.iter().all(|(part, _)| part.len() <= whole.len().div_ceil(ranks)));
            let total: f64 = parts.iter().map(|(part, weight)| mean(part) * weight).sum();
            assert!((total / ranks as f64 / mean(&whole) - 1.0).abs() < 1e-12);
        }
    }
    refuses("there is no shard 2 among 2", || indices(3, 1).shard(2, 2));
}

#[test]
fn random_streams_follow_the_seed_and_only_the_batchs_follows_the_shard() {
    // The first draws of the batch and of each example.
    let draws = |seed, rank, ranks| {
        let batcher = Batcher::new(4, 4, |batch| {
            let draw =
                |rng: &Generator| Tensor::randint(0, 1 << 40, [1], rng).item::<i64>().unwrap();
            let examples = batch.indices.iter().map(|&index| draw(&batch.example_rng(index)));
            Vec::from_iter([draw(&batch.rng)].into_iter().chain(examples))
        });
        batcher.seed(seed).shard(rank, ranks)
    };
    let [whole, first, second] = [(0, 1), (0, 2), (1, 2)].map(|(a, b)| draws(1, a, b).next_batch());
    assert_eq!(whole[1..], [&first[1..], &second[1..]].concat());
    assert_ne!(first[0], second[0]);
    let all = draws(1, 0, 1).take(2).chain(draws(2, 0, 1).take(2)).flatten();
    assert_eq!(std::collections::HashSet::<_>::from_iter(all).len(), 20);
    assert_eq!(indices(4, 4).seed(1).next_batch(), [0, 1, 2, 3]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("position");
    Checkpoint::new().part("data", &mut draws(1, 0, 1)).save(&path).unwrap();
    Checkpoint::new().part("data", &mut draws(1, 1, 2)).load(&path).unwrap();
    let refusal = Checkpoint::new().part("data", &mut draws(2, 0, 1)).load(&path).unwrap_err();
    assert!(refusal.to_string().contains("seed was 1, and is 2"), "{refusal}");
}
